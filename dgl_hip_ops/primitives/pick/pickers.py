"""The pickers that come with the templates."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from dgl_hip_ops.errors import BadValuesError
from dgl_hip_ops.primitives.common.checks import are_weights
from dgl_hip_ops.primitives.common.random import below, derive, uniform_positions, unit
from dgl_hip_ops.primitives.offsets import running_sum
from dgl_hip_ops.primitives.pick import Candidates, Picker, ragged

_PICKS_AT_ONCE = 1 << 16  # the random bits of this many stay in a CPU's cache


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


def _first_by(candidates: Candidates, order: Tensor, counts: Tensor) -> Tensor:
    """The first places of each group when all entries are put in `order`."""
    entries, wanted = candidates.entries, ragged(counts)
    by_group = order[entries.groups[order].argsort(stable=True)]
    return entries.places[by_group[entries.offsets[wanted.groups] + wanted.places]]


def weighted(weights: Tensor, fanout: int, replace: bool) -> Picker:
    """A picker that draws one entry after another by (nnz,) weights. An edge of weight zero is never picked."""

    def read(candidates: Candidates) -> tuple[Tensor, Tensor]:
        """Each entry's weight, and how many of each group's are positive."""
        values = weights[candidates.edge_ids].double()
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
        draws = unit(derive(candidates.keys[entries.groups], entries.places))
        times = (-torch.log1p(-draws)).log() - values.log()
        times = times.where((counts < positive)[entries.groups], 0)  # taken whole, so kept in order
        return _first_by(candidates, times.where(values > 0, torch.inf).argsort(stable=True), counts)

    return Picker(count, pick)


def top(weights: Tensor, k: int, ascending: bool) -> Picker:
    """A picker of the best k by (nnz,) weights, best first. Ties go to the earlier entry, and NaN ranks last."""

    def pick(candidates: Candidates, counts: Tensor) -> Tensor:
        values = weights[candidates.edge_ids]
        order = values.argsort(stable=True, descending=not ascending)
        if values.is_floating_point():
            order = order[values[order].isnan().byte().argsort(stable=True)]
        return _first_by(candidates, order, counts)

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
