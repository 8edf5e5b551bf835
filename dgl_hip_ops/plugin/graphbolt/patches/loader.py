"""gb.DataLoader: little Python between the stages, and overlap with training only where that gains something."""

import weakref
from collections.abc import Iterator
from typing import Any

import dgl.graphbolt as gb
import torch
from dgl.graphbolt.dataloader import MultiprocessingWrapper
from torch.utils.data.graph import traverse_dps

from dgl_datapipes import find_dps
from dgl_hip_ops.plugin.graphbolt.patches import adds, replaces


@replaces(gb.FeatureFetcher, "__init__")
def make_fetcher(stock: Any, fetcher: Any, *args: Any, overlap_fetch: bool = True, **options: Any) -> None:
    """Later releases take this switch here, and not in the loader."""
    stock(fetcher, *args, **options)
    fetcher.overlap_fetch = overlap_fetch


def _reads_over_the_bus(fetcher: Any) -> bool:
    return any(
        isinstance(feature, gb.GPUCachedFeature) or (isinstance(feature, gb.TorchBasedFeature) and feature.is_pinned())
        for feature in getattr(fetcher.feature_store, "_features", {}).values()
    )


def _release_workers(wrappers: list[Any]) -> None:
    """Stages refer to themselves. Left to the cycle collector, each worker would take a timeout of 5 s to stop."""
    for wrapper in wrappers:
        wrapper.dataloader._iterator = None


@replaces(gb.DataLoader, "__init__")
def make_loader(
    stock: Any,
    loader: Any,
    datapipe: Any,
    num_workers: int = 0,
    persistent_workers: bool = True,
    overlap_feature_fetch: bool = True,
    overlap_graph_fetch: bool = False,
    max_uva_threads: int = 6144,
) -> None:
    """A pinned graph is never fetched ahead: the sampler reads only the edges that it picks, where they lie."""
    fetchers = find_dps(traverse_dps(datapipe), gb.FeatureFetcher)
    gains = any(fetcher.overlap_fetch and _reads_over_the_bus(fetcher) for fetcher in fetchers)
    stock(loader, datapipe, num_workers, persistent_workers, overlap_feature_fetch and gains, False, max_uva_threads)
    wrappers = find_dps(traverse_dps(loader.dataset), MultiprocessingWrapper)
    weakref.finalize(loader, _release_workers, wrappers).atexit = False


@adds(gb.DataLoader, "__iter__")
def all_batches(loader: Any) -> Iterator[Any]:
    """torch's iterator pickles every stage twice an epoch, to shard the items among ranks. One process can skip it."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.utils.data.DataLoader.__iter__(loader)
    return (batch if type(batch) is gb.MiniBatch else loader.collate_fn(batch) for batch in loader.dataset._datapipe)


@adds(gb.MiniBatchTransformer, "__iter__")
def transformed_batches(stage: Any) -> Iterator[Any]:
    """Without torch's bookkeeping around every batch, which takes longer than most stages do."""
    stage.reset()
    for batch in stage.datapipe:
        yield stage.fn(batch)


@replaces(MultiprocessingWrapper, "__iter__")
def sampled_batches(stock: Any, wrapper: Any) -> Iterator[Any]:
    """Without workers, a second torch DataLoader would only add its costs to each batch and each epoch."""
    yield from stock(wrapper) if wrapper.dataloader.num_workers else wrapper.datapipe


@adds(gb.Bufferer)
def reset(bufferer: Any) -> None:
    """Stock begins an epoch with the batch that was waiting when the last one was cut short."""
    bufferer.buffer.clear()
