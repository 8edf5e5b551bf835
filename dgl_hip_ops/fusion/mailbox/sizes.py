"""What a reduce function is shown in place of the bucket's size and the degree, which differ from call to call.

torch takes both for its own symbolic integers, so they may be part of a shape. Any use as a Python number gives the
call up.
"""

import numbers
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from dgl_hip_ops.fusion.mailbox.refusal import NeedsBucketsError, require

_AS_A_NUMBER = "uses the degree or the number of nodes as a Python number"
_OPERATORS = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "power": "pow"}  # by ufunc
_UFUNCS: dict[str, Callable[..., Tensor]] = {
    **{ufunc: getattr(operator, name) for ufunc, name in _OPERATORS.items()},
    **{name: getattr(torch, name) for name in ("log", "log1p", "log2", "log10", "sqrt", "exp")},
}


def _refuse(*_: object, **__: object) -> NoReturn:
    raise NeedsBucketsError(_AS_A_NUMBER)


class Size(torch.SymInt):
    """A size that has no one value. `isinstance` takes it for the `kind` of number that a bucket would show."""

    node = property(_refuse)

    def __init__(self, kind: type = int) -> None:
        self.kind = kind

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind


# None of SymInt's methods may be left, and torch adds some of them only later.
for _name in {*dir(int), *dir(torch.SymInt)} - {*dir(object), *vars(Size)}:
    if callable(getattr(int, _name, None) or getattr(torch.SymInt, _name, None)):
        setattr(Size, _name, _refuse)
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "hash", "repr", "str", "format"):
    setattr(Size, f"__{_name}__", _refuse)


class OfDegree(Size):
    """The degree, or a number that was computed from it. Where it meets a tensor, it has a value for each node."""

    def __init__(self, formula: Callable[[Tensor], Tensor], kind: type) -> None:
        super().__init__(kind)
        self.formula = formula  # of the degrees, in float64

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> "OfDegree":
        require(ufunc.__name__ in _UFUNCS and method == "__call__" and not options, _AS_A_NUMBER)
        return _computed(_UFUNCS[ufunc.__name__], ufunc, operands)


def _computed(on_tensors: Callable[..., Tensor], on_numbers: Any, operands: tuple[Any, ...]) -> OfDegree:
    require(all([type(x) is OfDegree or issubclass(type(x), numbers.Real) for x in operands]), _AS_A_NUMBER)
    kind = type(on_numbers(*[x.kind(1) if type(x) is OfDegree else x for x in operands]))
    return OfDegree(
        lambda degrees: on_tensors(*[x.formula(degrees) if type(x) is OfDegree else float(x) for x in operands]), kind
    )


def _arithmetic(function: Callable[..., Any], order: int) -> Callable[[OfDegree, Any], Any]:
    return lambda self, other: (
        NotImplemented if isinstance(other, Tensor) else _computed(function, function, (self, other)[::order])
    )


for _name in _OPERATORS.values():
    setattr(OfDegree, f"__{_name}__", _arithmetic(getattr(operator, _name), 1))
    setattr(OfDegree, f"__r{_name}__", _arithmetic(getattr(operator, _name), -1))

NODES, DEGREE = Size(), OfDegree(lambda degrees: degrees, int)
