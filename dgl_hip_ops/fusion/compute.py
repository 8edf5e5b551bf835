"""Computes a value or its reduction: in one kernel where it can, and otherwise a step at a time, as torch would."""

import torch
from torch import Tensor
from torch.nn import functional

from dgl_hip_ops.fusion import hoisting, log
from dgl_hip_ops.fusion.expression import expression_of, in_one_kernel
from dgl_hip_ops.fusion.value import Value, walk
from dgl_hip_ops.graph.messages import pass_messages, softmax_by_destination
from dgl_hip_ops.operators.common.message import Message
from dgl_hip_ops.operators.common.sparse import EDGE, SRC
from dgl_hip_ops.operators.fused_messages.terms import SHARED

_STORE = Message("copy", EDGE, out_target=EDGE)


def tensor_of(value: Value) -> Tensor:
    """(nnz, *F). It is computed once and kept, so it shows what has since been done to it in place."""
    if value.kept is None:
        with value.as_written():
            is_view = value.op == "reshape"
            value.keep(tensor_of(value.args[0]).reshape(-1, *value.shape) if is_view else _compute(value, {}))
    return value.tensor


def _operand(value: Value, known: dict[Value, Tensor]) -> Tensor:
    """The value as it was written. It is kept if someone may ask for it."""
    if value.is_held or value.op == "softmax":
        tensor_of(value)
    if value.is_intact:
        return value.tensor
    if value not in known:
        known[value] = _compute(value, known)
    return known[value]


def _prepared(root: Value, is_reduced: bool) -> list[Value]:
    """Hoists linear maps, and computes what a kernel cannot or may not contain. Returns what that kernel would skip."""

    def inputs(value: Value) -> tuple[Value, ...]:
        is_operand = is_reduced or value is not root
        if is_operand and value.must_be_computed:
            tensor_of(value)
        if value.op == "linear" and not (value.hoisted or value.is_intact) and hoisting.gains(value.args[0]):
            value.hoisted = hoisting.hoisted(value, lambda part: _operand(part, {}))
        if is_operand and value.op in ("cat", "linear") and not value.hoisted and value.kept is None:
            log.forced(value.op, value.full_shape)
            tensor_of(value)
        return value.inputs()

    return [value for value in walk(root, inputs) if not value.is_intact and (is_reduced or value is not root)]


def _at_once(root: Value, message: Message) -> Tensor | None:
    skipped = _prepared(root, message.out_target != EDGE)
    # Typed products number the sources each in their own way, and a kernel goes by one numbering.
    if len({x.detail.sources for x in skipped if x.op == "table" and x.detail.target == SRC}) > 1:
        return None
    if (result := in_one_kernel(expression_of(root), message)) is not None:
        for value in skipped:
            value.is_bypassed = True
    return result


def _compute(value: Value, known: dict[Value, Tensor]) -> Tensor:
    """A new tensor, unless the value is a view or a table that needs no gathering."""
    if value.op == "table" and value.detail.target in (EDGE, SHARED):
        return value.detail.tensor
    if value.op not in ("cat", "softmax", "reshape") and (result := _at_once(value, _STORE)) is not None:
        return result
    if value.hoisted:
        return _compute(value.hoisted, known)
    args = [arg.detail if arg.op == "number" else _operand(arg, known).to(value.dtype) for arg in value.args]
    match value.op:
        case "pointwise":
            return value.detail.made(value.detail.function, args)
        case "sum":
            return args[0].sum(list(range(-value.detail, 0))).view(-1, *value.shape)
        case "softmax":
            return softmax_by_destination(value.relation, args[0])
        case "reshape":
            return args[0].reshape(-1, *value.shape)
        case "cat":
            return torch.cat(args, -1)
    return functional.linear(*args)


def reduced(value: Value, message: Message) -> Tensor:
    """(num_dst, *F): the value under the message's reducer. A max or min of no edges is infinite."""
    if value.op == "cat" and not value.is_intact:
        value.is_bypassed = True
        return torch.cat([reduced(part, message).to(value.dtype) for part in value.args], -1)
    if (result := _at_once(value, message)) is not None:
        return result
    # A kernel can only take a softmax that weights a sum. Any other is stored, and the rest may then fit.
    if softmaxes := [part for part in walk(value, Value.inputs) if part.op == "softmax" and part.kept is None]:
        log.forced("edge_softmax", softmaxes[-1].full_shape)
        tensor_of(softmaxes[-1])
        return reduced(value, message)
    log.forced("an expression that fits in no kernel", value.full_shape)
    with value.as_written():
        tensor = _operand(value, {})
    return pass_messages(value.relation, message._replace(op="copy", lhs_target=EDGE), tensor)
