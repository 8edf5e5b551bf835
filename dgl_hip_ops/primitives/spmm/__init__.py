"""SpMM: a reduction of messages for each node. Its gradient needs SDDMM, and so is registered in binary_reduce."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.examples import EDGES, MANY, NODES, features, skewed_graph
from dgl_hip_ops.primitives.common.library import register
from dgl_hip_ops.primitives.common.message import Message, has_no_messages, message_shape, new_result
from dgl_hip_ops.primitives.common.sparse import EDGE, SRC, Formats
from dgl_hip_ops.primitives.spmm import launch, reference


def _of_nothing(lhs: Tensor, rhs: Tensor | None, graph: Formats, message: Message) -> Tensor:
    nothing = {"prod": 1.0, "max": message.empty, "min": message.empty}.get(message.reduce, 0.0)
    return new_result(lhs, rhs, graph, message).fill_(nothing)


def _examples() -> Iterator[tuple[Any, ...]]:
    for dtype, width, id_dtype in (
        (torch.float32, 16, torch.int64),
        (torch.float16, 8, torch.int32),
        (torch.bfloat16, 3, torch.int64),
        (torch.float64, 2, torch.int32),
    ):
        graph, nodes = skewed_graph(id_dtype), features(NODES, 2, width, dtype=dtype).requires_grad_()
        weights = features(EDGES, 2, 1, dtype=dtype).requires_grad_()
        yield nodes, None, graph, Message("copy", SRC, reduce="mean"), None
        yield nodes, weights, graph, Message("mul", SRC, EDGE, reduce="mean"), None
    yield features(NODES, 19), None, skewed_graph(nnz=MANY), Message("copy", SRC), None


@register(fake=new_result, examples=_examples)
def spmm(lhs: Tensor, rhs: Tensor | None, graph: Formats, message: Message, mask: Tensor | None, /) -> Tensor:
    """out[n] = reduce(op(lhs, rhs)) over the edges at node n of the out target. Operands: (rows, *F), broadcast.

    The graph needs the CSR by that side. The op may not be dot. With `mask`, an argmax of shape (num_dst, *F), a
    value is summed only if its edge is the argmax. For the gradient of a max or min, use `spmm_argmax`.
    """
    if has_no_messages(lhs, rhs, graph):
        return _of_nothing(lhs, rhs, graph, message)
    run = backend(lhs.device, launch.spmm, reference.spmm)
    return run(lhs.contiguous(), None if rhs is None else rhs.contiguous(), graph, message, mask, None)


def _fake_with_argmax(lhs: Tensor, rhs: Tensor | None, graph: Formats, message: Message) -> tuple[Tensor, Tensor]:
    out = new_result(lhs, rhs, graph, message)
    return out, torch.empty_like(out, dtype=torch.int32)


def _argmax_examples() -> Iterator[tuple[Any, ...]]:
    nodes, weights = features(NODES, 2, 16).requires_grad_(), features(EDGES, 2, 1).requires_grad_()
    yield nodes, weights, skewed_graph(), Message("sub", SRC, EDGE, reduce="min")
    yield features(EDGES, 3).requires_grad_(), None, skewed_graph(), Message("copy", EDGE, reduce="max_or_nan")


@register(fake=_fake_with_argmax, examples=_argmax_examples)
def spmm_argmax(lhs: Tensor, rhs: Tensor | None, graph: Formats, message: Message, /) -> tuple[Tensor, Tensor]:
    """A max or min into the destinations, and in int32 the edge that each value came from, or -1. Both: (num_dst, *F).

    NaN is skipped, unless the reducer is one of KEEPS_NAN. Of equal values the first in the CSC counts.
    """
    argmax = lhs.new_empty((graph.num_dst, *message_shape(message.op, lhs, rhs)), dtype=torch.int32)
    if has_no_messages(lhs, rhs, graph):
        return _of_nothing(lhs, rhs, graph, message), argmax.fill_(-1)
    run = backend(lhs.device, launch.spmm, reference.spmm)
    return run(lhs.contiguous(), None if rhs is None else rhs.contiguous(), graph, message, None, argmax), argmax
