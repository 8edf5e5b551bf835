"""Our driver on CuPy's real HIP branch. The checks run in a process of their own: see mock_hip.py."""

import ctypes
import os
import subprocess
import sys
import threading

import pytest
import torch

from dgl_hip_ops import ops
from tests.support import mock_hip
from tests.support.tools import ROOT


def answers():
    matrix = ops.Coo(torch.tensor([2, 0, 1, 0]), [0, 1, 1, 0], 3, 2)
    values = torch.tensor([9, 1, 2, 4], dtype=torch.bfloat16)[1:]  # an offset, and a type that CuPy lacks
    ops.seed(5)
    picks = ops.csr_row_wise_sampling_uniform(ops.coo_to_csr(matrix), [0] * 20, 1)
    return ops.binary_reduce(matrix, "copy", "mean", values).tolist(), picks.data.tolist()


def check_on_the_mock(expect_compiling):
    expected = answers()
    assert expected[0] == [2.5, 1.5]
    hip = mock_hip.MockHip()
    driver = hip.open()
    assert sys.modules["cupy"].cuda.runtime.is_hip
    assert answers() == expected
    assert (driver.compile_seconds > 0) == expect_compiling
    assert {stream for _, stream in hip.launches} == {0}

    hip.stream, found = 0x7F00_0000_1000, []
    thread = threading.Thread(target=lambda: found.append(answers()))
    thread.start()
    thread.join()
    assert (found, hip.launches[-1][1], hip.errors) == ([expected], hip.stream, [])

    with pytest.raises(RuntimeError, match="ROCm/HIP"):  # so the capsules above were read as type 10
        sys.modules["cupy"]._core.dlpack.DLPackMemory(torch.utils.dlpack.to_dlpack(torch.ones(1)))

    halves = torch.arange(16.0)
    ctypes.c_long.in_dll(hip.library, "shift").value = halves.nbytes // 2
    assert driver.map_host(halves[:8].view(2, 4), None).tolist() == halves[8:].view(2, 4).tolist()
    ctypes.c_long.in_dll(hip.library, "gpu").value = 1
    with pytest.raises(RuntimeError, match="pinned for GPU 1"):
        driver.map_host(halves[:8], None)


@pytest.mark.toolchain
def test_compile_cache_load_and_launch(tmp_path):
    mock_hip.build()
    # Nothing on the PATH but what the host simulation needs: there is no hipcc.
    environment = {**os.environ, "DGL_HIP_OPS_CACHE_DIR": str(tmp_path), "PATH": os.defpath, "CUDA_VISIBLE_DEVICES": ""}

    def check(expect_compiling):
        code = f"from tests.test_mock_hip import check_on_the_mock; check_on_the_mock({expect_compiling})"
        done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    check(expect_compiling=True)
    check(expect_compiling=False)
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-100])
    check(expect_compiling=True)
