"""A value on each edge, as the expression that would compute it."""

import contextlib
import dataclasses
import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.fusion import scope
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC
from dgl_hip_ops.primitives.fused_messages.terms import SHARED
from dgl_hip_ops.runtime.streams import Shared
from dgl_hip_ops.torch_compat import version_of, without_autocast

Shape = tuple[int, ...]


@dataclasses.dataclass(eq=False, slots=True)
class Rows:
    """A tensor with a row for each source, destination or edge of a relation, or one for all."""

    shared: Shared[Tensor]
    target: int
    relation: Adjacency
    sources: Adjacency | None  # if the rows are another relation's sources: it has the same edges and destinations
    handle: "weakref.ref[Tensor] | None" = None  # the tensor that stands for them, gathered
    is_lent: bool = False  # the program has this very tensor
    spent: float = 0  # bytes that expressions of these rows have come to hold: see `budget`

    @property
    def tensor(self) -> Tensor:
        return self.shared.get()


class Dense(NamedTuple):
    """A function of each edge's whole row, such as a dense layer. No kernel can contain it."""

    name: str
    on_edges: Callable[..., Tensor]  # of the arguments' tensors
    # The same value from node tables, or None. It is given the value, and a function that computes parts of that.
    hoist: Callable[["Value", Callable[["Value"], Tensor]], "Value | None"] | None
    precision: object  # torch's setting for float32 products, where it was written


_MATMUL = torch.backends.cuda.matmul
_PRECISION = "fp32_precision" if hasattr(_MATMUL, "fp32_precision") else "allow_tf32"


def matmul_precision() -> object:
    """torch's current setting for float32 products."""
    return getattr(_MATMUL, _PRECISION)


class Value:
    """An expression for a value on each edge. Changes in place to its operands or its tensor never alter its meaning.

    op           args                   detail
    "table"                             the Rows
    "number"                            the number
    "pointwise"  the operands           the Call
    "mask"       a seed, a probability  (dropout's factors)
    "sum"        x                      how many of the last axes
    "dense"      x, parameters          the Dense
    "reshape", "softmax", and "cat" along the last axis, have only their arguments.
    """

    kept: Shared[Tensor] | None = None  # once it has been computed
    hoisted: "Value | None" = None  # for a dense layer: the same, from mapped tables
    handle: "weakref.ref[Tensor] | None" = None  # the tensor that stands for it
    must_be_seen = False  # while that exists, no kernel may skip this value: its gradient may be asked for
    is_bypassed = False  # some result depends on it, but not through `kept`

    def __init__(
        self, op: str, args: tuple["Value", ...], shape: Shape, dtype: torch.dtype, detail: Any = None
    ) -> None:
        self.op, self.args, self.detail = op, args, detail
        self.shape, self.dtype = shape, dtype  # of one edge's features
        self.users: list[weakref.ref[Value]] = []  # the values that have it as an argument
        operands = [arg for arg in args if arg.op != "number"]
        for arg in operands:
            arg.users.append(weakref.ref(self))
        if op != "number":
            self.relation: Adjacency = detail.relation if op == "table" else operands[0].relation
        # The tables that it reads, and of those the ones that its gradient goes to.
        self.tables: list[Rows] = [detail] if op == "table" else [*{x: 0 for arg in operands for x in arg.tables}]
        self.trained = [rows for rows in self.tables if rows.tensor.requires_grad]
        self.requires_grad = bool(self.trained)
        row_bytes = 0 if op == "table" and detail.target == SHARED else math.prod(shape) * dtype.itemsize
        self.widest: int = max([row_bytes, *[arg.widest for arg in args]])  # bytes an edge, of any step so far
        self.height: int = 1 + max([arg.height for arg in args], default=0)

    @property
    def base(self) -> "Value":
        """The value that this one is a view of, or itself. The two are changed together."""
        return self.args[0].base if self.op == "reshape" else self

    @property
    def gathered(self) -> list[Rows]:
        """The node tables that it reads."""
        return [rows for rows in self.tables if rows.target in (SRC, DST)]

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
        return version_of(self.tensor) == self.base._kept_version and self.tensor.requires_grad == self.requires_grad

    def keep(self, tensor: Tensor) -> None:
        self.kept, self._kept_version = Shared(tensor, tensor.device), version_of(tensor)

    def inputs(self) -> tuple["Value", ...]:
        """The values from which a kernel would now compute this one."""
        return () if self.is_intact else (self.hoisted,) if self.hoisted else self.args

    @contextlib.contextmanager
    def as_written(self) -> Iterator[None]:
        """A context for computing it, in the modes under which it was written.

        Autocast is off, since the types were settled then. So is inference mode: its tensor must count changes in
        place.
        """
        outer = matmul_precision() if self.op == "dense" else None
        if differs := outer is not None and outer != self.detail.precision:
            setattr(_MATMUL, _PRECISION, self.detail.precision)
        try:
            with torch.inference_mode(False), torch.set_grad_enabled(self.requires_grad), without_autocast():
                yield
        finally:
            if differs:
                setattr(_MATMUL, _PRECISION, outer)


def walk(root: Value, inputs: Callable[[Value], tuple[Value, ...]] = lambda value: value.args) -> dict[Value, Any]:
    """Maps each value that leads to the root to its inputs. A value comes after its inputs."""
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


def table(tensor: Tensor, target: int, relation: Adjacency, sources: Adjacency | None = None) -> Value:
    """The value that reads a tensor which nobody else can change: (rows of the target, *F), or for SHARED just F."""
    rows = Rows(Shared(tensor, relation.device), target, relation, sources)
    return Value("table", (), tuple(tensor.shape)[target != SHARED :], tensor.dtype, rows)


def borrowed(tensor: Tensor, target: int, relation: Adjacency) -> Value:
    """The value that reads a tensor without a copy. The tensor must stay as it is until the value has been used."""
    return table(tensor.detach() if tensor.requires_grad and not torch.is_grad_enabled() else tensor, target, relation)


def lent(tensor: Tensor, target: int, relation: Adjacency) -> Value:
    """As `borrowed`, for a tensor that the program may change once it has been used. A backward pass gets a copy."""
    value = borrowed(tensor, target, relation)
    value.detail.is_lent = True
    return value


def copy_lent(tables: list[Rows]) -> None:
    """Has each of these that was lent go on with a copy, which the program cannot change. A tensor is copied once."""
    given = [(rows, rows.tensor) for rows in tables if rows.is_lent]
    copies = {x: x.clone(memory_format=torch.contiguous_format) for x in {tensor: 0 for _, tensor in given}}
    for rows, tensor in given:
        rows.shared, rows.is_lent = Shared(copies[tensor], rows.relation.device), False


def snapshot(tensor: Tensor, target: int, relation: Adjacency) -> Value:
    """The value that reads a tensor which may be changed in place before its use, or before the backward pass.

    It is a copy, except in DGL's layers: they change nothing in place, and those that need it copy their arguments.
    A bias is copied there too, since torch would not save it for the backward pass. A tensor of edges is only lent,
    until `budget` has found that a copy pays.
    """
    if scope.mode() is scope.Mode.LAYER and not (target == SHARED and tensor.dim() == 1):
        return borrowed(tensor, target, relation)
    value = lent(tensor, target, relation)
    if target != EDGE:
        copy_lent([value.detail])
    return value


def number(value: float) -> Value:
    """A Python number, the same on every edge."""
    return Value("number", (), (), torch.float32, float(value))


def reshaped(value: Value, shape: Shape) -> Value:
    """A view with the same number of features."""
    return Value("reshape", (value,), shape, value.dtype)
