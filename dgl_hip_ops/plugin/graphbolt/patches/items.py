"""The item samplers. An epoch's order follows from a seed and the epoch's number, so all copies of a sampler agree."""

import multiprocessing
from collections.abc import Iterator
from typing import Any

import dgl.graphbolt as gb
import numpy as np
import torch
import torch.distributed as dist
from dgl.graphbolt.internal import calculate_range
from dgl.graphbolt.item_sampler import ItemShufflerAndBatcher
from torch import Tensor
from torch.utils.data import get_worker_info

from dgl_hip_ops.patching import CORRECTION, FAST_PATH, adds, replaces, sets
from dgl_hip_ops.primitives.common import keys


def _drawn_seed() -> int:
    """Draws a sampler's seed. It repeats after `gb.seed`, and as in later releases after seeding NumPy."""
    return keys.derive_key(*keys.take_calls_with(int(np.random.randint(2**63, dtype=np.int64)), 1))


@replaces(CORRECTION, "dgl.graphbolt:ItemSampler.__init__")
def make_sampler(stock: Any, sampler: Any, *args: Any, seed: int | None = None, **options: Any) -> None:
    """Makes an item sampler, with the `seed` argument of later releases. Stock's order follows no seed at all."""
    stock(sampler, *args, **options)
    is_drawn = seed is None and sampler._shuffle
    sampler._seed, sampler._epoch = _drawn_seed() if is_drawn else int(seed or 0), 0
    sampler._era = keys.era() if is_drawn else None


@replaces(CORRECTION, "dgl.graphbolt:DistributedItemSampler.__init__")
def make_distributed_sampler(stock: Any, sampler: Any, *args: Any, seed: int | None = None, **options: Any) -> None:
    """Gives all ranks the first one's seed, since they split one order between them."""
    stock(sampler, *args, **options)
    shared = torch.tensor(keys.signed(sampler._seed if seed is None else int(seed)), device="cpu")
    if sampler._shuffle and sampler._world_size > 1 and dist.is_initialized():
        dist.broadcast(shared, 0, dist.new_group(backend="gloo"))  # the default group may need a GPU
    sampler._seed, sampler._era = int(shared), None


def follow_seed(sampler: Any) -> None:
    """Draws a sampler's seed anew, if it drew its own and `gb.seed` was called since. Workers keep their parent's."""
    if sampler._era not in (None, keys.era()) and not get_worker_info():
        sampler._seed, sampler._epoch, sampler._era = _drawn_seed(), 0, keys.era()


@adds(CORRECTION, "dgl.graphbolt:ItemSampler.set_seed")
def set_seed(sampler: Any, seed: int) -> None:
    """Counts an epoch when torch's DataLoader begins one. Otherwise its new workers would repeat the last epoch."""
    if not multiprocessing.current_process().daemon:  # a worker is, and torch calls this before it says so
        follow_seed(sampler)
        sampler._epoch += 1


def _generator_of_epoch(sampler: Any) -> np.random.Generator:
    return np.random.default_rng(keys.derive_key(sampler._seed, sampler._epoch) % 2**64)


@replaces(FAST_PATH, "dgl.graphbolt:ItemSampler.__iter__")
def item_batches(stock: Any, sampler: Any) -> Iterator[Any]:
    """Yields an epoch's batches. Stock builds two more stages for each, of which one copies all the items."""
    follow_seed(sampler)
    sampler._epoch += 1
    if not sampler._use_indexing:
        yield from stock(sampler)
        return
    batching = (sampler._shuffle, sampler._batch_size, sampler._drop_last, sampler._buffer_size)
    sharing = (sampler._distributed, sampler._drop_uneven_inputs, sampler._world_size, sampler._rank)
    batcher = ItemShufflerAndBatcher(sampler._item_set, *batching, *sharing, _generator_of_epoch(sampler))
    for items in _shuffled_across_ranks(batcher) if sampler._distributed and sampler._shuffle else batcher:
        yield sampler._minibatcher(items, names=sampler._names)


def _shuffled_across_ranks(batcher: Any) -> Iterator[Any]:
    """This rank's and worker's share of an order of all items. Stock shuffles only within a fixed share."""
    total, size, worker = len(batcher._item_set), batcher._batch_size, get_worker_info()
    place = (batcher._num_replicas, batcher._rank, *((worker.num_workers, worker.id) if worker else (1, 0)))
    start, _, count = calculate_range(True, total, *place, size, batcher._drop_last, batcher._drop_uneven_inputs)
    share = torch.from_numpy(batcher._rng.permutation(total)[start : start + count].copy())
    items = batcher._item_set[0:total]
    offsets = batcher._calculate_offsets(items)
    for first in range(0, count, size):
        yield batcher._collate_batch(items, share[first : first + size], offsets)


@replaces(CORRECTION, "dgl.graphbolt:ItemSampler._organize_items")
def batch_stream(stock: Any, sampler: Any, items: Any) -> Any:
    """Batches items that cannot be indexed. Stock's workers each shuffle their own way, which loses some items."""
    batches = stock(sampler, items)
    if sampler._shuffle:
        batches.datapipe.set_seed(int(_generator_of_epoch(sampler).integers(2**63)))
    return batches


def collate_stream(items: Any, stock: Any = gb.ItemSampler._collate) -> Any:
    """Collates items with their types sorted. Stock has a set's order, which varies between runs, as the samples do."""
    batch = stock(items)
    return {name: batch[name] for name in sorted(batch)} if isinstance(batch, dict) else batch


# Not a replacement, since torch warns of a stage with a wrapped function.
sets(CORRECTION, "dgl.graphbolt:ItemSampler._collate", staticmethod(collate_stream), collate_stream.__doc__)


@replaces(CORRECTION, "dgl.graphbolt.item_sampler:ItemShufflerAndBatcher._collate_batch")
def collate_batch(stock: Any, batcher: Any, items: Any, indices: Tensor, offsets: Tensor | None = None) -> Any:
    """Gathers a batch. Stock fails on a lone tensor on the GPU, and sorts items by type even if there is only one."""
    if isinstance(items, Tensor):
        return items.index_select(0, indices.to(items.device))
    if isinstance(items, dict) and len(items) == 1:
        return {name: batcher._collate_batch(of_type, indices) for name, of_type in items.items()}
    return stock(batcher, items, indices, offsets)
