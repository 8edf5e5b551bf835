"""The stages that make a batch and move it, less the work that would cost more than sampling on a GPU does."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import dgl
import dgl.graphbolt as gb
import numpy as np
import torch
from dgl.graphbolt.item_sampler import ItemShufflerAndBatcher
from torch import Tensor

from dgl_hip_ops.plugin.graphbolt.patches import replaces

_MODEL_INPUTS = ("labels", "sampled_subgraphs", "node_features", "edge_features")


@replaces(gb.ItemSampler, "__iter__")
def item_batches(stock: Any, sampler: Any) -> Iterator[Any]:
    """Stock builds two more stages for each epoch, of which one copies all the items."""
    if not sampler._use_indexing:
        yield from stock(sampler)
        return
    batching = (sampler._shuffle, sampler._batch_size, sampler._drop_last, sampler._buffer_size)
    sharing = (sampler._distributed, sampler._drop_uneven_inputs, sampler._world_size, sampler._rank)
    # One draw an epoch keeps the workers' copies of the sampler in step, however much each of them shuffles.
    rng = np.random.default_rng(sampler._rng.integers(2**31))
    for items in ItemShufflerAndBatcher(sampler._item_set, *batching, *sharing, rng):
        yield sampler._minibatcher(items, names=sampler._names)


@replaces(ItemShufflerAndBatcher, "_collate_batch")
def collate_batch(stock: Any, batcher: Any, items: Any, indices: Tensor, offsets: Tensor | None = None) -> Any:
    """Stock cannot batch a lone tensor that is on the GPU, and sorts items by type even if there is only one."""
    if isinstance(items, Tensor):
        return items.index_select(0, indices.to(items.device))
    if isinstance(items, dict) and len(items) == 1:
        return {name: batcher._collate_batch(of_type, indices) for name, of_type in items.items()}
    return stock(batcher, items, indices, offsets)


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, Tensor):
        # Uploading need not wait for the GPU, which may still be training on the last batch.
        return value.to(device, non_blocking=value.is_cpu)
    if type(value) is dict:
        return {key: _moved(part, device) for key, part in value.items()}
    return dgl.utils.recursive_apply(value, gb.base.apply_to, device)


@replaces(gb.MiniBatch, "to")
def move_batch(stock: Any, batch: Any, device: torch.device, non_blocking: bool = False) -> Any:
    """Moves the same fields as stock, which evaluates every property to list them, and so builds the blocks twice."""
    names: Iterable[str] = vars(batch)
    if batch.seed_nodes is not None and batch.compacted_node_pairs is None:
        names = (*_MODEL_INPUTS, "seed_nodes") if batch.labels is None else _MODEL_INPUTS
    elif batch.seed_nodes is None and batch.compacted_node_pairs is not None:
        names = (*_MODEL_INPUTS, "compacted_node_pairs", "compacted_negative_srcs", "compacted_negative_dsts")
    for name in names:
        if (value := getattr(batch, name)) is not None:
            setattr(batch, name, _moved(value, device))
    return batch


@replaces(gb.CopyTo, "__iter__")
def moved_batches(stock: Any, stage: Any) -> Iterator[Any]:
    """Without torch's bookkeeping around every batch."""
    if stage.extra_attrs is not None:
        yield from stock(stage)
        return
    for batch in stage.datapipe:
        yield dgl.utils.recursive_apply(batch, gb.base.apply_to, stage.device)


@replaces(gb.SubgraphSampler, "_preprocess")
def preprocess(stock: Any, batch: Any) -> Any:
    """Seeds that are nodes are sampled from as they are, as in later releases.

    That saves a wait, and keeps the model's output in line with the labels if a seed repeats.
    """
    seeds = batch.seeds
    has_only_seeds = seeds is not None and batch.seed_nodes is None and batch.node_pairs is None
    if not has_only_seeds or any(ids.dim() != 1 for ids in (seeds.values() if isinstance(seeds, dict) else [seeds])):
        return stock(batch)
    batch._seed_nodes, batch._seeds_timestamp = seeds, getattr(batch, "timestamp", None)
    vars(batch).pop("compacted_seeds", None)  # few programs read it, so it is left to `seed_positions`
    return batch


def seed_positions(batch: Any) -> Any:
    """The `compacted_seeds` of seeds that are nodes, which come first among a batch's nodes."""

    def positions(ids: Tensor) -> Tensor:
        return torch.arange(len(ids), dtype=ids.dtype, device=ids.device)

    return dgl.utils.recursive_apply(batch.seeds, positions)


gb.MiniBatch.compacted_seeds = functools.cached_property(seed_positions)
gb.MiniBatch.compacted_seeds.__set_name__(gb.MiniBatch, "compacted_seeds")


@replaces(gb.UniformNegativeSampler, "_sample_with_etype")
def sample_negatives(stock: Any, stage: Any, node_pairs: Any, etype: Any = None, use_seeds: bool = False) -> Any:
    """The labels of `seeds` are floats, as in later releases, since tutorials hand them straight to the loss."""
    found = stock(stage, node_pairs, etype, use_seeds)
    return (found[0], found[1].float(), found[2]) if use_seeds else found
