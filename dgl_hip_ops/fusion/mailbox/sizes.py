"""What a reduce function is shown in place of the bucket's size and the degree, which differ from call to call.

torch takes both for its own symbolic integers, so they may be part of a shape. Any use as a Python number asks for
their `node`, which gives the call up.
"""

import numbers
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.fusion.mailbox.refusal import NeedsBucketsError, require

_AS_A_NUMBER = "uses the degree or the number of nodes as a Python number"
_OPERATORS = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "power": "pow"}  # by ufunc
_UFUNCS: dict[str, Callable[..., Tensor]] = {
    **{ufunc: getattr(operator, name) for ufunc, name in _OPERATORS.items()},
    **{name: getattr(torch, name) for name in ("log", "log1p", "log2", "log10", "sqrt", "exp")},
}


class Size(torch.SymInt):
    """A size that has no one value."""

    __class__ = int  # type: ignore[assignment]

    def __init__(self) -> None:
        pass

    @property
    def node(self) -> Any:
        raise NeedsBucketsError(_AS_A_NUMBER)


class OfDegree(Size):
    """The degree, or a number that was computed from it. Where it meets a tensor, it has a value for each node."""

    def __init__(self, formula: Callable[[Tensor], Tensor]) -> None:
        self.formula = formula  # of the degrees, as floats

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> "OfDegree":
        require(ufunc.__name__ in _UFUNCS and method == "__call__" and not options, _AS_A_NUMBER)
        return _computed(_UFUNCS[ufunc.__name__], operands)


def _computed(function: Callable[..., Tensor], operands: tuple[Any, ...]) -> OfDegree:
    require(all([isinstance(x, OfDegree | numbers.Real) for x in operands]), _AS_A_NUMBER)
    return OfDegree(
        lambda degrees: function(*[x.formula(degrees) if type(x) is OfDegree else float(x) for x in operands])
    )


def _arithmetic(function: Callable[..., Tensor], order: int) -> Callable[[OfDegree, Any], Any]:
    return lambda self, other: (
        NotImplemented if isinstance(other, Tensor) else _computed(function, (self, other)[::order])
    )


for _name in _OPERATORS.values():
    setattr(OfDegree, f"__{_name}__", _arithmetic(getattr(operator, _name), 1))
    setattr(OfDegree, f"__r{_name}__", _arithmetic(getattr(operator, _name), -1))

NODES, DEGREE = Size(), OfDegree(lambda degrees: degrees)
