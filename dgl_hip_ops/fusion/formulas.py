"""torch's pointwise functions, as terms. Each takes the arguments of its namesakes, with terms for tensors and numbers.

They agree with torch in value and in gradient, also at kinks, NaN and infinity.
None means that a kernel cannot do this call.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dgl_hip_ops.primitives.fused_messages.terms import Operand, Term, apply, where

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
        """Makes this call on `function`, which is torch's or its formula, with the operands in place of each `...`."""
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
    """x to the power of a plain number, not a term. None unless that is one of a few common exponents."""
    root, inverse = apply("sqrt", x), 1 / x
    return {1: x, 2: x * x, 3: x * x * x, -1: inverse, -2: inverse * inverse, 0.5: root, -0.5: 1 / root}.get(exponent)


def _clamp_includes_bounds() -> bool:
    """Whether a value at a bound gets the whole gradient. In later torches it gets none, or half beside a tensor."""
    with torch.inference_mode(False), torch.enable_grad():
        one = torch.ones((), device="cpu", requires_grad=True)
        node: Any = one.clamp(1).grad_fn
    return bool(node(one))  # autograd's engine would start threads, after which no process can fork


_CLAMP_INCLUDES_BOUNDS = _clamp_includes_bounds()
_LOWER_BOUNDS, _UPPER_BOUNDS = ("clamp_min", "above", "maximum"), ("clamp_max", "below", "minimum")


def clamp(x: Term, min: Operand | None = None, max: Operand | None = None) -> Term:
    """x limited to the bounds that are given. Its gradients are torch's unless both bounds are tensors."""
    for bound, (inclusive, exclusive, shared) in ((min, _LOWER_BOUNDS), (max, _UPPER_BOUNDS)):
        if bound is not None:
            is_number = not isinstance(bound, Term) or bound.op == "number"
            x = apply(inclusive if _CLAMP_INCLUDES_BOUNDS else exclusive if is_number else shared, x, bound)
    return x


def _hardtanh(x: Term, min_val: Operand = -1, max_val: Operand = 1) -> Term:
    return where(x <= min_val, min_val, where(apply("at_most", max_val, x), max_val, x))


def _softplus(x: Term, beta: Operand = 1, threshold: Operand = 20) -> Term:
    is_linear = x * beta > threshold
    return where(is_linear, x, apply("log1p", apply("exp", where(is_linear, 0, x * beta))) * apply("div", 1, beta))


def _primitive(op: str) -> Formula:
    return lambda *operands: apply(op, *operands)


# The formulas of casts. Their rounding depends on the types, so the lowering adds it.
CASTS: tuple[Formula, ...] = (lambda x: x, lambda x, dtype: x if isinstance(dtype, torch.dtype) else None)

_PRIMITIVES = "exp expm1 log log1p sqrt tanh sigmoid erf silu maximum minimum"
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
    "abs __abs__": _primitive("abs"),
    "clamp clip": clamp,
    "clamp_min": lambda x, min: clamp(x, min),
    "clamp_max": lambda x, max: clamp(x, None, max),
    "relu": lambda x: where(x <= 0, 0, x),
    "leaky_relu": lambda x, negative_slope=0.01: x * where(x > 0, 1, negative_slope),
    "hardtanh": _hardtanh,
    "relu6": lambda x: _hardtanh(x, 0, 6),
    "elu": lambda x, alpha=1: apply("elu", x, alpha),
    "softplus": _softplus,
    "gelu": lambda x, approximate="none": apply("tanh_gelu" if approximate == "tanh" else "gelu", x),
    **{op: _primitive(op) for op in _PRIMITIVES.split()},
}

FORMULAS: dict[Any, Formula] = {
    getattr(owner, name): formula
    for names, formula in _BY_NAMES.items()
    for name in names.split()
    for owner in (torch, Tensor, functional)
    if callable(getattr(owner, name, None))
}
