"""Runs every kernel on a GPU, and compares it with the reference on the CPU."""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from dgl_hip_ops import gpu, ops, runtime
from dgl_hip_ops.graph import hops, walks
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.graph.neighbors import Rule
from dgl_hip_ops.ops.adjacency import DST
from dgl_hip_ops.runtime.pinning import pin

OK = "ok"

_NODES, _EDGES = 600, 9000  # two sorting passes, and a hub that is cut into pieces
_MANY = 135_000  # enough entries for the launches that small inputs do without
_TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 4e-2}

Check = Callable[[ops.Coo], Iterator[Tensor]]


def _matrix(device: torch.device, dtype: torch.dtype) -> ops.Coo:
    rows, cols = (torch.rand(2, _EDGES) ** 4 * _NODES).to(device, dtype)
    return ops.Coo(rows, cols, _NODES, _NODES)


def _values(matrix: ops.Coo, dtype: torch.dtype, *shape: int) -> Tensor:
    """Small whole numbers, so that rounding never decides which of two wins."""
    return torch.randint(1, 8, shape).to(matrix.rows.device, dtype).requires_grad_()


def _with_gradients(out: Tensor, *inputs: Tensor) -> Iterator[Tensor]:
    yield out
    yield from torch.autograd.grad(out, inputs, torch.randint(-2, 3, out.shape).to(out))


def _conversion(matrix: ops.Coo) -> Iterator[Tensor]:
    csr = ops.coo_to_csr(matrix)
    yield from (
        csr.indptr,
        csr.indices,
        csr.data,
        ops.coo_to_csr(ops.csr_to_coo(csr)).indptr,
        ops.csr_transpose(csr).data,
    )


def _giant_hub(matrix: ops.Coo) -> Iterator[Tensor]:
    rows = torch.randint(_NODES, (_MANY,)).to(matrix.rows)
    star = ops.Coo(rows, torch.zeros_like(rows), _NODES, 2)
    yield from (star._edges.degrees(DST), ops.coo_to_csr(star).data)
    yield ops.binary_reduce(star, "copy", "sum", _values(matrix, torch.float32, _NODES, 19))


def _sampling(matrix: ops.Coo) -> Iterator[Tensor]:
    csr, rows = ops.coo_to_csr(matrix), torch.arange(2000).to(matrix.rows) % _NODES
    for fanout, replace in ((5, False), (80, False), (5, True)):
        yield ops.csr_row_wise_sampling_uniform(csr, rows, fanout, replace).data
    weights = (torch.randint(3, (_EDGES,)) * 1e-40).to(rows.device)  # denormal, and must not be flushed
    for fanout, replace in ((5, False), (80, False), (5, True)):
        yield ops.csr_row_wise_sampling(csr, rows[:100], fanout, weights, replace).data


def _relabelling(matrix: ops.Coo) -> Iterator[Tensor]:
    for spacing in (1, 1 << 20):  # a direct table, then a hashed one
        spaced = ops.Coo(matrix.rows * spacing, matrix.cols % 50 * spacing, _NODES * spacing, _NODES * spacing)
        block, sources = ops.to_block(spaced, torch.arange(50).to(matrix.rows) * spacing)
        yield from (block.rows, block.cols, sources)


def _hops_and_walks(matrix: ops.Coo) -> Iterator[Tensor]:
    graph, seeds = Graph.single(matrix._edges, False), matrix.rows[:100]
    weights = torch.randint(3, (_EDGES,)).float().to(seeds.device)
    for rule in (Rule(DST, False, [None], [seeds]), Rule(DST, False, [weights], [None])):
        sample = hops.sample_hops(graph, [seeds], ((6,), (4,)), rule)
        yield from (*sample.nodes, *sample.edges[0][0], *sample.edges[1][0])
    yield from walks.random_walks(graph, seeds, [0] * 5, [weights], [0.1] * 5)


def _messages(dtype: torch.dtype, width: int, matrix: ops.Coo) -> Iterator[Tensor]:
    nodes, weights = _values(matrix, dtype, _NODES, 2, width), _values(matrix, dtype, _EDGES, 2, 1)
    yield from _with_gradients(ops.binary_reduce(matrix, "copy", "mean", nodes), nodes)
    yield from _with_gradients(ops.binary_reduce(matrix, "mul", "mean", nodes, weights), nodes, weights)
    if dtype is torch.float32:
        yield from _with_gradients(ops.binary_reduce(matrix, "sub", "min", nodes, weights), nodes, weights)
        yield from _with_gradients(ops.binary_reduce(matrix, "dot", "none", nodes, nodes, rhs_target="v"), nodes)
        yield from _with_gradients(ops.edge_softmax(matrix, weights), weights)


def _segments(matrix: ops.Coo) -> Iterator[Tensor]:
    values, lengths = _values(matrix, torch.float32, _EDGES, 4), ops.coo_to_csr(matrix).indptr.diff()
    for reducer in ("sum", "max"):
        yield from _with_gradients(ops.segment_reduce(values, lengths, reducer), values)


def _pinned_rows(matrix: ops.Coo) -> Iterator[Tensor]:
    table, rows = torch.randn(_NODES, 100), matrix.rows[:500]
    yield table[rows] if rows.is_cpu else gpu.gather_rows(runtime.driver(rows.device).map_host(table, pin(table)), rows)


_CHECKS: dict[str, tuple[Check, torch.dtype]] = {
    "format conversion, int64": (_conversion, torch.int64),
    "format conversion, int32": (_conversion, torch.int32),
    "row sampling": (_sampling, torch.int64),
    "relabelling": (_relabelling, torch.int64),
    "fused hops and random walks": (_hops_and_walks, torch.int64),
    "message passing, float32": (functools.partial(_messages, torch.float32, 16), torch.int64),
    "message passing, float16": (functools.partial(_messages, torch.float16, 8), torch.int32),
    "message passing, bfloat16": (functools.partial(_messages, torch.bfloat16, 3), torch.int64),
    "message passing, float64": (functools.partial(_messages, torch.float64, 2), torch.int32),
    "a giant hub of odd width": (_giant_hub, torch.int64),
    "segment reduce": (_segments, torch.int64),
    "pinned host memory": (_pinned_rows, torch.int64),
}


def _results(check: Check, device: torch.device, dtype: torch.dtype) -> list[Tensor]:
    torch.manual_seed(0)
    ops.seed(0)
    return [result.detach().cpu() for result in check(_matrix(device, dtype))]


def _outcome(check: Check, device: torch.device, dtype: torch.dtype) -> str:
    try:
        for actual, expected in zip(
            _results(check, device, dtype), _results(check, torch.device("cpu"), dtype), strict=True
        ):
            tolerance = _TOLERANCES.get(expected.dtype, 0)
            torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance * float(expected.abs().max()))
    except Exception as error:  # a kernel that cannot compile or run is a finding too
        return f"FAILED: {type(error).__name__}: {' '.join(str(error).split())[:400]}"
    return OK


def check_kernels(device: torch.device) -> dict[str, str]:
    """OK or what went wrong, for each check."""
    return {name: _outcome(check, device, dtype) for name, (check, dtype) in _CHECKS.items()}
