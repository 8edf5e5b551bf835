"""Both drivers, beside each kind of ROCm install. Each check runs in a process of its own: see mock_hip.py."""

import ctypes
import functools
import gc
import multiprocessing
import os
import shutil
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils import dlpack

from dgl_hip_ops import ops, runtime
from dgl_hip_ops.runtime import host_memory, registry
from dgl_hip_ops.runtime.pinning import pin
from dgl_hip_ops.runtime.streams import new_stream
from tests.support import mock_hip
from tests.support.mock_hip import CPU, LAYOUTS

pytestmark = pytest.mark.toolchain


def start(check, built, root, files, cache, *arguments):
    # Nothing on the PATH but what the host simulation needs: there is no hipcc.
    os.environ.update(DGL_HIP_OPS_CACHE_DIR=str(cache), PATH=os.defpath, CUDA_VISIBLE_DEVICES="")
    reference_answers()  # before a driver takes the CPU over
    check(mock_hip.MockHip(mock_hip.install(built, root, files)), *arguments)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mock-hip")
    mock_hip.build(folder)
    return folder


@pytest.fixture
def on_the_mock(built, tmp_path):
    """Runs check(hip, *arguments) in a fork of a process that has imported torch and done nothing else."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])

    def run(files, check, *arguments, cache=built / "cache"):
        with ProcessPoolExecutor(1, context) as process:
            process.submit(start, check, built, tmp_path / "my env", files, cache, *arguments).result()

    return run


def answers():
    matrix = ops.Coo(torch.tensor([2, 0, 1, 0]), [0, 1, 1, 0], 3, 2)
    values = torch.tensor([9, 1, 2, 4], dtype=torch.bfloat16)[1:]  # an offset, and a type that CuPy lacks
    ops.seed(5)
    picks = ops.csr_row_wise_sampling_uniform(ops.coo_to_csr(matrix), [0] * 20, 1)
    return ops.binary_reduce(matrix, "copy", "mean", values).tolist(), picks.data.tolist()


reference_answers = functools.cache(answers)


def open_driver(hip, library):
    if library == "HIP":
        sys.modules["cupy"] = None
    driver = hip.open()
    assert getattr(driver, "library", None) == library, registry.driver_failures(CPU)
    return driver


def check_launches(hip):
    """On the current stream, from any thread, with the reference's answers."""
    expected = reference_answers()
    assert (answers(), expected[0]) == (expected, [2.5, 1.5])
    assert {stream for _, stream in hip.launches} == {0}

    hip.stream, found = 0x7F00_0000_1000, []
    thread = threading.Thread(target=lambda: found.append(answers()))
    thread.start()
    thread.join()
    assert (found, hip.launches[-1][1], hip.errors) == ([expected], hip.stream, [])


def check_pinned_memory(hip, driver):
    halves = torch.arange(16.0)
    with pytest.raises(RuntimeError, match="mock"):
        driver.map_host(halves, None)  # not pinned yet
    assert driver.library == "CuPy" or hip.variable("last_error").value == 0

    hip.variable("shift").value = halves.nbytes // 2
    row = driver.map_host(halves[:8].view(2, 4), pin(halves))[1]
    if driver.library == "CuPy":
        hip.variable("gpu").value = 1
        with pytest.raises(RuntimeError, match="pinned for GPU 1"):
            driver.map_host(halves[:8], None)
    del halves
    gc.collect()
    assert (row.tolist(), hip.variable("pinned_end").value > 0) == ([12, 13, 14, 15], True)
    del row
    assert (hip.variable("pinned_end").value, hip.errors) == (0, [])


def check_driver(hip, library):
    driver = open_driver(hip, library)
    check_launches(hip)
    check_pinned_memory(hip, driver)
    if library == "CuPy":
        with pytest.raises(RuntimeError, match="ROCm/HIP"):  # so the capsules above were read as type 10
            sys.modules["cupy"]._core.dlpack.DLPackMemory(torch.utils.dlpack.to_dlpack(torch.ones(1)))
    with pytest.raises(Exception, match="undeclared identifier 'oops'"):
        driver.load("int value = oops;")


