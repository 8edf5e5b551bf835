"""The gradient of a max or min for the sources' features."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.examples import MANY, NODES, features, skewed_graph
from dgl_hip_ops.primitives.common.launching import C_TYPES
from dgl_hip_ops.primitives.common.library import register
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC, Formats, csr_by
from dgl_hip_ops.primitives.spmm import spmm, spmm_argmax


def _new_result(gradient: Tensor, argmax: Tensor, graph: Formats) -> Tensor:
    return gradient.new_empty((graph.num_src, *gradient.shape[1:]))


def _reference(gradient: Tensor, argmax: Tensor, graph: Formats) -> Tensor:
    return spmm(gradient, None, graph, Message("copy", DST, EDGE, SRC), argmax)


def _launch(gradient: Tensor, argmax: Tensor, graph: Formats) -> Tensor:
    driver, count = runtime.driver(gradient.device), gradient.numel()
    csc, is_dense = csr_by(graph, DST), graph.nnz > driver.tuning.scatter_from_degree * graph.num_dst
    src = csc.indices if csc.edge_ids is None else graph.src
    if src is None or not is_dense or not count or gradient.dtype is torch.float64:
        return _reference(gradient, argmax, graph)
    program = driver.program("max_gradient", index_t=C_TYPES[src.dtype], scalar_t=C_TYPES[gradient.dtype])
    gradient, out = gradient.contiguous(), _new_result(gradient, argmax, graph)
    largest, sums = torch.zeros_like(out, dtype=torch.int32), torch.zeros_like(out, dtype=torch.int64)
    args = program.ScatterArgs(
        gradient=gradient,
        argmax=argmax,
        src=src,
        num_src=graph.num_src,
        num_dst=graph.num_dst,
        width=count // graph.num_dst,
        precision=63 - graph.num_dst.bit_length(),
        largest=largest,
        sums=sums,
        out=out,
    )
    program.launch("find_largest", program.blocks_for(count), args)
    program.launch("add_scaled", program.blocks_for(count), args)
    program.launch("write_sums", program.blocks_for(out.numel()), args)
    return out


def _examples() -> Iterator[tuple[Any, ...]]:
    graph = skewed_graph(nnz=MANY // 2)
    yield (
        torch.randn(NODES, 3),
        spmm_argmax(features(NODES, 3), None, graph, Message("copy", SRC, reduce="max"))[1],
        graph,
    )


@register(fake=_new_result, examples=_examples)
def max_gradient(gradient: Tensor, argmax: Tensor, graph: Formats, /) -> Tensor:
    """Adds each of (num_dst, *F) gradients to the source of the edge that is its argmax, giving (num_src, *F).

    The graph needs its CSR and CSC. With its COO too, the work does not grow with the edges.
    """
    return backend(gradient.device, _launch, _reference)(gradient, argmax, graph)
