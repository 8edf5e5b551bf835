"""Message passing that may take or give a deferred tensor. Otherwise each function is its namesake in graph/."""

import math
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.fusion import budget, compute, rules, scope
from dgl_hip_ops.fusion.deferred import Deferred, defer, open_value, real
from dgl_hip_ops.fusion.formulas import Call
from dgl_hip_ops.fusion.value import Value, borrowed, reshaped, snapshot
from dgl_hip_ops.graph import messages
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.primitives.binary_reduce import binary_reduce, check_operands, targets_written
from dgl_hip_ops.primitives.common.library import is_compiled
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.sparse import EDGE

_CLONE = Call(torch.clone, (...,))
_CALLS = {
    op: Call(getattr(torch, "mul" if op == "dot" else op), (..., ...)) for op in ("add", "sub", "mul", "div", "dot")
}


def defers(relation: Adjacency) -> bool:
    """Whether a new value on these edges stays an expression, also outside an update_all."""
    return not scope.is_default() and scope.mode_for(relation) in (scope.Mode.LAYER, scope.Mode.EVERYWHERE)


def _value_on(relation: Adjacency, x: Any) -> Value | None:
    value = open_value(x)
    return value if value is not None and value.relation is relation else None


def _binary(op: str, lhs: Value, rhs: Value) -> Value:
    """The value of `lhs op rhs`. Features are lined up on the right as in DGL; torch would also line up the rows."""
    rank = max(len(lhs.shape), len(rhs.shape))
    args = [x if len(x.shape) == rank else reshaped(x, (1,) * (rank - len(x.shape)) + x.shape) for x in (lhs, rhs)]
    sums, shape = op == "dot" and rank, tuple(map(max, args[0].shape, args[1].shape))
    dtype = torch.promote_types(lhs.dtype, torch.float32) if sums else lhs.dtype  # a dot product is rounded once
    product = Value("pointwise", tuple(args), shape, dtype, _CALLS[op])
    return rules.summed(product, 1, True, lhs.dtype) if sums else product


def _fused(relation: Adjacency, message: Message, lhs: Tensor, rhs: Tensor | None) -> Tensor | None:
    """Defers a message or fuses it into its reduction. None if the operator is to run on real tensors."""
    to_edges, is_compared = message.out_target == EDGE, message.reduce in ("max", "min")
    given = [(lhs, message.lhs_target)] + ([] if rhs is None else [(rhs, message.rhs_target)])
    opened = [_value_on(relation, x) if target == EDGE else None for x, target in given]
    gathers = (
        to_edges and any([target != EDGE for _, target in given]) and defers(relation) and not budget.is_overdrawn()
    )
    if not (gathers or any(opened)) or not all([x.numel() for x, _ in given]):
        return None
    if is_compared and message.op in ("mul", "div", "dot"):
        return None  # torch's product would give the edges that lose 0 times the other factor, and DGL's gives 0
    values = [
        value or (snapshot if to_edges else borrowed)(real(x, message.op), target, relation)
        for value, (x, target) in zip(opened, given, strict=True)
    ]
    value = values[0] if rhs is None else _binary(message.op, *values)
    if not to_edges:
        total = compute.reduced(value, message._replace(finite=False))
        return total.masked_fill(total.isinf(), 0) if message.finite and total is not None else total
    value = Value("pointwise", (value,), value.shape, value.dtype, _CLONE) if value is opened[0] else value
    # A built-in function stores only its result.
    value.widest = max([math.prod(value.shape) * value.dtype.itemsize, *[x.widest for x in opened if x]])
    return defer(value) if budget.affords(value) else None


def pass_messages(relation: Adjacency, message: Message, lhs: Tensor, rhs: Tensor | None) -> Tensor:
    """Runs any SpMM or SDDMM but a product. Operands and result are (rows of their target, *F). A copy has no rhs."""
    check_operands(lhs, rhs, relation.sizes, relation.device, message)
    if message.out_target != EDGE and not scope.is_default():
        scope.this_thread.overdrawn = None
    may_fuse = type(lhs) is Deferred or type(rhs) is Deferred or (message.out_target == EDGE and defers(relation))
    if may_fuse and not is_compiled():
        if (result := _fused(relation, message, lhs, rhs)) is not None:
            return result
        lhs, rhs = (real(x, "an expression that fits in no kernel") for x in (lhs, rhs))
    return binary_reduce(lhs, rhs, relation.formats(targets_written(lhs, rhs, message)), message)


def shared_extreme(relation: Adjacency, values: Tensor, reduce: str) -> Tensor:
    """The "amax" or "amin" of (nnz, *F) values at each destination, as torch's scatter_reduce into zeros gives it.

    NaN spreads, no edges give 0, and the edges that tie share the gradient.
    """
    message = Message("copy", EDGE, reduce=reduce)
    if (value := _value_on(relation, values)) is None or (result := compute.reduced(value, message)) is None:
        result = compute.reduced(borrowed(real(values, reduce), EDGE, relation), message)
    assert result is not None, "a table alone fits in a kernel"
    return result


def softmax_by_destination(relation: Adjacency, logits: Tensor) -> Tensor:
    """The softmax of (nnz, *F) logits over each destination's edges. It is deferred if they are."""
    if is_compiled() or type(logits) is not Deferred:
        return messages.softmax_by_destination(relation, logits)
    if (value := _value_on(relation, logits)) is None:
        return messages.softmax_by_destination(relation, real(logits, "edge_softmax"))
    return defer(Value("softmax", (value,), value.shape, value.dtype))
