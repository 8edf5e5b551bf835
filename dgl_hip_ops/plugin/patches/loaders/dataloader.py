"""Spares a DataLoader on a GPU graph or a pinned one the steps that only workers and transfers need.

They would cost more than sampling does.
"""

import time
from collections.abc import Iterator
from typing import Any

import dgl
import numpy as np
import torch
from dgl.dataloading import dataloader
from dgl.frame import LazyFeature
from torch import Tensor

from dgl_hip_ops.patching import CORRECTION, FAST_PATH, edits, replaces
from dgl_hip_ops.plugin.bridge.arguments import device_graph
from dgl_hip_ops.plugin.patches.loaders.lookahead import Lookahead
from dgl_hip_ops.runtime import tuning_of
from dgl_hip_ops.torch_compat import next_unlabelled

_LOADER = "dgl.dataloading.dataloader"


def _are_many_on_a_gpu(ids: Tensor) -> bool:
    return not ids.is_cpu and len(ids) >= tuning_of(ids.device).shuffle_on_device_from


@replaces(FAST_PATH, f"{_LOADER}:TensorizedDataset.shuffle", f"{_LOADER}:DDPTensorizedDataset.shuffle")
def shuffle(stock: Any, dataset: Any) -> None:
    """Shuffles many ids on their GPU, with a seed from NumPy. DGL shuffles on the host, at 26 ns an id."""
    if not _are_many_on_a_gpu(ids := dataset._id_tensor):
        return stock(dataset)
    distinct = getattr(dataset, "local_num_indices", len(ids))  # under DDP, the last rank repeats some of its own
    generator = torch.Generator(ids.device).manual_seed(int(np.random.randint(2**63, dtype=np.int64)))
    order = torch.randperm(distinct, generator=generator, device=ids.device)
    dataset._indices = order if distinct == len(ids) else torch.cat([order, order[: len(ids) - distinct]])
    return None


@replaces(FAST_PATH, f"{_LOADER}:CollateWrapper.__call__")
def collate(stock: Any, collator: Any, items: Any) -> Any:
    """Samples a batch. DGL then takes the parent's features out of it, to pass it between processes."""
    if device_graph(collator.g) is None and not collator.use_uva:
        return stock(collator, items)
    if isinstance(items, Tensor):
        return collator.sample_func(collator.g, items.to(collator.device))
    return collator.sample_func(collator.g, dgl.utils.recursive_apply(items, lambda ids: ids.to(collator.device)))


@replaces(FAST_PATH, "dgl.dataloading.base:BlockSampler.assign_lazy_features")
def assign_lazy_features(stock: Any, sampler: Any, result: Any) -> Any:
    """Marks the features to prefetch, if there are any. DGL visits every frame of every block anyway."""
    if sampler.prefetch_node_feats or sampler.prefetch_labels or sampler.prefetch_edge_feats:
        return stock(sampler, result)
    return tuple(result)


def _is_in_place(item: Any, device: torch.device, graphs: list[Any]) -> bool:
    """Whether a batch has nothing in it to move. Adds to `graphs` those of its graphs that have features to fetch."""
    if type(item) in (tuple, list, dict):
        return all(_is_in_place(part, device, graphs) for part in (item.values() if type(item) is dict else item))
    if isinstance(item, Tensor):
        return item.device == device
    if not isinstance(item, dgl.DGLGraph) or (graph := device_graph(item)) is None or graph.device != device:
        return False
    frames = item._node_frames + item._edge_frames
    if LazyFeature in [type(column) for frame in frames for column in frame._columns.values()]:
        graphs.append(item)
    return True


def _with_features(batch: Any, loader: Any) -> Any:
    """The batch on the loader's device, with the features that are to be prefetched."""
    graphs: list[Any] = []
    if _is_in_place(batch, loader.device, graphs):
        for g in graphs:
            dataloader._assign_for(g, dataloader._await_or_return(dataloader._prefetch_for_subgraph(g, loader)))
        return batch
    batch, features, _ = dataloader._prefetch(batch, loader, None)
    return dgl.utils.recursive_apply_pair(batch, features, dataloader._assign_for)


