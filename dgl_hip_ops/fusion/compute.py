"""Computes a value or its reduction: in one kernel where it can, and otherwise a step at a time, as torch would."""

import functools

import torch
from torch import Tensor

from dgl_hip_ops.fusion import log, scope
from dgl_hip_ops.fusion.expression import expression_of, in_one_kernel
from dgl_hip_ops.fusion.hoisting import stays_on_edges
from dgl_hip_ops.fusion.value import Value, walk
from dgl_hip_ops.graph.messages import softmax_by_destination
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.sparse import EDGE, SRC
from dgl_hip_ops.primitives.fused_messages.terms import SHARED

_STORE = Message("copy", EDGE, out_target=EDGE)
_MAX_STORED_INPUTS = 2  # that are computed for one kernel, and so exist at once


class _Steps:
    """The computation of one root. It holds the tensor of a step only while the rest still needs it."""

    def __init__(self, root: Value) -> None:
        self._root, self._stored = root, dict[Value, Tensor]()
        scope.this_thread.computing = scope.innermost()

    @functools.cached_property
    def _needed(self) -> set[Value]:
        return set(walk(self._root))

    def _inputs(self, value: Value) -> tuple[Value, ...]:
        return () if value in self._stored else value.inputs()

    def _is_ready(self, value: Value) -> bool:
        return value in self._stored or (value.kept is not None and value.is_intact)

    def _has_other_users(self, value: Value) -> bool:
        """Whether a value that the root does not need is still to be computed from this one."""
        waiting = [user for reference in value.users if (user := reference()) is not None and user.kept is None]
        return not self._needed.issuperset(waiting)

    def operand(self, value: Value) -> Tensor:
        """Computes an operand under the modes in which it was written. Its tensor is kept if someone may ask for it."""
        if value.is_held or value.op == "softmax" or (value.op == "dense" and self._has_other_users(value)):
            tensor_of(value)
        if self._is_ready(value):
            return value.tensor if value.is_intact else self._stored[value]
        with value.as_written():
            self._stored[value] = tensor = self.compute(value)
        if len(self._stored) > 1:
            self._stored = {x: self._stored[x] for x in walk(self._root, self._inputs) if x in self._stored}
        return tensor

    def _partly_hoisted(self, root: Value) -> list[Value]:
        """The dense steps of a kernel that would each store a product on the edges, even if they are hoisted."""
        if not root.has_dense:
            return []
        steps = walk(root, lambda value: () if value.op == "dense" else self._inputs(value))
        return [x for x in steps if x.op == "dense" and not self._is_ready(x) and stays_on_edges(x.args[0])]

    def compute_if_needed_anyway(self, value: Value) -> None:
        """Computes a value that no kernel may skip, or whose next use would repeat a product on the edges."""
        if value.must_be_computed or (value.has_dense and self._would_repeat_a_product(value)):
            tensor_of(value)

    def _would_repeat_a_product(self, value: Value) -> bool:
        if value.op == "cat" or not self._partly_hoisted(value):
            return False
        is_held = value.is_held and (value is not self._root or value.is_bypassed)  # the caller holds the root
        return is_held or (value.op == "dense" and self._has_other_users(value))

    def _kernel_inputs(self, value: Value) -> tuple[Value, ...]:
        """The inputs that a kernel reads for a value: none for a cat or a dense step, where a kernel stops.

        First it computes the value if a kernel may not skip it, and hoists it if it can.
        """
        if value is not self._root:
            self.compute_if_needed_anyway(value)
        if value.op == "dense" and value.detail.hoist and not (value.hoisted or self._is_ready(value)):
            with value.as_written():
                value.hoisted = value.detail.hoist(value, _Steps(value).operand)
        return () if value.op in ("cat", "dense") and not value.hoisted else self._inputs(value)

    def at_once(self, root: Value, message: Message) -> Tensor | None:
        """Computes `message` of the root in one kernel, after storing its dense steps. None if no kernel can."""
        if len(partly_hoisted := self._partly_hoisted(root)) > _MAX_STORED_INPUTS:
            return None
        pending = [x for x in walk(root, self._kernel_inputs) if not self._is_ready(x)]
        dense = [x for x in pending if x.op in ("cat", "dense") and not x.hoisted]
        if len(dense) > _MAX_STORED_INPUTS or (root in dense and message is _STORE):
            return None
        for value in dense:
            log.forced(value.detail.name if value.detail else value.op, value.full_shape)
            self.operand(value)
        skipped = [x for x in walk(root, self._inputs) if not self._is_ready(x)] if root.has_dense or dense else pending
        # Typed products number the sources each in their own way, and a kernel goes by one numbering.
        if len({x.detail.sources for x in skipped if x.op == "table" and x.detail.target == SRC}) > 1:
            return None
        if (result := in_one_kernel(expression_of(root, self._stored), message)) is not None:
            for value in skipped:
                value.is_bypassed |= value is not root or message is not _STORE
            for value in partly_hoisted:
                value.hoisted = None  # frees that product
        return result

    def compute(self, value: Value) -> Tensor:
        """Computes a value. The tensor is new, unless the value is a view or a table that needs no gathering."""
        if value.op == "table" and value.detail.target in (EDGE, SHARED):
            return value.detail.tensor
        if value.op not in ("softmax", "reshape") and (result := self.at_once(value, _STORE)) is not None:
            return result
        if value.hoisted:
            return self.compute(value.hoisted).to(value.dtype)
        # The tallest goes first, so that the others do not wait in memory for it.
        tallest_first = sorted({arg: None for arg in value.args if arg.op != "number"}, key=lambda arg: -arg.height)
        tensors = {arg: self.operand(arg).to(value.dtype) for arg in tallest_first}
        args = [tensors.get(arg, arg.detail) for arg in value.args]
        match value.op:
            case "pointwise":
                return value.detail.made(value.detail.function, args)
            case "sum":
                return args[0].sum(list(range(-value.detail, 0)), keepdim=args[0].dim() == 1 + len(value.shape))
            case "softmax":
                return softmax_by_destination(value.relation, args[0])
            case "reshape":
                return args[0].reshape(-1, *value.shape)
            case "cat":
                return torch.cat(args, -1)
        return value.detail.on_edges(*args)


