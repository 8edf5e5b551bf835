"""gb.DataLoader overlaps a stage with training only where that gains something."""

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


@adds(gb.DataLoader, "__iter__")
def all_batches(loader: Any) -> Iterator[Any]:
    """torch's iterator pickles every stage twice an epoch, to shard the items among ranks. One process can skip it."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.utils.data.DataLoader.__iter__(loader)
    return (batch if type(batch) is gb.MiniBatch else loader.collate_fn(batch) for batch in loader.dataset._datapipe)


@replaces(MultiprocessingWrapper, "__iter__")
def sampled_batches(stock: Any, wrapper: Any) -> Iterator[Any]:
    """Without workers, a second torch DataLoader would only add its costs to each batch and each epoch."""
    yield from stock(wrapper) if wrapper.dataloader.num_workers else wrapper.datapipe


@adds(gb.Bufferer)
def reset(bufferer: Any) -> None:
    """Stock begins an epoch with the batch that was waiting when the last one was cut short."""
    bufferer.buffer.clear()
