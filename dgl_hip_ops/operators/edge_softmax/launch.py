"""Launches edge_softmax.cu, each time after spmm.cu. See the package for what each function computes."""

import math

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.operators.common.launching import C_TYPES, widest_vector
from dgl_hip_ops.operators.common.message import Message
from dgl_hip_ops.operators.common.sparse import DST, EDGE, Formats, csr_by
from dgl_hip_ops.operators.spmm import launch as spmm

_COPY_EDGES = Message("copy", EDGE)


def _program(values: Tensor, graph: Formats) -> tuple[runtime.Program, int]:
    """The program for (nnz, *F) values, and how many vectors an edge has."""
    width = values.numel() // graph.nnz
    vector = math.gcd(width, widest_vector(values.element_size(), values.data_ptr()))
    index_t, scalar_t = C_TYPES[csr_by(graph, DST).indptr.dtype], C_TYPES[values.dtype]
    program = runtime.driver(values.device).program("edge_softmax", index_t=index_t, scalar_t=scalar_t, VEC=vector)
    return program, width // vector


def edge_softmax(logits: Tensor, graph: Formats) -> Tensor:
    csc = csr_by(graph, DST)
    plan = spmm.plan_for(logits, None, csc, _COPY_EDGES, reducer="Softmax")
    accumulator = torch.float64 if logits.dtype is torch.float64 else torch.float32
    states = logits.new_empty((graph.num_dst, plan.broadcast.width, 2), dtype=accumulator)
    spmm.run(plan, logits, None, csc, softmax_states=states)

    (program, columns), out = _program(logits, graph), torch.empty_like(logits)
    args = program.NormalizeArgs(logits=logits, dst=graph.dst, states=states, nnz=graph.nnz, columns=columns, out=out)
    program.launch("normalize", program.blocks_for(graph.nnz * columns), args)
    return out


def edge_softmax_gradient(gradient: Tensor, weights: Tensor, graph: Formats) -> Tensor:
    # Multiplying first costs a sequential pass, and saves gathering two arrays instead of one.
    out = weights * gradient
    sums = spmm.spmm(out, None, graph, _COPY_EDGES, None, None)
    program, columns = _program(weights, graph)
    args = program.GradientArgs(weights=weights, dst=graph.dst, sums=sums, nnz=graph.nnz, columns=columns, products=out)
    program.launch("softmax_gradient", program.blocks_for(graph.nnz * columns), args)
    return out
