"""A pass over the edges, which is what one kernel computes, and the passes that give its gradients."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import NamedTuple

import torch

from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC
from dgl_hip_ops.primitives.fused_messages.primitives import PRIMITIVES
from dgl_hip_ops.primitives.fused_messages.terms import Table, Term, apply, at_depth, in_order, read, replaced, where

_MAX_TESTS = 2  # at a byte each, more would be larger than the features that they stand for


class Output(NamedTuple):
    """A term, written to the edges or reduced into the pass's side, as (rows of the target, heads, depth)."""

    term: Term
    target: int
    dtype: torch.dtype


@dataclasses.dataclass(frozen=True, eq=False)
class Pass:
    """Goes through the edges row by row of one side. What it gives depends on `reduce`:

    "sum": a result for each output.
    "max": the maximum of its one output, skipping NaN, or -inf; and in int32 the edge that it came from, or -1.
    "amax": the maximum as torch.scatter_reduce takes it into zeros: NaN spreads, and no edges give 0. Then that
        again, and the share of its gradient that each tie gets.
    "softmax": its outputs are a value and a score. With `top` the row's highest score and a weight of
        exp(score - top), it gives the sum of value * weight, the sum of the weights (1 for no edges), and `top`.

    The results after those of the outputs are constants: they have no gradient, but the backward pass reads them.
    They are the rest of a maximum's or the last of a softmax's, and then for each edge the outcome of each of `tests`.
    """

    side: int
    heads: int
    outputs: tuple[Output, ...]
    acc_dtype: torch.dtype  # float32 or float64: what it computes in
    reduce: str = "sum"
    tests: tuple[Term, ...] = ()  # comparisons that the backward pass reads, and does not make again
    softmax: "Pass | None" = None  # that it belongs to. All passes of one give a sum over a head the same bits.

    @functools.cached_property
    def terms(self) -> list[Term]:
        return in_order(result.term for result in self.results)

    @functools.cached_property
    def reads(self) -> list[Term]:
        return [term for term in self.terms if term.op == "table"]

    @functools.cached_property
    def results(self) -> tuple[Output, ...]:
        """The term, target and type of each result: the outputs, and then the constants."""
        last = self.outputs[-1]
        argmax = last._replace(dtype=torch.int32)
        constant = {"sum": (), "max": (argmax,), "amax": (last, last), "softmax": (last,)}[self.reduce]
        return self.outputs + constant + tuple(Output(test, EDGE, torch.bool) for test in self.tests)


@functools.lru_cache(maxsize=1024)
def quotient_of(softmax: Pass) -> Pass:
    """The pass that divides a softmax's first result by its second, given one edge in each row."""
    sums, totals = (
        read(Table(slot, DST, softmax.heads, dtype), term.depth)
        for slot, (term, _, dtype) in enumerate(softmax.outputs)
    )
    output = Output(apply("normalized", sums, totals), DST, softmax.acc_dtype)
    return Pass(DST, softmax.heads, (output,), softmax.acc_dtype, softmax=softmax)


def _seeds(forward: Pass, given: list[Term], is_given: tuple[bool, ...]) -> list[tuple[Term, Term]]:
    """Terms whose sums are the pass's results, each with its gradient. `given` reads each gradient or constant."""
    terms = [output.term for output in forward.outputs]
    if forward.reduce == "max":
        given = [where(given[1], given[0], 0)]
    elif forward.reduce == "amax":
        given = [given[0] * ((terms[0] <= given[1]) * (given[1] <= terms[0]))]  # the caller has applied the share
    elif forward.reduce == "softmax":
        value, score = terms
        weight = apply("fast_exp", score - given[2])
        terms = [value * weight, weight]
    return [(term, gradient) for term, gradient, counts in zip(terms, given, is_given, strict=False) if counts]


