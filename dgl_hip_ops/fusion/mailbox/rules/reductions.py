"""Reductions and normalisations. Along the ragged axis they are segment operations, and along features torch's own."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dgl_hip_ops.fusion.mailbox.refusal import require
from dgl_hip_ops.fusion.mailbox.rules.pointwise import pointwise
from dgl_hip_ops.fusion.mailbox.rules.table import RULES, Call, after_dropping, position, positions, rule
from dgl_hip_ops.fusion.mailbox.values import Messages, Pending, Value, cast
from dgl_hip_ops.fusion.messages import softmax_by_destination
from dgl_hip_ops.primitives.common.precision import root

POSITIONS = object()  # of the extremes in each mailbox. No rule takes them.


def _is_ragged(x: Value, dim: Any) -> bool:
    """Whether the dimension is the ragged one. Otherwise they must all be features."""
    return positions(dim, x.ndim) == [x.axis]


def _over_features(call: Call, x: Value, dim: Any, keepdim: bool) -> Any:
    dropped = after_dropping(x.axis, positions(dim, x.ndim))
    return call.run(x.axis if keepdim else dropped)


def _rows(x: Any, dtype: torch.dtype | None = None) -> Tensor:
    return cast(x.without(x.axis), dtype or x.dtype)


def _floats(x: Value) -> Tensor:
    require(x.dtype.is_floating_point, "needs floats")
    return _rows(x)


def _reduced(of_nodes: Tensor, x: Any, keepdim: bool, is_finished: bool = False) -> Value:
    result = Value(of_nodes.unsqueeze(x.axis) if keepdim else of_nodes, None)
    result.is_unsaved = result.is_cleared = is_finished and not keepdim
    return result


def _widened(x: Value) -> torch.dtype:
    """The type of a function that autocast runs in float32."""
    is_half = x.dtype in (torch.float16, torch.bfloat16)
    return torch.float32 if is_half and torch.is_autocast_enabled("cuda") else x.dtype


def total(call: Call, x: Value, reducer: str, dtype: torch.dtype) -> Tensor:
    """The sum, mean or prod along the ragged axis, in that type. It is kept: a variance often asks for a mean again."""
    if (key := (reducer, dtype)) not in x.totals:
        summed = x.summed(reducer, dtype) if type(x) is Pending else None
        x.totals[key] = call.segments.reduce(_rows(x, dtype), reducer) if summed is None else summed
    return x.totals[key]


@rule("sum mean prod")
def _total(call: Call, input: Value, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    dims, name = positions(dim, input.ndim), call.name
    if name == "mean":
        require((dtype := dtype or input.dtype).is_floating_point, "needs floats")
    dtype = dtype or (_widened(input) if input.dtype.is_floating_point else torch.int64)
    if input.axis not in dims:
        is_last = name == "sum" and dims == [input.ndim - 1]
        if is_last and type(input) is Pending and (dots := input.dots(dtype)) is not None:
            return Messages(dots if keepdim else dots.squeeze(-1), input.axis)
        return _over_features(call, input, dim, keepdim)
    if len(dims) == 1:
        return _reduced(total(call, input, name, dtype), input, keepdim, name != "prod")
    wide = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else dtype
    of_nodes = total(call, input, name, wide).unsqueeze(input.axis)
    return Value(call.function(of_nodes, dims, keepdim).to(dtype), None)


@rule("max min")
def _extreme(call: Call, input: Any, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    if other is not None or isinstance(dim, Value | Tensor):
        return pointwise(call)
    if not _is_ragged(input, dim):
        return _over_features(call, input, dim, keepdim)
    best = _reduced(call.segments.extreme(_rows(input), call.name), input, keepdim, True)
    return getattr(torch.return_types, call.name)([best, POSITIONS])


@rule("amax amin")
def _shared_extreme(call: Call, input: Value, dim: Any = None, keepdim: bool = False) -> Any:
    if not _is_ragged(input, dim):
        return _over_features(call, input, dim, keepdim)
    return _reduced(call.segments.shared_extreme(_rows(input), call.name[1:]), input, keepdim)


@rule("any all")
def _truth(call: Call, input: Value, dim: Any = None, keepdim: bool = False) -> Any:
    if not _is_ragged(input, dim):
        return _over_features(call, input, dim, keepdim)
    require(input.dtype is torch.bool, "needs booleans")
    return _reduced(call.segments.extreme(_rows(input), "max" if call.name == "any" else "min"), input, keepdim)


@rule("argmax argmin")
def _only_over_features(call: Call, input: Value, dim: Any = None, keepdim: bool = False) -> Any:
    return _over_features(call, input, dim, keepdim)


@rule("var std var_mean std_mean")
def _variance(
    call: Call, input: Value, dim: Any = None, unbiased: Any = True, keepdim: bool = False, *, correction: Any = None
) -> Any:
    if not _is_ragged(input, dim):
        return _over_features(call, input, dim, keepdim)
    correction = float(unbiased if correction is None else correction)
    require(correction <= 1, "may have fewer than no degrees of freedom")
    variance, mean = call.segments.variance(_floats(input), correction)
    spread = _reduced(cast(root(variance) if call.name.startswith("std") else variance, input.dtype), input, keepdim)
    return (spread, _reduced(cast(mean, input.dtype), input, keepdim)) if call.name.endswith("mean") else spread


@rule("logsumexp")
def _log_sum_exp(call: Call, input: Value, dim: Any, keepdim: bool = False) -> Any:
    if not _is_ragged(input, dim):
        return _over_features(call, input, dim, keepdim)
    largest, logarithm = call.segments.log_sum_exp(_floats(input))
    return _reduced(cast(largest + logarithm, _widened(input)), input, keepdim)


@rule("softmax log_softmax softmin")
def _softmax(call: Call, input: Any, dim: Any = None, dtype: Any = None, _stacklevel: int = 0) -> Any:
    if position(dim, input.ndim) != input.axis:
        return call.run(input.axis)
    segments, dtype = call.segments, dtype or _widened(input)
    logits = -_rows(input, dtype) if call.name == "softmin" else _rows(input, dtype)
    if "log" not in call.name:
        return Messages(softmax_by_destination(segments.relation, logits), input.axis)
    largest, logarithm = segments.log_sum_exp(logits)
    shifted = segments.centered(cast(logits, largest.dtype), largest)
    # In torch an infinite logit makes its whole row NaN.
    return Messages(cast(segments.centered(shifted, logarithm + 0 * logarithm.detach()), dtype), input.axis)


def _norms(call: Call, x: Value, order: Any) -> Tensor:
    require(order in (1, 2, "fro", None))
    rows = cast(_floats(x), torch.promote_types(x.dtype, torch.float32))
    norms = call.segments.reduce(rows.abs() if order == 1 else rows * rows, "sum")
    return cast(norms if order == 1 else root(norms), _widened(x))


@rule("norm vector_norm")
def _norm(call: Call, input: Value, p: Any = 2, dim: Any = None, keepdim: bool = False, **options: Any) -> Any:
    if not _is_ragged(input, dim):
        return _over_features(call, input, dim, keepdim)
    require(options.get("dtype") is None)
    return _reduced(_norms(call, input, options.get("ord", p)), input, keepdim)


def _normalize(call: Call, input: Any, p: Any, dim: Any, eps: float, out: None) -> Any:
    if not _is_ragged(input, dim):
        require(input.axis not in positions(dim, input.ndim))
        return call.run(input.axis)
    return Messages(_rows(input) / call.segments.spread(_norms(call, input, p).clamp_min(eps)), input.axis)


RULES[functional.normalize] = _normalize


@rule("cosine_similarity")
def _cosine_similarity(call: Call, x1: Any, x2: Any, dim: Any = 1, eps: Any = None) -> Any:
    return call.run(after_dropping(call.common_axis(), [position(dim, call.values[0].ndim)]))
