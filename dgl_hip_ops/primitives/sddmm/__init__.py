"""SDDMM: a message for each edge. Its gradient is SpMM, and so is registered in binary_reduce."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.examples import EDGES, NODES, features, skewed_graph
from dgl_hip_ops.primitives.common.library import register
from dgl_hip_ops.primitives.common.message import Message, has_no_messages, new_result
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC, Formats
from dgl_hip_ops.primitives.sddmm import launch, reference


def _examples() -> Iterator[tuple[Any, ...]]:
    graph, nodes = skewed_graph(), features(NODES, 2, 16).requires_grad_()
    yield nodes, features(NODES, 2, 16), graph, Message("dot", SRC, DST, EDGE), None
    yield nodes, features(EDGES, 2, 1), graph, Message("sub", DST, EDGE, EDGE), None
    yield features(NODES, 3, dtype=torch.bfloat16), None, graph, Message("copy", SRC, EDGE, EDGE), None


@register(fake=new_result, examples=_examples)
def sddmm(lhs: Tensor, rhs: Tensor | None, graph: Formats, message: Message, mask: Tensor | None, /) -> Tensor:
    """out[e] = op(lhs, rhs), each read at its target of edge e. Operands: (rows, *F), broadcast. out: (nnz, *F).

    The graph needs its COO, or a matrix without edge ids. With `mask`, an argmax of shape (num_dst, *F), a value
    is zero unless its edge is the argmax.
    """
    if has_no_messages(lhs, rhs, graph):
        return new_result(lhs, rhs, graph, message).zero_()
    run = backend(lhs.device, launch.sddmm, reference.sddmm)
    return run(lhs.contiguous(), None if rhs is None else rhs.contiguous(), graph, message, mask)
