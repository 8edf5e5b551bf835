"""What happens when the kernels cannot run, and in launches too large for one grid."""

import sys
import warnings

import pytest
import torch

from dgl_hip_ops import ops, runtime
from dgl_hip_ops.primitives.common import backend
from dgl_hip_ops.primitives.common.sparse import MAX_COUNT
from dgl_hip_ops.runtime import gpu_driver, interface, registry
from tests.support.graphs import random_edges


@pytest.fixture
def gpu_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(gpu_driver, "_properties", lambda index: runtime.Properties("a GPU", "sm_90", 32, 1024))
    find_driver = registry._Drivers().__getitem__
    for module in (runtime, registry):
        monkeypatch.setattr(module, "find_driver", find_driver)
    monkeypatch.setattr(registry, "_failures", {})
    monkeypatch.setattr(backend, "_warned", set())
    return torch.device("cuda", 0)


def test_the_reference_takes_over_with_one_warning(gpu_without_cupy, monkeypatch):
    monkeypatch.setenv("DGL_HIP_OPS_STRICT", "0")
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        assert [backend.backend(gpu_without_cupy, "launcher", "reference") for _ in range(3)] == ["reference"] * 3
    (warning,) = seen
    assert "cupy" in str(warning.message)


def test_strict_mode_refuses_the_reference_on_a_gpu(gpu_without_cupy):
    with pytest.raises(RuntimeError, match=r"cupy.*DGL_HIP_OPS_STRICT"):
        backend.backend(gpu_without_cupy, "launcher", "reference")


def test_grids_that_are_capped_or_split(kernel_device, monkeypatch):
    def results():
        ops.seed(0)
        matrix = edges.coo(kernel_device)
        picks = ops.csr_row_wise_sampling_uniform(ops.coo_to_csr(matrix), list(range(600)), 3)
        weights = ops.edge_softmax(matrix, ops.binary_reduce(matrix, "add", "none", nodes, nodes, rhs_target="v"))
        return (
            picks.data,
            ops.to_block(picks.T, list(range(600)))[0].rows,
            ops.binary_reduce(matrix, "mul", "sum", nodes, weights),
        )

    edges, nodes = random_edges(3000, 600, 600, "skewed"), torch.randn(600, 12, device=kernel_device)
    expected = results()
    monkeypatch.setattr(interface, "MAX_THREADS", 512)
    assert all(map(torch.equal, results(), expected))


def test_past_the_limit_message_passing_refuses_at_once():
    matrix = ops.Coo(torch.tensor([0]), [0], 1, MAX_COUNT + 1)
    with pytest.raises(ValueError, match=f"at most {MAX_COUNT} edges or nodes"):
        ops.binary_reduce(matrix, "copy", "sum", torch.ones(1))
