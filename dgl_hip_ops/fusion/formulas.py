"""torch's pointwise functions, as terms. Each takes the arguments of its namesakes, with terms for tensors and numbers.

They agree with torch at the kinks too, in value and in gradient. None means that a kernel cannot do this call.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dgl_hip_ops.operators.fused_messages.terms import Operand, Term, apply, where

Formula = Callable[..., Term | None]


class Call(NamedTuple):
    """A call of a torch function, with `...` in place of each operand."""

    function: Callable[..., Tensor]
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...] = ()

    @property
    def formula(self) -> Formula:
        return FORMULAS[self.function]

    def made(self, function: Callable[..., Any], operands: Iterable[Any]) -> Any:
        """The result of the torch function or of the formula, for these operands."""
        rest = iter(operands)
        args = [next(rest) if arg is ... else arg for arg in self.args]
        return function(*args, **{name: next(rest) if arg is ... else arg for name, arg in self.kwargs})


def add(a: Term, b: Term) -> Term:
    return a + b


def sub(a: Term, b: Term) -> Term:
    return a - b


def mul(a: Term, b: Term) -> Term:
    return a * b


def div(a: Term, b: Term) -> Term:
    return a / b


def power(x: Term, exponent: Any) -> Term | None:
    """The exponent is no term, but the number itself."""
    root = apply("sqrt", x)
    return {1: x, 2: x * x, 3: x * x * x, -1: 1 / x, -2: 1 / (x * x), 0.5: root, -0.5: 1 / root}.get(exponent)


def _clamp(x: Term, min: Operand | None = None, max: Operand | None = None) -> Term:
    x = x if min is None else where(x < min, min, x)
    return x if max is None else where(x > max, max, x)


def _hardtanh(x: Term, min_val: Operand = -1, max_val: Operand = 1) -> Term:
    return where(x <= min_val, min_val, where(apply("at_most", max_val, x), max_val, x))


def _elu(x: Term, alpha: Operand = 1) -> Term:
    return where(x > 0, x, apply("expm1", where(x > 0, 0, x)) * alpha)


def _softplus(x: Term, beta: Operand = 1, threshold: Operand = 20) -> Term:
    is_linear = x * beta > threshold
    return where(is_linear, x, apply("log1p", apply("exp", where(is_linear, 0, x * beta))) * apply("div", 1, beta))


def _gelu(x: Term, approximate: str = "none") -> Term:
    if approximate == "tanh":
        return x * 0.5 * (apply("tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * 0.5 * (apply("erf", x * math.sqrt(0.5)) + 1)


def _primitive(op: str) -> Formula:
    return lambda x: apply(op, x)


# A kernel computes in float32 or more, and rounds only what it stores.
CASTS: tuple[Formula, ...] = (lambda x: x, lambda x, dtype: x if isinstance(dtype, torch.dtype) else None)

_BY_NAMES: dict[str, Formula] = {
    "add __add__ __radd__": add,
    "sub subtract __sub__": sub,
    "mul multiply __mul__ __rmul__": mul,
    "div divide true_divide __div__ __truediv__": div,
    "pow __pow__": power,
    "__rsub__": lambda a, b: b - a,
    "__rdiv__ __rtruediv__": lambda a, b: b / a,
    "neg negative __neg__": lambda x: -x,
    "clone": lambda x: x,
    "float double half bfloat16": CASTS[0],
    "to": CASTS[1],
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "abs __abs__": lambda x: x * ((x > 0) - (x < 0)),
    "maximum": lambda a, b: where(a > b, a, where(a < b, b, a * 0.5 + b * 0.5)),
    "minimum": lambda a, b: where(a < b, a, where(a > b, b, a * 0.5 + b * 0.5)),
    "clamp clip": _clamp,
    "clamp_min": lambda x, min: _clamp(x, min),
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "relu": lambda x: where(x <= 0, 0, x),
    "leaky_relu": lambda x, negative_slope=0.01: x * where(x > 0, 1, negative_slope),
    "hardtanh": _hardtanh,
    "relu6": lambda x: _hardtanh(x, 0, 6),
    "elu": _elu,
    "softplus": _softplus,
    "gelu": _gelu,
    "silu": lambda x: x * apply("sigmoid", x),
    **{op: _primitive(op) for op in ("exp", "expm1", "log", "log1p", "sqrt", "tanh", "sigmoid", "erf")},
}

FORMULAS: dict[Any, Formula] = {
    getattr(owner, name): formula
    for names, formula in _BY_NAMES.items()
    for name in names.split()
    for owner in (torch, Tensor, functional)
    if callable(getattr(owner, name, None))
}
