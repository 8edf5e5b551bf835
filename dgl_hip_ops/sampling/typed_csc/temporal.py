"""Picks one hop's edges among those earlier than their seeds, from a copy of a CSC whose rows ascend in time."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.features.rows import index_select
from dgl_hip_ops.graph.formats.watching import are_equal
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.coo_to_csr import expand_rows
from dgl_hip_ops.primitives.pick import Picks
from dgl_hip_ops.primitives.sample_rows import whole_rows
from dgl_hip_ops.primitives.time_windows import Timing, rows_until
from dgl_hip_ops.primitives.validate import check_ranges
from dgl_hip_ops.sampling.temporal import csc_by_time

_LARGEST = 2**63 - 1


class TimedCsc(NamedTuple):
    csc: Csr  # its edge ids are positions in the original
    times: Tensor  # int64, by entry
    were_floats: bool


def as_ordered_integers(times: Tensor) -> Tensor:
    """int64 values that compare as the times do in float64. NaN comes after all."""
    bits = (times.double() + 0.0).view(torch.int64)  # the sum makes -0 a 0
    return (bits ^ bits >> 63 & _LARGEST).masked_fill_(times.isnan(), _LARGEST)


def _later_of(parts: list[Tensor]) -> tuple[Tensor, bool]:
    """The later of one or two (n,) times, as int64 that compare as they do, and whether they were floats."""
    are_floats = any(part.is_floating_point() for part in parts)
    return functools.reduce(torch.maximum, map(as_ordered_integers if are_floats else Tensor.long, parts)), are_floats


def in_time_order(csc: Csr, node_times: Tensor | None, edge_times: Tensor | None) -> TimedCsc:
    """Sorts each row by the later of an edge's own time and its source's. One of the two must be given."""
    parts = [] if edge_times is None else [edge_times.to(csc.indices.device)]
    if node_times is not None:
        check_ranges([("indices", csc.indices, len(node_times))])
        parts.append(node_times.to(csc.indices.device).index_select(0, csc.indices))
    times, are_floats = _later_of(parts)
    ordered = csc_by_time(csc.indices, expand_rows(csc.indptr, csc.nnz), len(csc.indptr) - 1, times)
    return TimedCsc(ordered, times[ordered.edge_ids], are_floats)


def is_current(timed: TimedCsc, csc: Csr, seeds: Tensor, node_times: Tensor | None, edge_times: Tensor | None) -> bool:
    """Whether the copy has the edges into the (n,) seeds, and their times, as they are now. It misses no write."""
    rows, ends = whole_rows(timed.csc._replace(edge_ids=None), seeds, "nodes"), torch.cat([seeds, seeds + 1])
    assert timed.csc.edge_ids is not None
    originals = timed.csc.edge_ids[rows.edge_ids]
    read = ((edge_times, originals), (node_times, rows.cols))
    times, are_floats = _later_of([index_select(table, ids).to(ids.device) for table, ids in read if table is not None])
    kept = timed.csc.indptr[ends], rows.cols, timed.times[rows.edge_ids]
    return are_floats == timed.were_floats and are_equal(kept, (csc.indptr[ends], csc.indices[originals], times))


def _as_limits(seed_times: Tensor, timed: TimedCsc) -> Tensor:
    """The seeds' times as int64, such that the same entries are earlier. None is earlier than NaN."""
    if not timed.were_floats and not seed_times.is_floating_point():
        return seed_times.long().contiguous()
    seed_times = seed_times.double().nan_to_num(-torch.inf, torch.inf, -torch.inf).contiguous()
    if timed.were_floats:
        return as_ordered_integers(seed_times)
    return seed_times.ceil().clamp_(-(2.0**63), 2.0**63 - 1024).long()


def sample_earlier(timed: TimedCsc, seeds: Tensor, seed_times: Tensor, pick: Callable[[Csr, Tensor], Picks]) -> Picks:
    """What `pick` takes from the edges into (n,) seeds that are earlier than those, in the order of the original.

    The seeds must be in range.
    """
    limits = _as_limits(seed_times.to(seeds.device), timed)
    picks = pick(*rows_until(timed.csc, seeds, limits, Timing(timed.times, False, False, -1)))
    places = picks.rows.long() // 2
    order = (places * timed.csc.nnz + picks.edge_ids).argsort()
    return Picks(picks.offsets, seeds[places], picks.cols[order], picks.edge_ids[order])
