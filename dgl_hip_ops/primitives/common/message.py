"""What SpMM and SDDMM compute on each edge, and its shape."""

import math
from typing import NamedTuple

from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC, Formats, rows_at

TARGETS = {"u": SRC, "v": DST, "e": EDGE}
MAX_WIDTH = 2**30
KEEPS_NAN = ("max_or_nan", "min_or_nan")  # torch's extremes, in which NaN wins. Only spmm_argmax takes them.


class Message(NamedTuple):
    """op(lhs, rhs) on each edge, written to the edges or reduced into one side. A copy has no rhs."""

    op: str  # copy, add, sub, mul, div or dot
    lhs_target: int
    rhs_target: int = EDGE
    out_target: int = DST
    reduce: str = "sum"  # or mean, prod, max or min
    empty: float = 0.0  # the max or min of no messages
    finite: bool = False  # as in DGL's update_all, an infinite max or min becomes 0 and has no gradient


def message_shape(op: str, lhs: Tensor, rhs: Tensor | None) -> tuple[int, ...]:
    """The feature axes of lhs and rhs, broadcast as in NumPy. A dot product leaves a last axis of 1."""
    shape = left = tuple(lhs.shape)[1:]
    right = left if rhs is None else tuple(rhs.shape)[1:]
    if op == "dot" and (left[-1:] or (1,)) != (right[-1:] or (1,)):
        raise InputError(f"dot needs equal last axes, but the feature shapes are {left} and {right}")
    if left != right:
        missing = len(left) - len(right)
        pairs = list(zip((1,) * -missing + left, (1,) * missing + right, strict=True))
        if any([a != b and a != 1 and b != 1 for a, b in pairs]):
            raise InputError(f"the feature shapes {left} and {right} do not broadcast")
        shape = tuple([b if a == 1 else a for a, b in pairs])
    if math.prod(shape) > MAX_WIDTH:
        raise InputError(f"a message may have at most {MAX_WIDTH} values, but has shape {shape}")
    return (*shape[:-1], 1) if op == "dot" and shape else shape


def new_result(lhs: Tensor, rhs: Tensor | None, graph: Formats, message: Message, *_: object) -> Tensor:
    """An uninitialised result of shape (rows of the out target, *message shape)."""
    return lhs.new_empty((rows_at(graph, message.out_target), *message_shape(message.op, lhs, rhs)))


def has_no_messages(lhs: Tensor, rhs: Tensor | None, graph: Formats) -> bool:
    """Whether there are no edges, or the features have no values. Launchers and references take neither."""
    return not (graph.nnz and lhs.numel() and (rhs is None or rhs.numel()))
