"""Picks one hop's edges from a typed CSC, as GraphBolt does. Seeds are (rows,), and results are grouped by seed."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dgl_hip_ops.primitives import sample_weighted
from dgl_hip_ops.primitives.common.checks import are_weights, as_fanout, check_weights
from dgl_hip_ops.primitives.common.keys import next_key
from dgl_hip_ops.primitives.common.noise import Noise
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.least_noise import least_in_groups, least_noise
from dgl_hip_ops.primitives.pick import Picks
from dgl_hip_ops.primitives.sample_rows import whole_rows
from dgl_hip_ops.primitives.validate import check_ranges


def sample(
    csc: Csr,
    seeds: Tensor,
    fanouts: Sequence[int],
    replace: bool,
    types: Tensor | None,
    weights: Tensor | None,
    noise: Noise | None = None,
) -> Picks:
    """Picks edges into each seed. One fanout counts over all edge types together; several count by `types`.

    `types` and `weights` are (edges,). With `noise`, each seed takes the neighbours whose noise over weight is least
    (LABOR).
    """
    fanouts = [as_fanout("a fanout", fanout, replace, len(seeds)) for fanout in fanouts]
    if len(fanouts) == 1 and noise is None:
        return sample_weighted.sample(csc, seeds, weights, fanouts[0], replace, next_key(), "nodes")
    if len(fanouts) == 1 and noise is not None and fanouts[0] > 0:
        return least_noise(csc, seeds, weights, fanouts[0], noise)

    every = whole_rows(csc, seeds, "nodes")
    owners = torch.repeat_interleave(every.offsets.diff(), output_size=len(every.cols))
    groups = owners  # what one fanout counts in: a seed's edges, or those of one type
    if len(fanouts) > 1:
        assert types is not None
        edge_types = types[every.edge_ids].long()
        check_ranges([("type_per_edge", edge_types, len(fanouts))])
        groups = edge_types * len(seeds) + owners
    if weights is not None:
        weights = _checked_weights(weights, every.edge_ids)

    if noise is None:
        kept = _draw(groups, len(seeds), fanouts, replace, weights)
    else:
        priorities = noise.of(every.cols) if weights is None else noise.of(every.cols) / weights
        wanted = groups.new_tensor([len(groups) if fanout < 0 else fanout for fanout in fanouts])
        kept = least_in_groups(groups, wanted.repeat_interleave(len(seeds)), priorities)
    return Picks(torch.searchsorted(kept, every.offsets), every.rows[kept], every.cols[kept], every.edge_ids[kept])


def _checked_weights(weights: Tensor, edge_ids: Tensor) -> Tensor:
    found = weights[edge_ids]
    if not are_weights(found).all():
        check_weights("a weight", weights)
    return found


def _draw(groups: Tensor, seeds: int, fanouts: Sequence[int], replace: bool, weights: Tensor | None) -> Tensor:
    """The positions, ascending, of a sample from each group. Group g has the fanout fanouts[g // seeds]."""
    groups, order = groups.sort(stable=True)
    steps = torch.arange(len(fanouts) * seeds + 1, device=groups.device)
    by_group = Csr(torch.searchsorted(groups, steps), order, order, len(order))
    picks = [
        sample_weighted.sample(by_group, rows, weights, fanout, replace, next_key(), "nodes").edge_ids
        for rows, fanout in zip(steps[:-1].view(len(fanouts), seeds), fanouts, strict=True)
    ]
    return torch.cat(picks).sort().values
