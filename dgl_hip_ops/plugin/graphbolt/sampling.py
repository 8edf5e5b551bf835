"""GraphBolt's ways to pick edges from a CSC. Seeds are (rows,), and every result is grouped by seed."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.labor import Noise
from dgl_hip_ops.layouts import Compressed, Picks
from dgl_hip_ops.ops import random
from dgl_hip_ops.ops.checks import as_fanout, check_ranges, check_weights
from dgl_hip_ops.ops.sample_rows import sample_rows

# From each edge's seed (as a position among the seeds), source and id, to whether it may be picked.
EdgeFilter = Callable[[Tensor, Tensor, Tensor], Tensor]

_seed_once = functools.cache(random.seed)


def seed_worker() -> None:
    """A forked worker inherits the samplers' state, so all workers would draw the same numbers, in every epoch."""
    if worker := get_worker_info():
        _seed_once(worker.seed)


def set_seed(value: int) -> None:
    """gb.seed. In a worker it takes the place of the seed that torch chose."""
    seed_worker()
    random.seed(value)


def next_key() -> int:
    """64 random bits."""
    seed_worker()
    return random.next_key()


def in_edges(matrix: Compressed, seeds: Tensor) -> Picks:
    """Every edge into the seeds."""
    return sample_rows("nodes", matrix, seeds, -1, False, 0)


def sample(
    matrix: Compressed,
    seeds: Tensor,
    fanouts: Sequence[int],
    replace: bool,
    types: Tensor | None,
    weights: Tensor | None,
    noise: Noise | None = None,
    allowed: EdgeFilter | None = None,
) -> Picks:
    """One fanout counts over all edge types together; several count by `types`. Both it and `weights` are (edges,).

    With `noise`, each seed takes the neighbours whose noise over weight is least (LABOR).
    """
    fanouts = [as_fanout("a fanout", fanout, replace, len(seeds)) for fanout in fanouts]
    if len(fanouts) == 1 and noise is None and allowed is None:
        return sample_rows("nodes", matrix, seeds, fanouts[0], replace, next_key(), weights)

    every = in_edges(matrix, seeds)
    owners = torch.repeat_interleave(every.offsets.diff(), output_size=len(every.cols))
    groups = owners  # a group is what one fanout counts in
    if len(fanouts) > 1:
        assert types is not None
        edge_types = types[every.edge_ids].long()
        check_ranges([("type_per_edge", edge_types, len(fanouts))])
        groups = edge_types * len(seeds) + owners
    usable = None if allowed is None else allowed(owners, every.cols, every.edge_ids)
    if weights is not None:
        all_weights, weights = weights, weights[every.edge_ids]
        try:
            check_weights("a weight", weights)
        except InputError:
            check_weights("a weight", all_weights)  # names the edge by its id
        usable = weights != 0 if usable is None else usable & (weights != 0)
    candidates = torch.arange(len(owners), device=seeds.device) if usable is None else usable.nonzero().flatten()

    if noise is not None:
        priorities = noise.of(every.cols) if weights is None else noise.of(every.cols) / weights
        candidates = candidates[priorities[candidates].argsort(stable=True)]
    groups, order = groups[candidates].sort(stable=True)
    candidates = candidates[order]
    starts = torch.searchsorted(groups, torch.arange(len(fanouts) * len(seeds) + 1, device=seeds.device))
    if noise is not None:
        limits = groups.new_tensor([len(groups) if fanout < 0 else fanout for fanout in fanouts])
        ranks = torch.arange(len(groups), device=seeds.device) - starts[groups]
        kept = candidates[ranks < limits[groups // max(len(seeds), 1)]]
    else:
        by_group = Compressed(starts, candidates, candidates, len(candidates))
        rows = torch.arange(len(starts) - 1, device=seeds.device).view(len(fanouts), len(seeds))
        picks = [
            sample_rows("nodes", by_group, of_type, fanout, replace, next_key(), weights)
            for of_type, fanout in zip(rows, fanouts, strict=True)
        ]
        kept = torch.cat([found.edge_ids for found in picks])
    kept = kept.sort().values
    return Picks(torch.searchsorted(kept, every.offsets), every.rows[kept], every.cols[kept], every.edge_ids[kept])
