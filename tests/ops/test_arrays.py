"""The operators take any DLPack array and answer in its kind; the torch forms also compile."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from dgl_hip_ops import ops
from dgl_hip_ops.ops.arrays import to_torch
from tests.support.device import accelerator
from tests.support.graphs import random_edges
from tests.support.host_driver import simulated_kernels
from tests.support.tools import ROOT


@pytest.fixture(params=["numpy", "jax.numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def library(request, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pytest.importorskip(request.param)


def test_every_operator_answers_in_the_callers_kind(library):
    def array(values, dtype="int32"):
        return library.asarray(values, dtype=dtype)

    coo, values = ops.Coo(array([1, 0, 1]), array([0, 1, 1]), 2, 2), array([1, 2, 6], "float32")
    csr = ops.coo_to_csr(coo)
    answers = [
        (csr.data, [1, 0, 2]),
        (ops.csr_to_coo(ops.csr_transpose(csr)).cols, [1, 0, 1]),
        (ops.csr_row_wise_sampling_uniform(csr, array([1]), 5).data, [0, 2]),
        (ops.csr_row_wise_sampling(csr, [1], 1, array([0, 1, 1], "float32")).data, [2]),
        (ops.coo_row_wise_pick(coo, [0], ops.weighted_picker(values, 1)).data, [1]),
        (ops.binary_reduce(coo, "copy", "sum", values, lhs_target="e"), [1, 8]),
        (ops.edge_softmax(coo, values * 0), [1, 0.5, 0.5]),
        (ops.segment_reduce(values, array([2, 1]), "max", return_winners=True)[1], [1, 2]),
        (ops.to_block(coo, array([1, 0]))[1], [1, 0]),
    ]
    assert [(type(answer), answer.tolist()) for answer, _ in answers] == [
        (type(values), expected) for _, expected in answers
    ]


def test_arrays_are_not_copied(library):
    values = library.ones(4, dtype="float32")
    address = {
        "numpy": lambda: values.ctypes.data,
        "cupy": lambda: values.data.ptr,
        "jax.numpy": lambda: values.unsafe_buffer_pointer(),
    }
    assert to_torch(values).data_ptr() == address[library.__name__]()


def test_numpy_arrays_of_any_layout():
    values = np.arange(6.0)
    for given in (
        values[::-1].copy()[::-1],
        values.astype(">f8"),
        np.repeat(values, 2)[::2],
        np.broadcast_to(values, 6),
    ):
        assert ops.segment_reduce(given, np.array([2, 4])).tolist() == [1, 14]


def test_neither_dgl_nor_cupy_is_imported():
    code = """import sys, dgl_hip_ops
assert "torch" not in sys.modules
assert dgl_hip_ops.ops.segment_reduce(__import__("torch").ones(2), [2]) == 2
assert not {"dgl", "cupy"} & set(sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def model(coo, rows, cols, nodes, lengths):
    csr = ops.coo_to_csr(ops.Coo(rows, cols, 9, 9))
    logits = ops.binary_reduce(coo, "dot", "none", nodes, nodes, rhs_target="v")
    hidden = ops.binary_reduce(coo, "mul", "sum", nodes, ops.edge_softmax(coo, logits)).tanh()
    hidden = ops.binary_reduce(ops.csr_transpose(csr), "copy", "mean", hidden, lhs_map=lengths % 9)
    pooled, winners = ops.segment_reduce(hidden, lengths, "max", return_winners=True)
    return pooled, winners, ops.csr_to_coo(csr).rows, csr.data


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.toolchain)])
def test_torch_compile_takes_the_whole_graph(backend):
    options = {"cpp.simdlen": 1} if backend == "inductor" else None  # the CPU's vector headers take long to compile
    device = accelerator() if torch.cuda.is_available() else "cpu"
    compiled = torch.compile(model, fullgraph=True, backend=backend, options=options)
    for _ in range(2):
        coo, nodes = random_edges(40, 9, 9).coo(device), torch.randn(9, 3, device=device, requires_grad=True)
        arguments = (coo, coo.rows, coo.cols, nodes, torch.tensor([3, 0, 2, 4, 0, 0, 0, 0, 0], device=device))
        actual, expected = compiled(*arguments), model(*arguments)
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(*(torch.autograd.grad(out[0].square().sum(), nodes) for out in (actual, expected)))


def test_a_compiled_call_launches_what_an_eager_one_does():
    def launches(function):
        driver.launched.clear()
        function(coo, nodes).sum().backward()
        return list(driver.launched)

    def attention(coo, nodes):
        logits = ops.binary_reduce(coo, "dot", "none", nodes, nodes, rhs_target="v")
        hidden = ops.binary_reduce(coo, "mul", "sum", nodes, ops.edge_softmax(coo, logits))
        return ops.binary_reduce(coo, "copy", "max", hidden)

    with simulated_kernels(torch.device("cpu"), 32) as driver:
        compiled, nodes = (
            torch.compile(attention, fullgraph=True, backend="aot_eager"),
            torch.randn(9, 4).requires_grad_(),
        )
        edges, seen = random_edges(40, 9, 9), []
        for function in (attention, compiled):
            coo = edges.coo("cpu")
            seen.append([launches(function), launches(function)])
    assert seen[0] == seen[1]
    assert ["sort_small" in names for names in seen[1]] == [True, False]


def test_compiled_code_reads_the_arrays_as_they_are_now_and_checks_them():
    rows, cols = torch.tensor([0, 1]), torch.tensor([0, 0])
    total = torch.compile(
        lambda: ops.binary_reduce(ops.Coo(rows, cols, 2, 2), "copy", "sum", torch.ones(2)),
        backend="aot_eager",
        fullgraph=True,
    )
    kept = ops.Coo(rows, cols, 2, 2)
    assert ops.binary_reduce(kept, "copy", "sum", torch.ones(2)).tolist() == total().tolist() == [2, 0]
    cols.fill_(1)
    assert total().tolist() == [0, 2]
    cols.fill_(2)
    with pytest.raises(ValueError, match="cols holds 2"):
        total()


@pytest.mark.gpu
def test_reduce_overhead_replays_a_kept_matrix():
    coo = random_edges(400, 9, 9).coo(accelerator())
    compiled = torch.compile(lambda x: ops.binary_reduce(coo, "copy", "sum", x.sin()), mode="reduce-overhead")
    for x in torch.randn(6, 9, 4, device=accelerator()):
        torch.testing.assert_close(compiled(x), ops.binary_reduce(coo, "copy", "sum", x.sin()))


class Hollow(torch.Tensor):
    """A subclass that only wraps another tensor, as PyG's EdgeIndex and DTensor do."""

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return function(
            *(torch.zeros(x.shape, dtype=x.dtype, device=x.device) if type(x) is cls else x for x in args),
            **kwargs or {},
        )


def test_a_tensor_without_memory_reaches_no_kernel(kernel_device):
    ids = torch.zeros(3, dtype=torch.int64, device=kernel_device)
    hollow = torch.Tensor._make_wrapper_subclass(
        Hollow, (3,), (1,), storage_offset=1, dtype=torch.int64, device=kernel_device
    )
    with pytest.raises(ValueError, match="a Hollow has no memory of its own"):
        ops.Coo(hollow, ids, 1, 1)
    assert ops.segment_reduce(torch.nn.Parameter(ids + 1.0), [3]).tolist() == [3]
