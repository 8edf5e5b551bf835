"""Says where the real places of a padded axis are."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple


class Rows(NamedTuple):
    """A padded axis: real rows, and then spare ones. It has `offset` more real rows than the size at `position`."""

    position: int
    offset: int = 0


class Joined(NamedTuple):
    """Axes one after another, as `cat` leaves them."""

    parts: tuple["Axis", ...]


# An axis of a tensor, as the factors that a reshape has merged into it, the outermost first. A number is not padded.
Axis = tuple[int | Rows | Joined, ...]


def product(factors: Sequence[int | Rows | Joined]) -> Axis:
    """The axis of those factors, with neighbouring numbers multiplied out."""
    merged: list[Any] = []
    for is_number, run in itertools.groupby(factors, lambda factor: type(factor) is int):
        items: list[Any] = list(run)
        merged += [math.prod(items)] if is_number else items
    return tuple([factor for factor in merged if factor != 1])


def is_padded(axis: Axis) -> bool:
    """Whether the axis has spare places."""
    return any([type(factor) is not int for factor in axis])


def is_prefix(axis: Axis) -> bool:
    """Whether the axis has all its real places first, so that each has the same index as without padding."""
    return type(axis[0]) is Rows and not is_padded(axis[1:])


def length_of(axis: Axis) -> str:
    """The axis's length, as an expression."""

    def of_factor(factor: int | Rows | Joined) -> str:
        if isinstance(factor, Joined):
            return f"({' + '.join(map(length_of, factor.parts))})"
        if isinstance(factor, Rows):
            return f"(s[{factor.position}] + {factor.offset})" if factor.offset else f"s[{factor.position}]"
        return str(factor)

    return of_factor(axis[0]) if len(axis) == 1 else f"({' * '.join(map(of_factor, axis)) or 1})"


def parts_of(axis: Axis) -> tuple[Axis, ...]:
    """The axes that this one can be cut into."""
    first, rest = axis[0], axis[1:]
    if isinstance(first, Joined):
        return tuple([product((*part, *rest)) for part in first.parts])
    return (rest,) * first if isinstance(first, int) else (axis,)


def joined(parts: Sequence[Axis]) -> Axis:
    """The axis that those make, one after another. It undoes `parts_of`."""
    parts = [piece for part in parts if part != (0,) for piece in (parts_of(part) if is_padded(part) else [part])]
    *leading, last = parts
    if all([part == last for part in leading]):
        return product((len(parts), *last))
    if not any(map(is_padded, leading)):
        extra, only = (
            sum([factor for part in leading for factor in part or (1,) if isinstance(factor, int)]),
            last or (1,),
        )
        if len(only) == 1 and not isinstance(only[0], Joined):
            return (only[0] + extra if isinstance(only[0], int) else Rows(only[0].position, only[0].offset + extra),)
    return (Joined(tuple(parts)),)
