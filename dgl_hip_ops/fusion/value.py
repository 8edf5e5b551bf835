"""A value on each edge, as the expression that would compute it."""

import contextlib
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


class Rows:
    """A tensor with a row for each source, destination or edge of a relation, or one for all."""

    handle: "weakref.ref[Tensor] | None" = None  # the tensor that stands for them, gathered
    is_lent = False  # the program has this very tensor
    spent: float = 0  # bytes that expressions of these rows have come to hold: see `budget`

    def __init__(self, tensor: Tensor, target: int, relation: Adjacency, sources: Adjacency | None) -> None:
        self.shared, self.target, self.relation = Shared(tensor, relation.device), target, relation
        self.sources = sources  # if the rows are another relation's sources: it has the same edges and destinations
        self.shape, self.nbytes, self.requires_grad = tuple(tensor.shape), tensor.nbytes, tensor.requires_grad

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
        self.widest: int = math.prod(shape) * dtype.itemsize  # bytes an edge, of any step so far
        self.height, self.has_dense, self.requires_grad = 1, op == "dense", False
        self.tables: dict[Rows, None] = {}  # that it reads
        if op == "table":
            self.relation: Adjacency = detail.relation
            self.tables[detail], self.requires_grad = None, detail.requires_grad
            self.widest *= detail.target != SHARED
        # One loop, since making values is much of the host's time.
        for arg in args:
            if arg.tables:  # a number has none
                self.relation = arg.relation
                arg.users.append(weakref.ref(self))
                self.tables |= arg.tables
                self.has_dense |= arg.has_dense
                self.requires_grad |= arg.requires_grad
            if arg.widest > self.widest:
                self.widest = arg.widest
            if arg.height >= self.height:
                self.height = arg.height + 1

    @property
    def trained(self) -> list[Rows]:
        """The tables that its gradient goes to."""
        return [rows for rows in self.tables if rows.requires_grad]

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
        tensor = self.kept.get()
        return version_of(tensor) == self.base._kept_version and tensor.requires_grad == self.requires_grad

    def keep(self, tensor: Tensor) -> None:
        self.kept, self._kept_version = Shared(tensor, tensor.device), version_of(tensor)

    def inputs(self) -> tuple["Value", ...]:
        """The values from which a kernel would now compute this one."""
        return () if self.kept is not None and self.is_intact else (self.hoisted,) if self.hoisted else self.args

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


def _visit(value: Value, inputs: Callable[[Value], tuple[Value, ...]] | None, found: dict[Value, Any]) -> None:
    args = value.args if inputs is None else inputs(value)
    for arg in args:
        if arg not in found:
            _visit(arg, inputs, found)
    found[value] = args


def walk(root: Value, inputs: Callable[[Value], tuple[Value, ...]] | None = None) -> dict[Value, Any]:
    """Maps each value that leads to the root to its inputs, by default its arguments. It comes after its inputs."""
    found: dict[Value, tuple[Value, ...]] = {}
    _visit(root, inputs, found)
    return found


def table(tensor: Tensor, target: int, relation: Adjacency, sources: Adjacency | None = None) -> Value:
    """The value that reads a tensor which nobody else can change: (rows of the target, *F), or for SHARED just F."""
    rows = Rows(tensor, target, relation, sources)
    return Value("table", (), rows.shape[target != SHARED :], tensor.dtype, rows)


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
    if target == EDGE:
        return lent(tensor, target, relation)
    return table(tensor.clone(memory_format=torch.contiguous_format), target, relation)


def number(value: float) -> Value:
    """A Python number, the same on every edge."""
    return Value("number", (), (), torch.float32, float(value))


def reshaped(value: Value, shape: Shape) -> Value:
    """A view with the same number of features."""
    return Value("reshape", (value,), shape, value.dtype)
