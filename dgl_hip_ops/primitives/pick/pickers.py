"""The pickers that come with the templates."""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from dgl_hip_ops.errors import BadValuesError
from dgl_hip_ops.primitives.common.checks import are_weights
from dgl_hip_ops.primitives.common.random import below, derive, uniform_positions, unit
from dgl_hip_ops.primitives.offsets import running_sum
from dgl_hip_ops.primitives.pick import Candidates, Picker, Ragged, ragged

_PICKS_AT_ONCE = 1 << 16  # the random bits of this many stay in a CPU's cache
_ENTRIES_AT_ONCE = 1 << 18  # and so do the weights of this many
_LIKELY_WINNERS = 3  # for each pick: so many entries of a row are expected to finish its race early


def cumulative_weights(weights: Tensor, groups: Tensor, num_groups: int) -> Tensor:
    """(n + 1,): the running sum of (n,) weights as integers, which is exact and the same on every device.

    Each group is scaled by its largest weight, and rounded up so that a positive weight stays positive.
    """
    weights, groups = weights.double(), groups.long()
    largest = weights.new_zeros(num_groups).scatter_reduce_(0, groups, weights, "amax")
    scaled = (weights / largest[groups]).mul_(2.0 ** (62 - len(weights).bit_length())).ceil_().clamp_(min=1)
    return running_sum(scaled.where(weights > 0, 0).long())


def _capped(available: Tensor, fanout: int, replace: bool) -> Tensor:
    if fanout < 0:
        return available
    return (available > 0) * fanout if replace else available.clamp(max=fanout)


