"""What a term can apply to each feature. Gradients are terms again, so derivatives of any order are fused too.

Each gradient has the form of torch's own, so the two agree at kinks, NaN and infinity.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dgl_hip_ops.primitives.fused_messages.terms import Term, apply, where


class Primitive(NamedTuple):
    in_torch: Callable[..., Tensor]
    in_kernel: str
    # From the result's gradient g, the result y and the arguments: each argument's gradient, or None.
    gradients: Callable[..., tuple[Term | None, ...]]
    steps: int = 1  # a measure of its code
    is_exact: bool = True  # every kernel gives the same bits for it, however that is compiled


def _rounding(dtype: torch.dtype, in_kernel: str) -> Primitive:
    """The primitive that rounds to a narrower type. It rounds the gradient too, which torch holds in that type."""
    return Primitive(lambda x: x.to(dtype).to(x.dtype), in_kernel, lambda g, y, x: (apply(str(dtype), g),), 3)


def _of_the_greater(g: Term, a: Term, b: Term) -> tuple[Term, Term]:
    """The gradients of max(a, b). A tie shares it."""
    return where(a < b, 0, where(a <= b, g * 0.5, g)), where(b < a, 0, where(b <= a, g * 0.5, g))


def _silu_slope(x: Term) -> Term:
    gate = apply("sigmoid", x)
    return gate * (x * (1 - gate) + 1)


def _gelu_slope(x: Term) -> Term:
    density = apply("exp", x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    return (apply("erf", x * math.sqrt(0.5)) + 1) * 0.5 + x * density


def _tanh_gelu_slope(x: Term) -> Term:
    gate = apply("tanh", (x + x * x * x * _CUBIC) * _SCALE)
    return (gate + 1) * 0.5 + x * 0.5 * (1 - gate * gate) * ((x * x * (3 * _CUBIC) + 1) * _SCALE)


_SCALE, _CUBIC = math.sqrt(2 / math.pi), 0.044715  # of GELU's approximation
_AT_LEAST, _AT_MOST = "{0} != {0} || {0} >= {1} ? {0} : {1}", "{0} != {0} || {0} <= {1} ? {0} : {1}"  # NaN spreads
_call = functools.partial(Primitive, steps=6, is_exact=False)

PRIMITIVES = {
    "repeat": Primitive(lambda x: x, "{}", lambda g, y, x: (g,)),
    "add": Primitive(torch.add, "{} + {}", lambda g, y, a, b: (g, g)),
    "sub": Primitive(torch.sub, "{} - {}", lambda g, y, a, b: (g, -g)),
    "mul": Primitive(torch.mul, "product({}, {})", lambda g, y, a, b: (g * b, g * a)),
    "div": _call(torch.div, "{} / {}", lambda g, y, a, b: (g / b, -g * (y / b))),
    # Ends a softmax. Its passes multiply each value by the same rounded g / b, so equal values cancel.
    "normalized": _call(torch.div, "{} / {}", lambda g, y, a, b: (g / b, -(g / b) * y)),
    "less": Primitive(lambda a, b: (a < b).to(a.dtype), "{} < {}", lambda g, y, a, b: (None, None)),
    "at_most": Primitive(lambda a, b: (a <= b).to(a.dtype), "{} <= {}", lambda g, y, a, b: (None, None)),
    "where": Primitive(
        lambda test, a, b: torch.where(test != 0, a, b),
        "{} != 0 ? {} : {}",
        lambda g, y, test, a, b: (None, where(test, g, 0), where(test, 0, g)),
    ),
    "clamp_min": Primitive(torch.maximum, _AT_LEAST, lambda g, y, x, b: (where(b <= x, g, 0), where(x < b, g, 0))),
    "clamp_max": Primitive(torch.minimum, _AT_MOST, lambda g, y, x, b: (where(x <= b, g, 0), where(x > b, g, 0))),
    "above": Primitive(torch.maximum, _AT_LEAST, lambda g, y, x, b: (where(b < x, g, 0), where(x <= b, g, 0))),
    "below": Primitive(torch.minimum, _AT_MOST, lambda g, y, x, b: (where(x < b, g, 0), where(b <= x, g, 0))),
    "maximum": Primitive(torch.maximum, _AT_LEAST, lambda g, y, a, b: _of_the_greater(g, a, b)),
    "minimum": Primitive(torch.minimum, _AT_MOST, lambda g, y, a, b: _of_the_greater(g, b, a)),
    "abs": Primitive(torch.abs, "fabs({})", lambda g, y, x: (g * ((x > 0) - (x < 0)),)),
    "exp": _call(torch.exp, "exponential({})", lambda g, y, x: (g * y,)),
    "fast_exp": _call(torch.exp, "fast_exp({})", lambda g, y, x: (g * y,)),  # for an argument that is rounded anyway
    "expm1": _call(torch.expm1, "expm1({})", lambda g, y, x: (g * (y + 1),)),
    "log": _call(torch.log, "log({})", lambda g, y, x: (g / x,)),
    "log1p": _call(torch.log1p, "log1p({})", lambda g, y, x: (g / (x + 1),)),
    "sqrt": _call(torch.sqrt, "sqrt({})", lambda g, y, x: (g / (y * 2),)),
    "tanh": _call(torch.tanh, "tanh({})", lambda g, y, x: (g * (1 - y * y),)),
    "sigmoid": _call(torch.sigmoid, "sigmoid({})", lambda g, y, x: (g * (y * (1 - y)),)),
    "erf": _call(torch.erf, "erf({})", lambda g, y, x: (g * apply("exp", -x * x) * (2 / math.sqrt(math.pi)),)),
    "elu": _call(
        lambda x, alpha: torch.where(x <= 0, x.expm1() * alpha, x),
        "{0} <= 0 ? product(expm1({0}), {1}) : {0}",
        lambda g, y, x, alpha: (g * where(x <= 0, apply("exp", where(x <= 0, x, 0)) * alpha, 1), None),
    ),
    "silu": _call(functional.silu, "product({0}, sigmoid({0}))", lambda g, y, x: (g * _silu_slope(x),)),
    "gelu": _call(
        lambda x: x * 0.5 * ((x * math.sqrt(0.5)).erf() + 1),
        f"product({{0}} / 2, erf({{0}} * acc_t({math.sqrt(0.5)})) + 1)",
        lambda g, y, x: (g * _gelu_slope(x),),
    ),
    "tanh_gelu": _call(
        functools.partial(functional.gelu, approximate="tanh"),
        f"product({{0}} / 2, tanh(({{0}} + {{0}} * {{0}} * {{0}} * acc_t({_CUBIC})) * acc_t({_SCALE})) + 1)",
        lambda g, y, x: (g * _tanh_gelu_slope(x),),
    ),
    str(torch.float32): _rounding(torch.float32, "float({})"),
    str(torch.float16): _rounding(torch.float16, "widen(f16{{half_bits({})}})"),
    str(torch.bfloat16): _rounding(torch.bfloat16, "nearest_bfloat16({})"),
}
