"""The stages that make a batch and move it, less the work that would cost more than sampling on a GPU does."""

from typing import Any

import dgl
import dgl.graphbolt as gb
import torch
from dgl.graphbolt.item_sampler import ItemShufflerAndBatcher
from torch import Tensor

from dgl_hip_ops.plugin.graphbolt.patches import adds, replaces


@adds(ItemShufflerAndBatcher, "__deepcopy__")
def share_items(batcher: Any, memo: Any) -> Any:
    """Each epoch makes a new batcher and then copies it, with all the items, which it only reads."""
    return batcher


@replaces(ItemShufflerAndBatcher, "_collate_batch")
def collate_batch(stock: Any, batcher: Any, items: Any, indices: Tensor, offsets: Tensor | None = None) -> Any:
    """Stock cannot batch a lone tensor that is on the GPU, and sorts items by type even if there is only one."""
    if isinstance(items, Tensor):
        return items.index_select(0, indices.to(items.device))
    if isinstance(items, dict) and len(items) == 1:
        return {name: batcher._collate_batch(of_type, indices) for name, of_type in items.items()}
    return stock(batcher, items, indices, offsets)


@replaces(gb.MiniBatch, "to")
def move_batch(stock: Any, batch: Any, device: torch.device, non_blocking: bool = False) -> Any:
    """To list what to move in a batch of `seeds`, stock evaluates every property, and so builds the blocks twice."""
    if (batch.seed_nodes is None) != (batch.compacted_node_pairs is None):
        return stock(batch, device)  # it moves only the fields that these two kinds of task need
    for name, value in vars(batch).items():
        if isinstance(value, Tensor):
            setattr(batch, name, value.to(device))
        elif value is not None:
            setattr(batch, name, dgl.utils.recursive_apply(value, gb.base.apply_to, device))
    return batch


@replaces(gb.SubgraphSampler, "_seeds_preprocess")
def preprocess_seeds(stock: Any, batch: Any) -> tuple[Any, Any, Any]:
    """Returns the nodes to sample from, their timestamps, and the seeds as positions among those nodes.

    Seeds that are nodes are taken as they are, as in later releases. That saves a wait, and keeps the model's output
    in line with the labels if a seed repeats.
    """
    seeds = batch.seeds
    if any(ids.dim() != 1 for ids in (seeds.values() if isinstance(seeds, dict) else [seeds])):
        return stock(batch)

    def positions(ids: Tensor) -> Tensor:
        return torch.arange(ids.shape[0], dtype=ids.dtype, device=ids.device)

    compacted = {name: positions(ids) for name, ids in seeds.items()} if isinstance(seeds, dict) else positions(seeds)
    return seeds, getattr(batch, "timestamp", None), compacted


@replaces(gb.UniformNegativeSampler, "_sample_with_etype")
def sample_negatives(stock: Any, stage: Any, node_pairs: Any, etype: Any = None, use_seeds: bool = False) -> Any:
    """The labels of `seeds` are floats, as in later releases, since tutorials hand them straight to the loss."""
    found = stock(stage, node_pairs, etype, use_seeds)
    return (found[0], found[1].float(), found[2]) if use_seeds else found
