"""Expressions of one edge. Their values have the same heads, and a depth: the features in each head."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

SHARED = 3  # a target beside SRC, DST and EDGE: one row that serves every edge, as a parameter does


class Table(NamedTuple):
    """An input of shape (rows of its target, heads, depth). It has all the heads, or one that serves them all.

    One of int32 is an argmax, and reads as whether it names the edge. One of int64 holds only a seed, and reads
    as uniform noise in [0, 1). One of bool holds the outcomes of a comparison.
    """

    slot: int
    target: int
    heads: int
    dtype: torch.dtype


@dataclasses.dataclass(frozen=True, eq=False)
class Term:
    """One step of an expression. The functions below make equal terms one object. Arguments of depth 1 broadcast."""

    op: str  # "table", "number", "literal", "sum", or a name in PRIMITIVES
    args: tuple["Term", ...]
    depth: int
    detail: Any  # the Table, the number's slot, or the literal

    def __add__(self, other: "Operand") -> "Term":
        return apply("add", self, other)

    def __sub__(self, other: "Operand") -> "Term":
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> "Term":
        return apply("sub", other, self)

    def __mul__(self, other: "Operand") -> "Term":
        return apply("mul", self, other)

    def __truediv__(self, other: "Term") -> "Term":
        return self * (1 / other) if other.op == "number" else apply("div", self, other)

    def __rtruediv__(self, other: float) -> "Term":
        return apply("div", other, self)

    def __neg__(self) -> "Term":
        return self * -1

    def __lt__(self, other: "Operand") -> "Term":
        return apply("less", self, other)

    def __gt__(self, other: "Operand") -> "Term":
        return apply("less", other, self)

    def __le__(self, other: "Operand") -> "Term":
        return apply("at_most", self, other)


Operand = Term | float

_term = functools.cache(Term)


def read(table: Table, depth: int) -> Term:
    """The table's row for the edge."""
    return _term("table", (), depth, table)


def number(slot: int) -> Term:
    """A number that is given at each launch, so that a new value compiles nothing."""
    return _term("number", (), 1, slot)


def literal(value: float) -> Term:
    """A finite number that is compiled in."""
    return _term("literal", (), 1, float(value))


def apply(op: str, *operands: Operand) -> Term:
    """The term that applies a primitive to the operands, feature by feature."""
    args = tuple(x if isinstance(x, Term) else literal(x) for x in operands)
    return _term(op, args, max(arg.depth for arg in args), None)


def where(condition: Term, chosen: Operand, otherwise: Operand) -> Term:
    """The term that is `chosen` where the condition holds and `otherwise` elsewhere, as torch.where."""
    return apply("where", condition, chosen, otherwise)


def at_depth(term: Term, depth: int) -> Term:
    """The term summed to depth 1, or repeated from it."""
    return term if term.depth == depth else _term("sum" if depth == 1 else "repeat", (term,), depth, None)


def replaced(root: Term, replacements: dict[Term, Term]) -> Term:
    """The term with some of its parts exchanged."""
    new = dict(replacements)
    for term in in_order([root]):
        new.setdefault(term, _term(term.op, tuple(new[arg] for arg in term.args), term.depth, term.detail))
    return new[root]


def in_order(roots: Iterable[Term]) -> list[Term]:
    """Every term that the roots need, each after its arguments."""
    found: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in found:
            for arg in term.args:
                visit(arg)
            found[term] = None

    for root in roots:
        visit(root)
    return list(found)
