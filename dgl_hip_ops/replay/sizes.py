"""The sizes that a model is shown on a padded batch.

Each is kept as a Python expression of `s`, the list of a batch's sizes. So it has a value in the buffers, where `s`
holds the capacities, and one for every real batch.
"""

import functools
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch


@functools.lru_cache(maxsize=4096)
def compiled(expression: str) -> Callable[[Sequence[int]], Any]:
    """The expression as a function of `s`. Expressions are made in this package alone, of numbers and operators."""
    return eval(f"lambda s: {expression}", {"__name__": __name__, "inf": float("inf"), "nan": float("nan")})


class Size:
    """Stands for a number that was computed from a batch's sizes, in a user's code.

    It is no int, so no use of it goes unseen. Arithmetic extends its expression. A comparison is answered for the real
    batch, and becomes a condition of the recording. torch takes it for one of its own symbolic numbers.
    """

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, expression: str, judge: "Judge") -> None:
        self.expression, self.judge = expression, judge

    def __repr__(self) -> str:
        return repr(self.judge.real(self.expression))

    def __format__(self, spec: str) -> str:
        return format(self.judge.real(self.expression), spec)

    def __bool__(self) -> bool:
        return bool(self.judge.decide(f"{self.expression} != 0"))

    def __index__(self) -> int:
        return operator.index(self.judge.plain(self.expression))

    def __int__(self) -> int:
        return int(self.judge.plain(self.expression))

    def __float__(self) -> float:
        return float(self.judge.plain(self.expression))

    def __neg__(self) -> "Size":
        return size(f"(-{self.expression})", self.judge)

    def __abs__(self) -> "Size":
        return size(f"abs({self.expression})", self.judge)


class _WholeSize(Size, torch.SymInt):  # type: ignore[misc]
    __class__ = int  # type: ignore[assignment]


class _FractionalSize(Size, torch.SymFloat):  # type: ignore[misc]
    __class__ = float  # type: ignore[assignment]


class Judge(Protocol):
    """Knows the real batch, and notes what a recording comes to depend on."""

    def real(self, expression: str) -> Any:
        """The expression's value for the real batch."""

    def decide(self, condition: str) -> bool:
        """Whether the condition holds, as the calling code is to see it."""

    def plain(self, expression: str) -> Any:
        """The expression as a Python number, as the calling code is to see it."""


def size(expression: str, judge: Judge) -> Size:
    """The stand-in for an expression."""
    return (_WholeSize if isinstance(judge.real(expression), int) else _FractionalSize)(expression, judge)


def _operation(symbol: str, is_reflected: bool = False) -> Callable[[Size, Any], Any]:
    def operate(self: Size, other: Any) -> Any:
        if not isinstance(other, Size | numbers.Real):
            return NotImplemented
        if not isinstance(other, Size):
            other = size(f"({int(other) if isinstance(other, numbers.Integral) else float(other)})", self.judge)
        left, right = (other, self) if is_reflected else (self, other)
        expression = f"({left.expression} {symbol} {right.expression})"
        return self.judge.decide(expression) if symbol in _COMPARISONS.values() else size(expression, self.judge)

    return operate


_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
for _name, _symbol in _COMPARISONS.items():
    setattr(Size, f"__{_name}__", _operation(_symbol))
for _name, _symbol in {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
}.items():
    setattr(Size, f"__{_name}__", _operation(_symbol))
    setattr(Size, f"__r{_name}__", _operation(_symbol, True))