def tensor_of(value: Value) -> Tensor:
    """The value's (nnz, *F) tensor. It is computed once and kept, so it shows later changes in place."""
    if value.kept is None:
        with value.as_written():
            is_view = value.op == "reshape"
            value.keep(tensor_of(value.args[0]).reshape(-1, *value.shape) if is_view else _Steps(value).compute(value))
    return value.tensor


def compute_users(value: Value) -> None:
    """Computes each held value that would later read this one's tensor, which a program may now change unseen."""
    users, value.users = value.users, []
    for user in filter(None, [reference() for reference in users]):
        if user.op == "reshape" and user.is_held:  # it shows later writes, but not a change of its base's shape
            tensor_of(user)
        if user.op == "reshape" or not (user.is_held or user.kept):
            compute_users(user)
        else:
            tensor_of(user)


def reduced(value: Value, message: Message) -> Tensor | None:
    """Reduces the value to (num_dst, *F) with the message's reducer. None if no kernel can do that.

    A max or min of no edges is infinite.
    """
    (steps := _Steps(value)).compute_if_needed_anyway(value)
    if value.op == "cat" and not value.is_intact:
        parts = [reduced(part, message) if part.dtype is value.dtype else None for part in value.args]
        value.is_bypassed |= (fits := all([part is not None for part in parts]))
        return torch.cat([part for part in parts if part is not None], -1) if fits else None
    result = steps.at_once(value, message)
    # A kernel can only take a softmax that weights a sum. Any other is stored, and the rest may then fit.
    if result is None and (softmaxes := [x for x in walk(value, Value.inputs) if x.op == "softmax" and x.kept is None]):
        log.forced("edge_softmax", softmaxes[-1].full_shape)
        tensor_of(softmaxes[-1])
        return reduced(value, message)
    return result
