"""Computations on a batch's tensors alone, such as `edge_index[0] != edge_index[1]`. They can run ahead of a replay."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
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


def _leaves(of: Any) -> list[Argument | Held]:
    if isinstance(of, tuple):  # as a Formula is
        return [leaf for item in of for leaf in _leaves(item)]
    return [of] if isinstance(of, Argument | Held) else []


class Questionnaire:
    """The questions that each batch answers before its replay.

    One fixed graph gives the same answers each time. So they are kept while the ids that they follow from equal a
    copy, which is quicker to find out, and a recording can then read them where they lie.
    """

    def __init__(self, questions: Iterable[Any] = ()) -> None:
        self.questions = tuple(dict.fromkeys(questions))
        self._leaves = tuple(dict.fromkeys(_leaves(self.questions)))
        self._first: tuple[list[Tensor], dict[Any, Any]] | None = None  # copies of the leaves, and their answers
        self._may_repeat = True

    def answers(self, tensors: Sequence[Tensor]) -> dict[Any, Any] | None:
        """The answer to each question, for a batch of those tensors. None if one has none."""
        if self._first and all(map(torch.equal, _value(self._leaves, tensors), self._first[0])):
            return self._first[1]
        may_repeat, self._may_repeat, self._first = self._may_repeat, False, None
        try:
            found = {question: as_answer(_value(question, tensors)) for question in self.questions}
        except (RuntimeError, IndexError):  # such as the largest of no ids, which the model may not ask this batch for
            return None
        if any([x is None for x in found.values()]):
            return None
        if may_repeat and not any([x.is_floating_point() for x in _value(self._leaves, tensors)]):
            self._first = [x.clone() for x in _value(self._leaves, tensors)], found
        return found
