"""A value on each edge, as the expression that would compute it."""

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.formats.adjacency import Adjacency
from dgl_hip_ops.fusion import scope
from dgl_hip_ops.operators.common.memo import TensorMemo
from dgl_hip_ops.operators.fused_messages.terms import SHARED
from dgl_hip_ops.runtime.streams import Shared

Shape = tuple[int, ...]


@dataclasses.dataclass(eq=False, slots=True)
class Rows:
    """A tensor with a row for each source, destination or edge of a relation, or one for all."""

    shared: Shared[Tensor]
    target: int
    relation: Adjacency
    sources: Adjacency | None  # if the rows are another relation's sources: it has the same edges and destinations
    identity: object  # equal for copies of one tensor, which a kernel then reads once

    @property
    def tensor(self) -> Tensor:
        return self.shared.get()


class Value:
    """What it stands for never changes, whatever happens to its operands or to the tensor that is made of it.

    op           args                   detail
    "table"                             the Rows
    "number"                            the number
    "pointwise"  the operands           the Call
    "mask"       a seed, a probability  (dropout's factors)
    "sum"        x                      how many of the last axes
    "linear"     x, weight, [bias]
    "reshape", "softmax", and "cat" along the last axis, have only their arguments.
    """

    kept: Shared[Tensor] | None = None  # once it has been computed
    hoisted: "Value | None" = None  # for a linear map: the same, from mapped tables
    handle: "weakref.ref[Tensor] | None" = None  # the tensor that stands for it
    must_be_seen = False  # while that exists, no kernel may skip this value
    is_bypassed = False  # some result depends on it, but not through `kept`

    def __init__(
        self, op: str, args: tuple["Value", ...], shape: Shape, dtype: torch.dtype, detail: Any = None
    ) -> None:
        self.op, self.args, self.detail = op, args, detail
        self.shape, self.dtype = shape, dtype  # of one edge's features
        operands = [arg for arg in args if arg.op != "number"]
        if op != "number":
            self.relation: Adjacency = detail.relation if op == "table" else operands[0].relation
        # The tables that its gradient goes to, as an ordered set.
        self.trained: dict[Rows, None] = {rows: None for arg in operands for rows in arg.trained}
        if op == "table" and detail.tensor.requires_grad:
            self.trained[detail] = None
        self.requires_grad = bool(self.trained)
        self.height: int = 1 + max([arg.height for arg in args], default=0)

    @property
    def base(self) -> "Value":
        """What it is a view of, or itself. The two are changed together."""
        return self.args[0].base if self.op == "reshape" else self

    @property
    def full_shape(self) -> Shape:
        return (self.relation.num_edges, *self.shape)

    @property
    def is_held(self) -> bool:
        return self.handle is not None and self.handle() is not None

    @property
    def must_be_computed(self) -> bool:
        return self.must_be_seen and self.is_held

    @property
    def tensor(self) -> Tensor:
        assert self.kept is not None, "it has not been computed"
        return self.kept.get()

    @property
    def is_intact(self) -> bool:
        """Whether it has been computed, and that tensor has not been changed since."""
        if self.kept is None:
            return False
        return self.tensor._version == self.base._version and self.tensor.requires_grad == self.requires_grad

    def keep(self, tensor: Tensor) -> None:
        self.kept, self._version = Shared(tensor, tensor.device), tensor._version

    def inputs(self) -> tuple["Value", ...]:
        """What a kernel would now compute it from."""
        return () if self.is_intact else (self.hoisted,) if self.hoisted else self.args

    @contextlib.contextmanager
    def as_written(self) -> Iterator[None]:
        """For computing it. Types were settled when it was written, and its tensor must count changes in place."""
        with torch.inference_mode(False), torch.set_grad_enabled(self.requires_grad), torch._C._DisableAutocast():
            yield


def walk(root: Value, inputs: Callable[[Value], tuple[Value, ...]] = lambda value: value.args) -> dict[Value, Any]:
    """Each value that leads to the root with its inputs, which come before it."""
    found: dict[Value, tuple[Value, ...]] = {}
    pending: list[tuple[Value, Any]] = [(root, None)]
    while pending:
        value, args = pending.pop()
        if args is not None:
            found[value] = args
        elif value not in found:
            args = inputs(value)
            pending += [(value, args), *[(arg, None) for arg in reversed(args)]]
    return found


def table(
    tensor: Tensor, target: int, relation: Adjacency, sources: Adjacency | None = None, identity: object = None
) -> Value:
    """For a tensor that nobody else can change: (rows of the target, *F), or for SHARED just F."""
    rows = Rows(Shared(tensor, relation.device), target, relation, sources, identity or object())
    return Value("table", (), tuple(tensor.shape)[target != SHARED :], tensor.dtype, rows)


_identities: TensorMemo[object] = TensorMemo()


def snapshot(tensor: Tensor, target: int, relation: Adjacency) -> Value:
    """As `table`, for a tensor that may be changed in place before the value is used, or before the backward pass.

    It is a copy, except in DGL's layers: they change nothing in place, and their arguments are copied on the way in.
    """
    if (identity := _identities.get(tensor)) is None:
        _identities.put(tensor, identity := object())
    if scope.mode() is not scope.Mode.LAYER:
        tensor = tensor.clone(memory_format=torch.contiguous_format)
    elif not torch.is_grad_enabled():
        tensor = tensor.detach()
    return table(tensor, target, relation, identity=(identity, target, tensor.requires_grad))


def number(value: float) -> Value:
    """A Python number, the same on every edge."""
    return Value("number", (), (), torch.float32, float(value))


def reshaped(value: Value, shape: Shape) -> Value:
    """A view with the same number of features."""
    return Value("reshape", (value,), shape, value.dtype)
