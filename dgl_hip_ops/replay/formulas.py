"""Computations on a batch's tensors alone, such as `edge_index[0] != edge_index[1]`. They can run ahead of a replay."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from dgl_hip_ops.replay.libraries import Count

_MAX_COUNT = 1 << 31  # a larger number is no size


class Formula(NamedTuple):
    """A call of an operator of torch. Its operands are formulas, the leaves below, constants, or tuples of those."""

    operator: Any
    operands: tuple[Any, ...]


@dataclasses.dataclass(frozen=True)
class Argument:
    """The batch's tensor of that index."""

    index: int


@dataclasses.dataclass(frozen=True)
class Held:
    """A tensor that the model holds. It is kept alive, so that nothing else can take its place."""

    place: tuple[Any, ...]
    tensor: Tensor = dataclasses.field(compare=False)


def as_answer(x: Tensor) -> Tensor | Count | None:
    """Waits for the positions at which a mask is set, or for a number. None if that can be no size.

    A number is answered by the next, since the largest id is one less than a size.
    """
    if x.ndim:
        return x.nonzero().view(-1)
    return Count(number + 1) if -1 <= (number := int(x)) < _MAX_COUNT else None


def _value(of: Any, tensors: Sequence[Tensor]) -> Any:
    kind = type(of)
    if kind is Formula:
        return of.operator(*_value(of.operands, tensors))
    if kind is tuple:
        return [_value(item, tensors) for item in of]
    return tensors[of.index] if kind is Argument else of.tensor if kind is Held else of


def answers_to(questions: Sequence[Any], tensors: Sequence[Tensor]) -> list[Any] | None:
    """The answer to each question, for a batch of those tensors. None if one has none."""
    try:
        answers = [as_answer(_value(question, tensors)) for question in questions]
    except (RuntimeError, IndexError):  # such as the largest of no ids, which the model may not ask this batch for
        return None
    return None if any([x is None for x in answers]) else answers