@pytest.mark.parametrize("library", ["CuPy", "HIP"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_compiles_launches_and_maps_pinned_memory(on_the_mock, layout, library):
    on_the_mock(LAYOUTS[layout], check_driver, library)


def check_takeover(hip, reason, second_runtime=None):
    if second_runtime:
        ctypes.CDLL(str(second_runtime))
    assert hip.open().library == "HIP"
    assert (reason in registry.driver_failures(CPU)["CuPy"], runtime.why_no_driver(CPU)) == (True, None)
    check_launches(hip)


def without(layout, library):
    return {name: file for name, file in LAYOUTS[layout].items() if name != library}


def test_hip_takes_over_when_cupy_fails_to_load(on_the_mock):
    on_the_mock(without("pip", "roctracer64"), check_takeover, "libroctracer64.so.4: cannot open")


def test_hip_takes_over_on_torchs_runtime_when_there_is_a_second(on_the_mock, built, tmp_path):
    second = shutil.copy(built / "libamdhip64.so.7", tmp_path)
    on_the_mock(LAYOUTS["bundled"], check_takeover, second, second)


def check_no_driver(hip):
    sys.modules["cupy"] = None
    assert hip.open() is None
    assert "CuPy: ModuleNotFoundError" in runtime.why_no_driver(CPU)
    assert "HIP: OSError" in runtime.why_no_driver(CPU)


def test_without_a_compiler_both_reasons_are_given(on_the_mock, tmp_path):
    (tmp_path / "my env/torch/lib").mkdir(parents=True)
    (tmp_path / "my env/torch/lib/libhiprtc.so").write_text("an interrupted download")
    on_the_mock(without("bundled", "hiprtc"), check_no_driver)


def check_compiling(hip, library, expected):
    assert (open_driver(hip, library).compile_seconds > 0) == expected


@pytest.mark.parametrize("library", ["CuPy", "HIP"])
def test_the_cache_serves_the_next_process_unless_it_is_damaged(on_the_mock, tmp_path, library):
    cache = tmp_path / "cache"
    on_the_mock(LAYOUTS["bundled"], check_compiling, library, True, cache=cache)
    on_the_mock(LAYOUTS["bundled"], check_compiling, library, False, cache=cache)
    for path in cache.iterdir():
        path.write_bytes(path.read_bytes()[:-100])
    on_the_mock(LAYOUTS["bundled"], check_compiling, library, True, cache=cache)


def check_a_large_table_moves(hip, library):
    driver, host_memory.LARGE_BYTES = open_driver(hip, library), 64

    def moved(table):
        before = (table.tolist(), table.stride(), table.requires_grad, table.is_inference())
        assert (pin(table), table.data_ptr()) == (None, hip.variable("pinned").value)
        assert (table.tolist(), table.stride(), table.requires_grad, table.is_inference()) == before
        return table

    moved(torch.inference_mode()(torch.ones)(16, 2))
    moved(torch.nn.Parameter(torch.ones(16, 2)))
    table = moved(torch.arange(32.0).view(2, 16).T.clone())
    if not (worker := os.fork()):
        os._exit(int(table[1, 1]))
    assert os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]) == 17

    mapped = driver.map_host(table.T, None)
    table[0, 0] = 9
    del table
    assert (mapped[0, :2].tolist(), hip.variable("pinned_end").value > 0) == ([9, 1], True)
    del mapped
    assert (hip.variable("pinned_end").value, hip.errors) == (0, [])


@pytest.mark.parametrize("library", ["CuPy", "HIP"])
def test_a_large_table_moves_into_pinned_memory_that_workers_can_read(on_the_mock, library):
    on_the_mock(LAYOUTS["bundled"], check_a_large_table_moves, library)


def check_other_tables_stay(hip):
    def assert_stays(table):
        address = table.data_ptr()
        assert (pin(table) is not None, table.data_ptr(), hip.variable("pinned").value) == (True, address, address)

    host_memory.LARGE_BYTES = 64
    assert_stays(torch.ones(15))
    assert_stays(torch.from_numpy(np.ones(32)))
    for share in (
        torch.Tensor.numpy,
        torch.Tensor.detach,
        torch.Tensor.share_memory_,
        dlpack.to_dlpack,
        lambda x: x[1:],
    ):
        _other = share(table := torch.ones(32))
        assert_stays(table)
    hip.variable("most_pinned").value = 100
    assert_stays(torch.ones(32))
    host_memory.spare_bytes = lambda: 100
    assert_stays(torch.ones(16))
    assert (hip.variable("last_error").value, hip.errors) == (0, [])


def test_a_table_that_is_small_or_shared_or_has_no_room_is_pinned_where_it_lies(on_the_mock):
    on_the_mock(LAYOUTS["bundled"], check_other_tables_stay)


def check_new_streams(hip):
    torch.cuda.ExternalStream = lambda handle, device: handle
    assert [new_stream(CPU) for _ in range(2)] == [0x7F00_0000_0011, 0x7F00_0000_0021]  # the last 1: non-blocking


def test_each_stream_to_record_on_is_new_and_not_one_of_torchs(on_the_mock):
    on_the_mock(LAYOUTS["bundled"], check_new_streams)
