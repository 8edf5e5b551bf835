"""The table of rules, and what a rule is given."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dgl_hip_ops.fusion.mailbox.refusal import require
from dgl_hip_ops.fusion.mailbox.segments import Segments
from dgl_hip_ops.fusion.mailbox.sizes import Size
from dgl_hip_ops.fusion.mailbox.values import Value

Rule = Callable[..., Any]  # of a Call, and then of its arguments

RULES: dict[Any, Rule] = {}
IN_PLACE: dict[Any, Any] = {}  # each with its counterpart that makes a new tensor
VIEWS: set[Any] = set()  # their results may share memory with the first argument


def _functions_named(names: str) -> list[Any]:
    """torch's functions and methods of those names. For a property it is the getter, which modes are shown."""
    owners = (torch, Tensor, functional, torch.special, torch.linalg)
    found = [getattr(owner, name, None) for name in names.split() for owner in owners]
    return [x.__get__ if inspect.isgetsetdescriptor(x) else x for x in found if _is_function(x)]


def _is_function(member: object) -> bool:
    return inspect.isroutine(member) or inspect.isgetsetdescriptor(member)


def rule(names: str, views: bool = False) -> Callable[[Rule], Rule]:
    """Registers a rule for all spellings of those functions. It gives their result, or raises NeedsBucketsError."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(found := _functions_named(names), function))
        VIEWS.update(found if views else ())
        return function

    return register


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    """Applies the function to each item of nested lists and tuples."""
    if type(nest) in (tuple, list, torch.Size):
        return (list if type(nest) is list else tuple)([mapped(function, item) for item in nest])
    return function(nest)


class Call:
    """A call of a torch function, with a Value in place of each of the reduce function's tensors."""

    def __init__(self, segments: Segments, function: Any) -> None:
        self.segments, self.function = segments, function
        self.args: tuple[Any, ...] = ()
        self.kwargs: dict[str, Any] = {}
        # Its operands, by kind. A shared tensor, such as a parameter, is the same for all nodes.
        self.values: list[Value] = []
        self.shared: list[Tensor] = []
        self.sizes: list[Size] = []

    @property
    def name(self) -> str:
        return str(self.function.__name__)

    def common_axis(self) -> int | None:
        """The ragged axis of the operands once they are broadcast. Each must line up with it, and with the nodes."""
        ndim, axis = self.values[0].ndim, max([x.axis or 0 for x in self.values]) or None
        for x in self.values:
            require(x.ndim == ndim and (x.axis == axis or (x.axis is None and x.tensor.shape[axis or 0] == 1)))
        for tensor in self.shared:
            lengths = (1,) * (ndim - tensor.ndim) + tuple(tensor.shape)
            require(len(lengths) == ndim and lengths[0] == lengths[axis or 0] == 1)
        return axis

    def run(self, axis: int | None) -> Any:
        """Calls torch's function, which must keep rows apart. `axis` is the ragged one of its results.

        A parameter's gradient sums over all rows, so those of nodes without edges go in as ones and get no gradient.
        """
        require(not self.sizes)
        segments = self.segments
        may_have_empty_rows = axis is None and not segments.are_full
        is_guarded = may_have_empty_rows and torch.is_grad_enabled() and any([x.requires_grad for x in self.shared])

        def operand(x: Any) -> Any:
            if not isinstance(x, Value):
                return x
            if x.axis is None and axis is not None:
                return segments.spread(x.tensor)
            return segments.filled(x.tensor, 1) if is_guarded else x.tensor

        def result(x: Tensor) -> Value:
            return Value(segments.filled(x, 0) if is_guarded else x, axis)

        out = self.function(*mapped(operand, self.args), **{key: mapped(operand, x) for key, x in self.kwargs.items()})
        return result(out) if isinstance(out, Tensor) else type(out)([result(x) for x in out])


def position(dim: Any, ndim: int) -> int:
    """A dimension, counted from 0. It may not be that of the nodes."""
    require(type(dim) is int and -ndim <= dim < ndim and dim % ndim)
    return int(dim % ndim)


def positions(dims: Any, ndim: int) -> list[int]:
    """As `position`, for one dimension or several. None stands for all, and so includes the nodes."""
    require(dims not in ((), []))
    return [position(dim, ndim) for dim in (dims if isinstance(dims, tuple | list) else [dims])]


def after_dropping(axis: int | None, dims: list[int]) -> int | None:
    """Where the ragged axis is once those dimensions are gone. It may not be one of them."""
    require(axis not in dims)
    return axis and axis - sum([dim < axis for dim in dims])