def _table_gradients(seeds: list[tuple[Term, Term]]) -> dict[Term, Term]:
    """Reverse-mode differentiation: what one edge adds to the gradient of each table that it reads."""
    gradients: dict[Term, Term] = {}

    def accumulate(term: Term, part: Term | None) -> None:
        if part is not None:
            part = at_depth(part, term.depth)
            gradients[term] = gradients[term] + part if term in gradients else part

    for seed in seeds:
        accumulate(*seed)
    for term in reversed(in_order(term for term, _ in seeds)):
        if term.args and term in gradients:
            rule = PRIMITIVES["repeat" if term.op == "sum" else term.op].gradients
            for arg, part in zip(term.args, rule(gradients[term], term, *term.args), strict=True):
                accumulate(arg, part)
    return {term: gradient for term, gradient in gradients.items() if term.op == "table"}


@functools.lru_cache(maxsize=1024)
def backward_passes(
    forward: Pass, is_wanted: tuple[bool, ...], is_given: tuple[bool, ...]
) -> list[tuple[Pass, list[Table]]]:
    """The passes for the gradients, at most one a side, with the table that each result is a gradient of.

    `is_wanted` has an entry for each table, and `is_given` one for each result. The passes read the forward pass's
    tables, and after them each result's gradient or the constant. They compute the edges' values again, so they
    need no atomics. Where a table serves several rows or heads, its gradient is still to be summed over those.
    """
    given = [
        read(Table(len(is_wanted) + number, target, forward.heads, dtype), term.depth)
        for number, (term, target, dtype) in enumerate(forward.results)
    ]
    outcomes = dict(zip(forward.tests[::-1], given[::-1], strict=False))
    found = _table_gradients(_seeds(forward, given, is_given))
    wanted = [term for term in forward.reads if term in found and is_wanted[term.detail.slot]]
    sides = [side for side in (DST, SRC) if any(term.detail.target == side for term in wanted)] or [forward.side]
    outputs: dict[int, list[tuple[Output, Table]]] = {}
    for term in wanted:
        table = term.detail
        side = table.target if table.target in sides else sides[0]
        is_final = table.target in (side, EDGE) and table.heads == forward.heads
        dtype = table.dtype if is_final else torch.promote_types(table.dtype, torch.float32)
        output = Output(replaced(found[term], outcomes), EDGE if table.target == EDGE else side, dtype)
        outputs.setdefault(side, []).append((output, table))
    softmax = forward if forward.reduce == "softmax" else forward.softmax
    make = functools.partial(Pass, heads=forward.heads, acc_dtype=forward.acc_dtype, softmax=softmax)
    return [
        (make(side, outputs=tuple(output for output, _ in pairs)), [table for _, table in pairs])
        for side, pairs in outputs.items()
    ]


def _all_backward_passes(forward: Pass, is_wanted: tuple[bool, ...]) -> list[Pass]:
    return [work for work, _ in backward_passes(forward, is_wanted, (True,) * len(forward.outputs))]


def _edge_tables(terms: Iterable[Term]) -> set[Term]:
    return {
        term
        for term in terms
        if term.op == "table" and term.detail.target == EDGE and term.detail.dtype.is_floating_point
    }


@functools.lru_cache(maxsize=1024)
def for_training(forward: Pass, is_wanted: tuple[bool, ...]) -> tuple[Pass, frozenset[int]]:
    """The pass to run ahead of a backward pass, and the slots of the tables and constants that must be saved for that.

    Where gradients need edge features only to compare them, as a ReLU's do, it stores the outcomes. These are smaller,
    and the caller may then change the features, as torch would allow.
    """
    needed = {term for work in _all_backward_passes(forward, is_wanted) for term in work.terms}
    tests = [x for x in forward.terms if x in needed and x.op in ("less", "at_most") and _edge_tables(in_order([x]))]
    if 0 < len(tests) <= _MAX_TESTS:
        testing = dataclasses.replace(forward, tests=tuple(tests))
        still_read = {term for work in _all_backward_passes(testing, is_wanted) for term in work.reads}
        forward = forward if _edge_tables(in_order(tests)) & still_read else testing
    return forward, frozenset(
        term.detail.slot for work in _all_backward_passes(forward, is_wanted) for term in work.reads
    )
