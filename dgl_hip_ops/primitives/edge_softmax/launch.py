"""Launches edge_softmax.cu, after spmm.cu unless all rows are short. The package says what each computes."""

import math

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common.launching import C_TYPES, widest_vector
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, Formats, csr_by
from dgl_hip_ops.primitives.spmm import launch as spmm

_COPY_EDGES = Message("copy", EDGE)


def _program(values: Tensor, gradient: Tensor | None, graph: Formats) -> tuple[runtime.Program, int]:
    """The program for (nnz, *F) values, and how many vectors an edge has."""
    width = values.numel() // graph.nnz
    addresses = values.data_ptr() | (0 if gradient is None else gradient.data_ptr())
    vector = math.gcd(width, widest_vector(values.element_size(), addresses))
    index_t, scalar_t = C_TYPES[csr_by(graph, DST).indptr.dtype], C_TYPES[values.dtype]
    program = runtime.driver(values.device).program("edge_softmax", index_t=index_t, scalar_t=scalar_t, VEC=vector)
    return program, width // vector


def _has_short_rows(graph: Formats, device: torch.device) -> bool:
    tuning, max_degree = runtime.driver(device).tuning, csr_by(graph, DST).max_degree or graph.nnz
    return max_degree <= tuning.short_softmax_degree and graph.nnz <= tuning.short_softmax_nnz


def _by_row(kernel: str, values: Tensor, gradient: Tensor | None, graph: Formats) -> Tensor:
    (program, columns), csc, out = _program(values, gradient, graph), csr_by(graph, DST), torch.empty_like(values)
    args = program.RowArgs(
        indptr=csc.indptr,
        edge_ids=csc.edge_ids,
        num_rows=graph.num_dst,
        columns=columns,
        values=values,
        gradient=gradient,
        out=out,
    )
    program.launch(kernel, program.blocks_for(graph.num_dst * columns), args)
    return out


def edge_softmax(logits: Tensor, graph: Formats) -> Tensor:
    if _has_short_rows(graph, logits.device):
        return _by_row("short_rows", logits, None, graph)
    csc = csr_by(graph, DST)
    plan = spmm.plan_for(logits, None, csc, _COPY_EDGES, reducer="Softmax")
    accumulator = torch.float64 if logits.dtype is torch.float64 else torch.float32
    states = logits.new_empty((graph.num_dst, plan.broadcast.width, 2), dtype=accumulator)
    spmm.run(plan, logits, None, csc, softmax_states=states)

    (program, columns), out = _program(logits, None, graph), torch.empty_like(logits)
    args = program.NormalizeArgs(logits=logits, dst=graph.dst, states=states, nnz=graph.nnz, columns=columns, out=out)
    program.launch("normalize", program.blocks_for(graph.nnz * columns), args)
    return out


def edge_softmax_gradient(gradient: Tensor, weights: Tensor, graph: Formats) -> Tensor:
    if _has_short_rows(graph, weights.device):
        return _by_row("short_rows_gradient", weights, gradient, graph)
    # Multiplying first costs a sequential pass, and saves gathering two arrays instead of one.
    out = weights * gradient
    sums = spmm.spmm(out, None, graph, _COPY_EDGES, None, None)
    program, columns = _program(weights, None, graph)
    args = program.GradientArgs(weights=weights, dst=graph.dst, sums=sums, nnz=graph.nnz, columns=columns, products=out)
    program.launch("softmax_gradient", program.blocks_for(graph.nnz * columns), args)
    return out
