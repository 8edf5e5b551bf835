"""DGL's row-wise pick templates, vectorised: each function sees all rows of a call at once."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.errors import BadValuesError
from dgl_hip_ops.primitives.common.random import derive
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.offsets import running_sum


class Picks(NamedTuple):
    """Entries picked from n rows. Those of the i-th row asked for lie at offsets[i]:offsets[i + 1]."""

    offsets: Tensor  # (n + 1,), int64
    rows: Tensor
    cols: Tensor
    edge_ids: Tensor


def without_edges(picks: Picks, excluded: Tensor | None) -> Picks:
    """Drops the picks whose edge ids are among `excluded`."""
    if excluded is None or not excluded.shape[0]:
        return picks
    kept = torch.isin(picks.edge_ids, excluded, invert=True)
    at = kept.nonzero().flatten()
    return Picks(running_sum(kept)[picks.offsets], picks.rows[at], picks.cols[at], picks.edge_ids[at])


class Ragged(NamedTuple):
    """Groups laid end to end: where each starts, each item's group, and the item's place within it."""

    offsets: Tensor
    groups: Tensor
    places: Tensor


def ragged(counts: Tensor) -> Ragged:
    """Lays groups of (n,) sizes end to end. It waits for their total."""
    offsets = running_sum(counts)
    groups = torch.repeat_interleave(counts, output_size=int(offsets[-1]))
    places = torch.arange(len(groups), device=counts.device).sub_(offsets.index_select(0, groups))
    return Ragged(offsets, groups, places)


@dataclass(frozen=True)
class Candidates:
    """The groups of entries to pick from: rows, or the parts of rows that have one edge type.

    `degrees`, `keys` (64 random bits) and `types` (None unless picking by type) are int64 tensors
    with a value for each group.
    """

    degrees: Tensor
    keys: Tensor
    types: Tensor | None
    _begins: Tensor
    _edge_ids: Tensor | None

    @functools.cached_property
    def entries(self) -> Ragged:
        """Every entry of every group. It costs O(degree) a group, so it is made on demand."""
        return ragged(self.degrees)

    @functools.cached_property
    def edge_ids(self) -> Tensor:
        """The edge id of each of `entries`."""
        at = self.locate(self.entries.groups, self.entries.places)
        return at if self._edge_ids is None else self._edge_ids.index_select(0, at).long()

    def locate(self, groups: Tensor, places: Tensor) -> Tensor:
        """The entries at those places of those groups."""
        return self._begins.index_select(0, groups).add_(places)

    def subset(self, groups: Tensor | slice) -> "Candidates":
        """The candidates of those groups alone."""
        types = None if self.types is None else self.types[groups]
        return Candidates(self.degrees[groups], self.keys[groups], types, self._begins[groups], self._edge_ids)


@dataclass(frozen=True)
class Picker:
    """A way of sampling: how many entries to pick from each group, and which.

    `count(candidates)` returns an int64 count for each group. `pick(candidates, counts)` returns
    that many places for each, group after group, where a group's places are 0..degree-1.
    """

    count: Callable[[Candidates], Tensor]
    pick: Callable[[Candidates, Tensor], Tensor]


def _row_candidates(csr: Csr, rows: Tensor, key: int) -> Candidates:
    rows = rows.long()
    if bool(((rows < 0) | (rows >= len(csr.indptr) - 1)).any()):
        raise BadValuesError
    begins = csr.indptr.index_select(0, rows).long()
    degrees = csr.indptr.index_select(0, rows + 1) - begins
    keys = derive(key, torch.arange(len(rows), device=rows.device))
    return Candidates(degrees, keys, None, begins, csr.edge_ids)


def _run(picker: Picker, candidates: Candidates) -> tuple[Tensor, Tensor, Tensor]:
    """The count for each group, and the group and entry of each pick."""
    counts = picker.count(candidates)
    places = picker.pick(candidates, counts)
    groups = torch.repeat_interleave(counts, output_size=len(places))
    return counts, groups, candidates.locate(groups, places)


def _picks(csr: Csr, rows: Tensor, counts: Tensor, positions: Tensor, entries: Tensor) -> Picks:
    edge_ids = entries.to(rows.dtype) if csr.edge_ids is None else csr.edge_ids.index_select(0, entries)
    cols = csr.indices.index_select(0, entries).to(rows.dtype)
    return Picks(running_sum(counts), rows.index_select(0, positions), cols, edge_ids)


def row_wise_pick(csr: Csr, rows: Tensor, picker: Picker, key: int) -> Picks:
    """What the picker chooses from each of (n,) rows. A row out of range raises BadValuesError."""
    return _picks(csr, rows, *_run(picker, _row_candidates(csr, rows, key)))


def row_wise_per_etype_pick(
    csr: Csr, rows: Tensor, type_starts: Tensor, picker: Picker, key: int, sorted_by_type: bool
) -> Picks:
    """Picks from each edge type of each of (n,) rows on its own. An edge's type is the last that starts by its id."""
    whole = _row_candidates(csr, rows, key)
    type_count, positions = len(type_starts), whole.entries.groups
    entries, edge_ids = whole.locate(positions, whole.entries.places), whole.edge_ids
    parts = positions * type_count + torch.bucketize(edge_ids, type_starts, right=True) - 1
    if not (sorted_by_type and bool((parts[1:] >= parts[:-1]).all())):
        parts, order = parts.sort(stable=True)
        entries, edge_ids = entries[order], edge_ids[order]
    parts, degrees = parts.unique_consecutive(return_counts=True)
    positions, types = parts // type_count, parts % type_count
    candidates = Candidates(degrees, derive(whole.keys[positions], types), types, running_sum(degrees)[:-1], edge_ids)
    counts, groups, at = _run(picker, candidates)
    row_counts = torch.zeros_like(whole.degrees).index_add_(0, positions, counts)
    return _picks(csr, rows, row_counts, positions[groups], entries[at])
