"""The torch functions that extend an expression. A rule takes their arguments, with values for deferred tensors.

It returns None for a call that it does not cover, or that torch would refuse. That call is then made on real tensors.
"""

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dgl_hip_ops.fusion import checkpoints, formulas, hoisting, scope
from dgl_hip_ops.fusion.formulas import FORMULAS, Call
from dgl_hip_ops.fusion.value import Dense, Shape, Value, matmul_precision, number, reshaped, snapshot, table, walk
from dgl_hip_ops.primitives.common.checks import FEATURE_DTYPES
from dgl_hip_ops.primitives.common.precision import autocast_dtype, computed_dtype
from dgl_hip_ops.primitives.common.sparse import EDGE
from dgl_hip_ops.primitives.fused_messages import terms
from dgl_hip_ops.primitives.fused_messages.terms import SHARED

Rule = Callable[..., Value | None]

RULES: dict[Any, Rule] = {}

_ARRAY = Value | Tensor
_ARRAY_OR_NUMBER = _ARRAY | float | numbers.Real  # the abstract class is slow to ask


def _rule(*functions: Any) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def _first_value(operands: Sequence[Any]) -> Value:
    values = [operand for operand in operands if isinstance(operand, Value)]
    return values[0]


def _target_beside(x: Value, other: Value | Tensor) -> int | None:
    """What `other` has a row for when it is broadcast with x, or None if it would not line up with the edges."""
    if isinstance(other, Value):
        return EDGE if other.relation is x.relation and len(other.shape) == len(x.shape) else None
    if other.device != x.relation.device or other.dtype not in FEATURE_DTYPES or other.layout is not torch.strided:
        return None
    if other.dim() != 1 + len(x.shape):
        return SHARED if other.dim() <= len(x.shape) else None
    return {1: SHARED, x.relation.num_edges: EDGE}.get(other.shape[0])


def _as_value(x: Value, other: Any) -> Value:
    if not isinstance(other, Tensor):
        return other if isinstance(other, Value) else number(other)
    return snapshot(other, EDGE if _target_beside(x, other) == EDGE else SHARED, x.relation)


def _autocast_dtype(x: Value) -> torch.dtype | None:
    return autocast_dtype(x.relation.device.type)


def _widened_by_autocast(x: Value) -> torch.dtype:
    """The type of a sum or a norm of x. Only a GPU's autocast widens those."""
    widens = _autocast_dtype(x) and x.relation.device.type != "cpu"
    return torch.promote_types(x.dtype, torch.float32) if widens else x.dtype


@functools.lru_cache(maxsize=1024)
def _result_dtype(call: Call, probes: tuple[Any, ...], device: torch.device, autocast: object) -> torch.dtype | None:
    """The type of a call's result, found on empty tensors; None if no kernel can do it. `autocast` is a cache key."""
    if call.made(call.formula, map(terms.number, range(len(probes)))) is None:
        return None
    operands = [1.0 if probe is None else torch.empty(probe[1], dtype=probe[0], device=device) for probe in probes]
    dtype = call.made(call.function, operands).dtype
    return dtype if dtype in FEATURE_DTYPES else None


@functools.lru_cache(maxsize=1024)
def _broadcast(shapes: tuple[Shape, ...], rank: int) -> Shape | None:
    padded = [((1,) * rank + shape)[len(shape) :] for shape in shapes]
    sizes = [set(axis) - {1} for axis in zip(*padded, strict=True)]
    if any([len(size) > 1 or 0 in size for size in sizes]):
        return None
    return tuple([max(size, default=1) for size in sizes])


def _probe(operand: Any) -> tuple[torch.dtype, Shape] | None:
    """All of an operand that torch's type promotion looks at."""
    if not isinstance(operand, _ARRAY):
        return None
    return operand.dtype, (0,) if isinstance(operand, Value) or operand.dim() else ()