def uniform(fanout: int, replace: bool) -> Picker:
    """A picker for which every subset is equally likely. It costs O(fanout) a group, and agrees with sample_rows.cu."""

    def pick(candidates: Candidates, counts: Tensor) -> Tensor:
        offsets, _, places = ragged(counts)
        if fanout <= 0:
            return places
        drawn = (candidates.degrees > (0 if replace else fanout)).nonzero().flatten()
        if not len(drawn):
            return places
        draws = torch.arange(fanout, device=counts.device)
        for groups in drawn.split(max(_PICKS_AT_ONCE // fanout, 1) if counts.is_cpu else len(drawn)):
            chosen = uniform_positions(candidates.keys[groups], candidates.degrees[groups], fanout, replace)
            places[offsets[groups] + draws[:, None]] = chosen
        return places

    return Picker(lambda candidates: _capped(candidates.degrees, fanout, replace), pick)


def _first_by(entries: Ragged, order: Tensor, counts: Tensor) -> Tensor:
    """The first places of each group among the entries in `order`, whose groups start at the entries' offsets."""
    wanted = ragged(counts)
    by_group = order[entries.groups[order].argsort(stable=True)]
    return entries.places[by_group[entries.offsets[wanted.groups] + wanted.places]]


def _in_parts(picker: Picker) -> Picker:
    """The picker, run on a few groups at a time on a CPU. One that reads every entry then needs little memory."""

    def parts(candidates: Candidates) -> Iterator[tuple[Candidates, slice]]:
        degrees = candidates.degrees
        if not degrees.is_cpu or int(degrees.sum()) <= _ENTRIES_AT_ONCE:
            yield candidates, slice(None)
            return
        sizes = (degrees.cumsum(0) // _ENTRIES_AT_ONCE).unique_consecutive(return_counts=True)[1]
        for groups in itertools.starmap(slice, itertools.pairwise(running_sum(sizes).tolist())):
            yield candidates.subset(groups), groups

    return Picker(
        lambda candidates: torch.cat([picker.count(part) for part, _ in parts(candidates)]),
        lambda candidates, counts: torch.cat([picker.pick(part, counts[groups]) for part, groups in parts(candidates)]),
    )


def _winners(candidates: Candidates, times: Tensor, rates: Tensor, counts: Tensor) -> Tensor:
    """The places of each group's first finishers, by the logarithms of their times. It sorts only the early ones."""
    entries = candidates.entries
    totals = rates.new_zeros(len(counts)).index_add_(0, entries.groups, rates)
    is_early = times <= (_LIKELY_WINNERS * counts / totals).log().index_select(0, entries.groups)
    has_too_few = running_sum(is_early)[entries.offsets].diff() < counts
    is_early |= has_too_few.index_select(0, entries.groups)
    early = is_early.nonzero().flatten()
    starts = torch.searchsorted(early, entries.offsets)
    return _first_by(entries._replace(offsets=starts), early[times[early].argsort(stable=True)], counts)


def weighted(weights: Tensor, fanout: int, replace: bool) -> Picker:
    """A picker that draws one entry after another by (nnz,) weights. An edge of weight zero is never picked."""

    def read(candidates: Candidates) -> tuple[Tensor, Tensor]:
        """Each entry's weight, and how many of each group's are positive."""
        values = weights.index_select(0, candidates.edge_ids).double()
        return values, running_sum(values > 0)[candidates.entries.offsets].diff()

    def count(candidates: Candidates) -> Tensor:
        values, positive = read(candidates)
        if not are_weights(values).all():
            raise BadValuesError
        return _capped(positive, fanout, replace)

    def pick(candidates: Candidates, counts: Tensor) -> Tensor:
        (values, positive), entries = read(candidates), candidates.entries
        if fanout < 0:
            return entries.places[values > 0]
        if replace:
            cumulative, wanted = cumulative_weights(values, entries.groups, len(counts)), ragged(counts)
            floors = cumulative[entries.offsets]
            bits = derive(candidates.keys[wanted.groups], wanted.places)
            aims = floors[wanted.groups] + below(bits, floors.diff()[wanted.groups])
            return entries.places[torch.searchsorted(cumulative, aims, right=True) - 1]
        # An exponential race, timed in logarithms so that the scale of the weights cannot matter.
        draws = unit(derive(candidates.keys.index_select(0, entries.groups), entries.places))
        times = (-torch.log1p(-draws)).log() - values.log()
        times = times.where(
            (counts < positive).index_select(0, entries.groups), -torch.inf
        )  # taken whole, so kept in order
        return _winners(candidates, times.where(values > 0, torch.inf), values, counts)

    return _in_parts(Picker(count, pick))


def top(weights: Tensor, k: int, ascending: bool) -> Picker:
    """A picker of the best k by (nnz,) weights, best first. Ties go to the earlier entry, and NaN ranks last."""

    def pick(candidates: Candidates, counts: Tensor) -> Tensor:
        values = weights[candidates.edge_ids]
        order = values.argsort(stable=True, descending=not ascending)
        if values.is_floating_point():
            order = order[values[order].isnan().byte().argsort(stable=True)]
        return _first_by(candidates.entries, order, counts)

    return Picker(lambda candidates: _capped(candidates.degrees, k, False), pick)


def per_type(pickers: Sequence[Picker]) -> Picker:
    """A picker that uses pickers[t] for type t. Types that share a picker are picked together."""
    distinct = {picker: number for number, picker in enumerate(dict.fromkeys(pickers))}

    def parts(candidates: Candidates) -> Iterator[tuple[Picker, Tensor, Candidates]]:
        assert candidates.types is not None
        numbers = torch.tensor([distinct[picker] for picker in pickers]).to(candidates.types.device)[candidates.types]
        for picker, number in distinct.items():
            groups = (numbers == number).nonzero().flatten()
            yield picker, groups, candidates.subset(groups)

    def count(candidates: Candidates) -> Tensor:
        counts = torch.zeros_like(candidates.degrees)
        for picker, groups, part in parts(candidates):
            counts[groups] = picker.count(part)
        return counts

    def pick(candidates: Candidates, counts: Tensor) -> Tensor:
        offsets = running_sum(counts)
        places = counts.new_empty(int(offsets[-1]))
        for picker, groups, part in parts(candidates):
            wanted = ragged(counts[groups])
            places[offsets[groups][wanted.groups] + wanted.places] = picker.pick(part, counts[groups])
        return places

    return Picker(count, pick)
