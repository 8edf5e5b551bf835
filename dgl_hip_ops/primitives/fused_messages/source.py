"""Lays a pass out over lanes, and writes the parameters that splice it into fused_messages.cu."""

import functools
import math
from typing import NamedTuple

import torch

from dgl_hip_ops.primitives.common.launching import C_TYPES, NARROWEST_WAVE, VECTOR_BYTES, ceil_div, ceil_log2
from dgl_hip_ops.primitives.common.sparse import EDGE
from dgl_hip_ops.primitives.fused_messages.passes import Pass
from dgl_hip_ops.primitives.fused_messages.primitives import PRIMITIVES
from dgl_hip_ops.primitives.fused_messages.terms import SHARED, Term
from dgl_hip_ops.runtime import Tuning

MAX_TABLES, MAX_NUMBERS, MAX_RESULTS = 24, 16, 12  # the arrays of FusedArgs
MAX_TERMS = 256
# The registers for values, of a lane's 256 on every GPU. The rest are for addresses and the compiler's temporaries.
MAX_REGISTERS = 144
# In units of `_length`. AMD's compiler leaves a longer loop rolled, with the edges in flight in scratch memory.
_MAX_UNROLLED = 768
_REDUCERS = {"sum": "Total", "max": "Maximum", "amax": "SharedMaximum"}  # of share_reducers.cuh


class HeadShares(NamedTuple):
    """How the features of a head are divided among lanes. See shares.cuh."""

    vector: int
    head_lanes: int
    words: int  # registers for one value
    in_flight: int = 1
    is_halved: bool = False  # it has half the lanes of the widest layout

    def registers(self, term: Term) -> int:
        """The registers that a lane's share of the term takes."""
        return self.words * (
            1 if term.depth == 1 else ceil_div(term.depth, self.head_lanes * self.vector) * self.vector
        )