def pointwise(function: Any, *args: Any, **kwargs: Any) -> Value | None:
    """The rule for any function that has a formula: the value of the call, or None if no kernel can do it."""
    kwargs.pop("inplace", None)  # the caller handles that
    kinds = _ARRAY if FORMULAS[function] is formulas.power else _ARRAY_OR_NUMBER
    operands = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, kinds)]
    x = _first_value(operands)
    if FORMULAS[function] is formulas.clamp and sum([isinstance(operand, _ARRAY) for operand in operands]) > 2:
        return None
    if any([_target_beside(x, other) is None for other in operands if isinstance(other, _ARRAY)]):
        return None
    call = Call(
        function,
        tuple([... if isinstance(arg, kinds) else arg for arg in args]),
        tuple([(name, ... if isinstance(arg, kinds) else arg) for name, arg in kwargs.items()]),
    )
    if (dtype := _result_dtype(call, tuple(map(_probe, operands)), x.relation.device, _autocast_dtype(x))) is None:
        return None
    if call.formula in formulas.CASTS and dtype is x.dtype:
        return x
    values = tuple([_as_value(x, operand) for operand in operands])
    shape = _broadcast(tuple([value.shape for value in values]), len(x.shape))
    return None if shape is None else Value("pointwise", values, shape, dtype, call)


RULES.update({function: functools.partial(pointwise, function) for function in FORMULAS})


def summed(x: Value, axes: int, keepdim: bool, dtype: torch.dtype) -> Value:
    """The sum of x over its last `axes` axes."""
    return Value("sum", (x,), x.shape[:-axes] + (1,) * axes * keepdim, dtype, axes)


def _last_axes(x: Value, dim: int | Sequence[int]) -> int:
    """The number of axes in `dim`, if they are the last ones and the edges' is not among them. Otherwise 0."""
    rank = 1 + len(x.shape)
    axes = sorted(axis + rank * (axis < 0) for axis in (dim if isinstance(dim, Sequence) else [dim]))
    return len(axes) if len(axes) < rank and axes == list(range(rank - len(axes), rank)) else 0


@_rule(torch.sum, Tensor.sum)
def _sum(x: Value, dim: int | Sequence[int], keepdim: bool = False) -> Value | None:
    return summed(x, axes, keepdim, _widened_by_autocast(x)) if (axes := _last_axes(x, dim)) else None


@_rule(torch.mean, Tensor.mean)
def _mean(x: Value, dim: int | Sequence[int], keepdim: bool = False) -> Value | None:
    if not (axes := _last_axes(x, dim)):
        return None
    total = summed(x, axes, keepdim, torch.promote_types(x.dtype, torch.float32))
    mean = pointwise(torch.div, total, math.prod(x.shape[-axes:]))
    return mean and pointwise(Tensor.to, mean, x.dtype)


def _view(function: Any, x: Value, *args: Any, **kwargs: Any) -> Value | None:
    """The rule for a view that keeps the rows. torch works out the shape, on a tensor without memory."""
    view = function(torch.empty(x.full_shape, dtype=x.dtype, device="meta"), *args, **kwargs)
    keeps_rows = view.shape[:1] == x.full_shape[:1] and view.dtype is x.dtype
    return reshaped(x, tuple(view.shape[1:])) if keeps_rows else None


_VIEWS = (
    *(Tensor.view, Tensor.reshape, Tensor.flatten, Tensor.unflatten, Tensor.squeeze, Tensor.unsqueeze),
    *(torch.reshape, torch.flatten, torch.unflatten, torch.squeeze, torch.unsqueeze),
)
RULES.update({function: functools.partial(_view, function) for function in _VIEWS})


@_rule(Tensor.__getitem__)
def _with_new_axes(x: Value, index: Any) -> Value | None:
    """The rule for indexing that only adds axes, as in x[:, None]."""
    parts = index if isinstance(index, tuple) else (index,)
    only_adds = all([part is None or part is ... or (type(part) is slice and part == slice(None)) for part in parts])
    return _view(Tensor.__getitem__, x, index) if only_adds else None


@_rule(torch.cat, torch.concat)
def _cat(tensors: Sequence[Value | Tensor], dim: int = 0) -> Value | None:
    x = _first_value(tensors)
    if not _last_axes(x, dim) or any([_target_beside(x, part) != EDGE for part in tensors]):
        return None
    parts = tuple([_as_value(x, part) for part in tensors])
    if any([part.shape[:-1] != x.shape[:-1] or not part.shape[-1] for part in parts]):
        return None
    dtype = functools.reduce(torch.promote_types, [part.dtype for part in parts])
    return Value("cat", parts, (*x.shape[:-1], sum([part.shape[-1] for part in parts])), dtype)


