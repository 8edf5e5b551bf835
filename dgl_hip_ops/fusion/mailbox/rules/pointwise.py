"""Functions of each value by itself, and of each row of features."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dgl_hip_ops.fusion.formulas import FORMULAS
from dgl_hip_ops.fusion.mailbox.refusal import require
from dgl_hip_ops.fusion.mailbox.rules.table import IN_PLACE, RULES, Call, mapped, position, rule
from dgl_hip_ops.fusion.mailbox.sizes import OfDegree
from dgl_hip_ops.fusion.mailbox.values import Pending, Value

_POINTWISE = (
    "sign sgn sin cos tan asin acos atan atan2 sinh cosh asinh exp2 log2 log10 logit erfc expit floor ceil round trunc "
    "absolute positive fmax fmin hypot logaddexp xlogy lerp addcmul addcdiv nan_to_num remainder fmod floor_divide "
    "__rpow__ __mod__ __floordiv__ selu celu mish hardswish hardsigmoid logsigmoid softsign tanhshrink softshrink "
    "hardshrink threshold _threshold eq ne lt le gt ge __eq__ __ne__ __lt__ __le__ __gt__ __ge__ isnan isinf isfinite "
    "logical_and logical_or logical_not logical_xor bitwise_and bitwise_or bitwise_not __and__ __or__ __xor__ "
    "__invert__ masked_fill zeros_like ones_like full_like long int bool"
)


@rule(_POINTWISE)
def pointwise(call: Call, *_: Any, **options: Any) -> Any:
    """The rule of a function that broadcasts its operands, and computes each value by itself."""
    require(options.get("device") in (None, call.segments.relation.device), "moves data to another device")
    return call.run(call.common_axis())


RULES.update(dict.fromkeys(FORMULAS, pointwise))
rule("detach contiguous data", views=True)(pointwise)


@rule("where")
def _where(call: Call, *args: Any, **options: Any) -> Any:
    require(len(args) + len(options) == 3)  # of a condition alone, it gives positions
    return pointwise(call)


@rule("add __add__ __radd__ sub subtract __sub__ mul multiply __mul__ __rmul__ div divide true_divide __truediv__")
def _arithmetic(call: Call, *args: Any, **options: Any) -> Any:
    """Leaves a sum or product with a ragged value to our operators, which broadcast nodes to edges as they go."""
    if call.sizes:
        return _with_degree(call)
    axis, op = call.common_axis(), call.name.strip("_r")[:3]
    are_floats = len(call.values) == 2 and all([x.dtype.is_floating_point for x in call.values])
    if axis is None or options or not are_floats or op not in ("add", "sub", "mul"):
        return call.run(axis)
    return Pending(call.segments.relation, op, args[0], args[1], axis)


@rule("__rsub__ __rdiv__ __rtruediv__")
def _reflected(call: Call, *_: Any) -> Any:
    return _with_degree(call) if call.sizes else pointwise(call)


def _with_degree(call: Call) -> Value | OfDegree:
    """Arithmetic with a number that depends on the degree. As a Python number, that keeps the value's type."""
    (x, number), function = call.args, call.function
    require(type(number) is OfDegree and x.dtype.is_floating_point and not call.kwargs)
    if isinstance(x, Tensor):
        require(x.ndim == 0 and not x.requires_grad)
        return OfDegree(lambda degrees: function(x, number.formula(degrees)), float)
    numbers = number.formula(call.segments.degrees(torch.float64, x.ndim))
    wide = Value(numbers.to(torch.promote_types(x.dtype, torch.float32)), None)
    call.args, call.values, call.sizes = (x, wide), [x, wide], []
    result = RULES[function](call, x, wide)
    return result if result.dtype is x.dtype else Value(result.tensor.to(x.dtype), x.axis)


@rule("to type type_as cuda")
def _cast(call: Call, input: Any, *args: Any, **options: Any) -> Any:
    """Casts a value or a shared tensor. Another operand gives only its type and device."""
    require(not call.sizes)
    tensors = mapped(lambda x: x.tensor if isinstance(x, Value) else x, (input, *args))
    result = call.function(*tensors, **options)
    if not isinstance(input, Value) or not isinstance(result, Tensor):
        return result
    require(result.device == call.segments.relation.device, "moves data to another device")
    return Value(result, input.axis)


def _without_training(call: Call, input: Any, **options: Any) -> Any:
    """Dropout that drops nothing. `calling` refuses any other, also of a shared tensor."""
    return input


RULES[functional.dropout] = _without_training


@rule("layer_norm rms_norm")
def _over_last_axes(call: Call, input: Value, normalized_shape: Any, *_: Any, **__: Any) -> Any:
    require(call.values == [input] and (input.axis or 0) < input.ndim - len(normalized_shape))
    return call.run(input.axis)


def _by_channel(call: Call, input: Value, *_: Any, **__: Any) -> Any:
    """A function with parameters for each place of the second axis."""
    require(call.values == [input] and (input.axis != 1 or all([x.numel() == 1 for x in call.shared])))
    return call.run(input.axis)


rule("prelu")(_by_channel)
RULES[functional.batch_norm] = _by_channel


@rule("glu cumsum")
def _along_features(call: Call, input: Value, dim: Any = -1, **_: Any) -> Any:
    require(position(dim, input.ndim) != input.axis)
    return call.run(input.axis)


def _add_forms_in_place() -> None:
    """Pairs `x.mul_` with `x.mul`, and `x *= y` with `x * y`."""
    for owner in (torch, Tensor, functional):
        for name in [name for name in dir(owner) if name.endswith("_")]:
            plain = getattr(owner, f"__{name[3:]}" if name.startswith("__i") else name[:-1], None)
            if callable(plain) and plain in RULES:
                IN_PLACE[getattr(owner, name)] = plain


_add_forms_in_place()