def _widest_layout(work: Pass, wave: int) -> HeadShares:
    """The widest loads that suit every table, and a lane for each of a head's vectors, up to a wave."""
    work = work.softmax or work  # the layout fixes the order of a sum
    depths = [term.depth for term in work.terms if term.depth > 1] or [1]
    dtypes = {term.detail.dtype for term in work.reads if term.depth > 1} - {torch.bool}
    itemsize = min(dtype.itemsize for dtype in (work.acc_dtype, *dtypes))
    vector = math.gcd(VECTOR_BYTES // itemsize, *depths)
    return HeadShares(vector, min(1 << ceil_log2(max(depths) // vector), wave), work.acc_dtype.itemsize // 4)


def state_registers(work: Pass, layout: HeadShares) -> int:
    """The size of a lane's State, in 32-bit words."""
    reduced = [result for result in work.results if result.target != EDGE]
    return sum(layout.registers(result.term) for result in reduced[work.reduce == "amax" :])  # which stores one twice


def _fetched_registers(work: Pass, layout: HeadShares) -> int:
    """The registers that the loads of one edge in flight take."""
    return sum(layout.registers(term) for term in work.reads if term.detail.target not in (work.side, SHARED))


def _peak_registers(work: Pass, layout: HeadShares) -> int:
    """The most registers in use, with one edge in flight. Tables and states stay, and a term until its last use."""
    live = {result.term for result in work.results}.union(work.reads)
    peak = 0
    for term in reversed(work.terms):
        peak = max(peak, sum(map(layout.registers, live)))
        if term.args:
            live = live - {term} | set(term.args)
    return peak + state_registers(work, layout)


def _length(work: Pass, layout: HeadShares) -> int:
    """A measure of the code for one edge, in which a division or a call counts as several steps."""
    return sum(layout.registers(x) * (PRIMITIVES[x.op].steps if x.op in PRIMITIVES else 1) for x in work.terms)


@functools.lru_cache(maxsize=1024)
def fits(work: Pass) -> bool:
    """Whether one kernel can do the pass without spilling registers, on any GPU."""
    return (
        len(work.terms) <= MAX_TERMS
        and len(work.reads) <= MAX_TABLES
        and len(work.results) <= MAX_RESULTS
        and all(term.detail < MAX_NUMBERS for term in work.terms if term.op == "number")
        and _peak_registers(work, _widest_layout(work, NARROWEST_WAVE)) <= MAX_REGISTERS
    )


def shares_of(work: Pass, wave: int, tuning: Tuning) -> HeadShares:
    """Chooses how a head is shared among lanes, and how many edges are in flight, for a pass that fits.

    All lanes of a head repeat what is computed once a head, so it gets half as many if registers are to spare.
    """

    def with_edges_in_flight(layout: HeadShares) -> HeadShares:
        spare = tuning.fused_registers - _peak_registers(work, layout)
        count = 1 + max(spare, 0) // max(_fetched_registers(work, layout), 1)
        return layout._replace(
            in_flight=min(count, max(_MAX_UNROLLED // _length(work, layout), 1), tuning.fused_in_flight)
        )

    widest = _widest_layout(work, wave)
    if widest.head_lanes > 1 and any(term.args and term.depth == 1 for term in work.terms):
        halved = with_edges_in_flight(widest._replace(head_lanes=widest.head_lanes // 2, is_halved=True))
        if halved.in_flight == tuning.fused_in_flight:
            return halved
    return with_edges_in_flight(widest)


def _table_type(term: Term, side: int) -> str:
    _, target, heads, dtype = term.detail
    if dtype is torch.int64:
        return f"Noise<{heads}, {term.depth}>"
    place = {side: "AT_ROW", EDGE: "AT_EDGE", SHARED: "EVERYWHERE"}.get(target, "AT_NEIGHBOR")
    return f"Table<{'u32' if dtype is torch.int32 else C_TYPES[dtype]}, {place}, {heads}, {term.depth}>"


def _step(term: Term, names: dict[Term, str], work: Pass) -> str:
    if term.op == "table":
        return f"const auto {names[term]} = table{work.reads.index(term)}.read(i, edge);"
    if term.op == "sum":
        summed = term.args[0]
        factors = [names[arg] for arg in summed.args] if summed.op == "mul" else [names[summed], "Share<1>{{1}}"]
        return f"const auto {names[term]} = dot_over_head<HALVED>({', '.join(factors)});"
    if term.args:
        # A product that goes only into a sum over edges may be contracted with it, as in any dot product.
        is_only_reduced = (term.op, work.reduce) == ("mul", "sum") and not any(term in x.args for x in work.terms)
        code = "{} * {}" if is_only_reduced else PRIMITIVES[term.op].in_kernel
        value = code.format(*(f"{names[arg]}[k]" for arg in term.args))
    else:
        value = f"args.numbers[{term.detail}]" if term.op == "number" else repr(term.detail)
    return f"LET({names[term]}, {term.depth}, {value})"


def _outputs(work: Pass, names: dict[Term, str]) -> tuple[list[str], list[str]]:
    """The lines of REDUCERS and of WRITES."""
    reducers, writes = [], []
    for slot, (term, target, dtype) in enumerate(work.results):
        if target == EDGE:
            writes.append(f"store<{C_TYPES[dtype]}, {term.depth}>(args.results[{slot}], edge, head, {names[term]}.at);")
        elif work.reduce in _REDUCERS and slot < len(work.outputs):
            reducers.append(f"X({slot}, {_REDUCERS[work.reduce]}<{C_TYPES[dtype]}, {term.depth}>)")
            writes.append(f"state.reducer{slot}.take(entry, {names[term]});")
    if work.reduce == "softmax":
        value, score = (output.term for output in work.outputs)
        reducers.append(f"X(0, Attention<{value.depth}, {score.depth}>)")
        writes.append(f"state.reducer0.take(entry, {names[value]}, {names[score]});")
    return reducers, writes


def parameters(work: Pass, layout: HeadShares) -> dict[str, str | int]:
    """The kernel file's parameters for a pass, all but index_t. Its table slots are positions in `work.reads`."""
    names = {term: f"v{number}" for number, term in enumerate(work.terms)}
    reducers, writes = _outputs(work, names)
    code = {
        "TABLES(X)": [f"X({slot}, {_table_type(term, work.side)})" for slot, term in enumerate(work.reads)],
        "REDUCERS(X)": reducers,
        "STEPS": [_step(term, names, work) for term in work.terms],
        "WRITES": writes,
    }
    return {
        "scalar_t": C_TYPES[work.acc_dtype],
        "VEC": layout.vector,
        "HEADS": work.heads,
        "HEAD_LANES": layout.head_lanes,
        "HALVED": int(layout.is_halved),
        "IN_FLIGHT": layout.in_flight,
        **{name: "".join(f"\\\n  {line} " for line in lines) for name, lines in code.items()},
    }