@_rule(torch.hstack)
def _hstack(tensors: Sequence[Value | Tensor]) -> Value | None:
    return _cat(tensors, 1)


@_rule(functional.dropout)
def _dropout(x: Value, p: float = 0.5, training: bool = True, inplace: bool = False) -> Value | None:
    """The rule for dropout. Its mask is a function of one seed, so that every use and both passes see the same.

    A real tensor gets torch's mask instead, so a program that repeats a mask from its seed must be deferred alike.
    """
    if not 0 <= p <= 1:
        return None
    if not training or p == 0:
        return x
    if scope.mode() is scope.Mode.ONE_CALL and scope.this_thread.computing is scope.innermost():
        return None  # what a message function keeps once it has computed something depends on whether gradients are on
    if checkpoints.may_be_run_twice() and (scope.mode() is not scope.Mode.EVERYWHERE or scope.this_thread.trusted):
        return None
    seed = table(torch.randint(2**62, (1,), device=x.relation.device), SHARED, x.relation)
    return pointwise(torch.mul, x, Value("mask", (seed, number(p)), x.shape, x.dtype))


def dense(x: Value, given: list[Any], width: int, *how: Any) -> Value | None:
    """A product of x with the given parameters, with `width` features. `how` has the first fields of its Dense."""
    if not all([isinstance(y, Tensor) and y.device == x.relation.device for y in given]):
        return None
    dtypes, lower = {x.dtype, *[y.dtype for y in given]}, _autocast_dtype(x)
    dtype, *others = [lower] if lower and torch.float64 not in dtypes else dtypes
    return None if others else _dense(x, given, (*x.shape[:-1], width), dtype, *how)


def _dense(x: Value, given: list[Tensor], shape: Shape, dtype: torch.dtype, *how: Any) -> Value:
    # A cast is a copy already.
    parameters = [
        snapshot(y, SHARED, x.relation) if y.dtype is dtype else table(y.to(dtype), SHARED, x.relation) for y in given
    ]
    return Value("dense", (x, *parameters), shape, dtype, Dense(*how, matmul_precision()))  # type: ignore[call-arg]


def _is_worth_waiting_for(x: Value) -> bool:
    """Whether x has a dense layer that could be hoisted, but for an operand that is held.

    A module holds its input until it returns. Its later steps therefore wait until the message function has.
    """
    is_held = x.has_dense and scope.mode() is scope.Mode.ONE_CALL
    return is_held and any([y.op == "dense" and y.kept is None for y in walk(x, Value.inputs)])


@_rule(functional.linear)
def _linear(x: Value, weight: Tensor, bias: Tensor | None = None) -> Value | None:
    if not isinstance(x, Value) or not isinstance(weight, Tensor) or weight.dim() != 2 or not weight.numel():
        return None
    if weight.shape[1:] != x.shape[-1:] or (bias is not None and bias.shape != weight.shape[:1]):
        return None
    may_hoist = hoisting.may_hoist(x, len(weight), computed_dtype(weight))
    if not (may_hoist or _is_worth_waiting_for(x)):
        return None
    given = [weight] if bias is None else [weight, bias]
    return dense(x, given, len(weight), "linear", functional.linear, hoisting.hoisted if may_hoist else None)


@_rule(functional.layer_norm)
def _layer_norm(
    x: Value, shape: Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Value | None:
    if not isinstance(x, Value) or x.shape[-1:] != tuple(shape) or not _is_worth_waiting_for(x):
        return None
    dtype, given = _widened_by_autocast(x), [weight, bias]
    if not all(
        [isinstance(y, Tensor) and (y.shape, y.dtype, y.device) == (shape, dtype, x.relation.device) for y in given]
    ):
        return None

    def normalise(values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.layer_norm(values, shape, weight, bias, eps)

    return _dense(x, given, x.shape, dtype, "layer_norm", normalise, None)