@replaces(FAST_PATH, f"{_LOADER}:_PrefetchingIter.__next__")
def next_batch(stock: Any, batches: Any) -> Any:
    """Gives the next batch, and under use_uva=True starts to read the features of the one after.

    DGL walks a batch three times to fetch and move features, even when all are in place.
    """
    loader = batches.dataloader
    if batches.use_thread or batches.stream is not None or not (loader.use_uva or device_graph(loader.graph)):
        return stock(batches)
    asked = time.perf_counter()
    # torch's `next` only adds a label for the profiler, which costs a tenth of a batch's time.
    batch = next_unlabelled(batches.dataloader_it)
    if "lookahead" not in vars(batches):
        batches.lookahead, batches.delivered = Lookahead(loader) if Lookahead.serves(loader) else None, asked
    if batches.lookahead is not None:
        batches.lookahead.begin_batch(batch, asked - batches.delivered)
    batch, batches.delivered = _with_features(batch, loader), time.perf_counter()
    return batch


def _batches_by_type(typed_ids: Tensor, keys: list[Any], size: int, drop_last: bool) -> Iterator[dict[Any, Tensor]]:
    """Each batch's ids by type, from an epoch's (ids, 2) pairs of an index into `keys` and an id."""
    batches = (len(typed_ids) + (0 if drop_last else size - 1)) // size
    types, ids = typed_ids[: batches * size].unbind(1)
    groups, order = (torch.arange(len(ids), device=ids.device) // size * len(keys) + types).sort(stable=True)
    groups, sizes = groups.unique_consecutive(return_counts=True)
    ids, start, current = ids[order], 0, 0
    batch: dict[Any, Tensor] = {}
    for group, count in zip(groups.tolist(), sizes.tolist(), strict=True):
        number, key = divmod(group, len(keys))
        if number != current:
            yield batch
            batch, current = {}, number
        batch[keys[key]] = ids[start : start + count].clone()
        start += count
    if batch:
        yield batch


@replaces(FAST_PATH, f"{_LOADER}:_TensorizedDatasetIter.__next__")
def next_ids(stock: Any, ids: Any) -> Any:
    """Splits the ids by type once an epoch. DGL sorts and waits for the GPU in every batch."""
    if ids.mapping_keys is None or ids.dataset.is_cpu:
        return stock(ids)
    if len(ids.mapping_keys) == 1:
        return {ids.mapping_keys[0]: ids._next_indices()[:, 1].clone()}
    if not hasattr(ids, "by_type"):
        ids.by_type = _batches_by_type(ids.dataset, ids.mapping_keys, ids.batch_size, ids.drop_last)
    return next(ids.by_type)


@replaces(CORRECTION, "dgl.dataloading.dataloader:create_tensorized_dataset")
def make_dataset(stock: Any, *options: Any) -> Any:
    """Shares the order of the ids with persistent workers. Under DDP, DGL leaves them with the first epoch's order."""
    dataset, has_persistent_workers = stock(*options), options[-1]
    if has_persistent_workers:
        dataset._indices.share_memory_()
    return dataset


@replaces(FAST_PATH, f"{_LOADER}:TensorizedDataset.__iter__")
def begin_epoch(stock: Any, dataset: Any) -> Any:
    """Keeps the order of many ids on their GPU. DGL uploads it in every epoch."""
    if _are_many_on_a_gpu(ids := dataset._id_tensor):
        dataset._indices = dataset._indices.to(ids.device)
    return stock(dataset)


edits(
    CORRECTION,
    f"{_LOADER}:_divide_by_worker",
    "Deals the batches out in turn, as torch collects them. DGL gives a worker a run, which mixes up the order.",
    {
        "dataset[start:end]": "dataset[torch.arange(num_samples, device=dataset.device) // batch_size"
        " % worker_info.num_workers == worker_info.id]"
    },
)
