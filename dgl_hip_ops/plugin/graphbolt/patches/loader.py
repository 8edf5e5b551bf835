"""gb.DataLoader: little Python between the stages, and overlap with training only where that gains something."""

import weakref
from collections.abc import Iterator
from typing import Any

import dgl.graphbolt as gb
import torch
from dgl.graphbolt.dataloader import MultiprocessingWrapper
from torch.utils.data.graph import traverse_dps

from dgl_datapipes import find_dps
from dgl_hip_ops.patching import CORRECTION, FAST_PATH, MISSING, adds, replaces
from dgl_hip_ops.plugin.graphbolt.patches.workers import release_workers
from dgl_hip_ops.primitives.common import keys
from dgl_hip_ops.torch_compat import stages_of


@replaces(MISSING, "dgl.graphbolt:FeatureFetcher.__init__")
def make_fetcher(stock: Any, fetcher: Any, *args: Any, overlap_fetch: bool = True, **options: Any) -> None:
    """Accepts `overlap_fetch`, which later releases have here and not in the loader."""
    stock(fetcher, *args, **options)
    fetcher.overlap_fetch = overlap_fetch


def _reads_over_the_bus(fetcher: Any) -> bool:
    return any(
        isinstance(feature, gb.GPUCachedFeature) or (isinstance(feature, gb.TorchBasedFeature) and feature.is_pinned())
        for feature in getattr(fetcher.feature_store, "_features", {}).values()
    )


@replaces(FAST_PATH, "dgl.graphbolt:DataLoader.__init__")
def make_loader(
    stock: Any,
    loader: Any,
    datapipe: Any,
    num_workers: int,
    persistent_workers: bool,
    overlap_feature_fetch: bool,
    overlap_graph_fetch: bool,
    max_uva_threads: int,
) -> None:
    """Makes a loader that overlaps fetching only where that gains. The sampler reads a pinned graph where it lies."""
    fetchers = find_dps(traverse_dps(datapipe), gb.FeatureFetcher)
    may_overlap = overlap_feature_fetch and not num_workers and torch.cuda.is_initialized()  # pinning opens the GPU
    gains = may_overlap and any(fetcher.overlap_fetch and _reads_over_the_bus(fetcher) for fetcher in fetchers)
    stock(loader, datapipe, num_workers, persistent_workers, gains, False, max_uva_threads)
    wrappers = find_dps(traverse_dps(loader.dataset), MultiprocessingWrapper)
    weakref.finalize(loader, release_workers, wrappers).atexit = False


@adds(CORRECTION, "dgl.graphbolt:DataLoader.__iter__")
def all_batches(loader: Any) -> Iterator[Any]:
    """Yields every batch, as in later releases. torch's iterator would leave each rank only some of them."""
    return (batch if type(batch) is gb.MiniBatch else loader.collate_fn(batch) for batch in stages_of(loader))


@adds(FAST_PATH, "dgl.graphbolt:MiniBatchTransformer.__iter__")
def transformed_batches(stage: Any) -> Iterator[Any]:
    """Yields each batch transformed. Stock adds torch's bookkeeping, which takes longer than most stages do.

    The stage draws random numbers of its own: it may run ahead in the loader's thread, where no seed would hold.
    """
    stage.reset()
    run = keys.branch().run
    for batch in stage.datapipe:
        yield run(stage.fn, batch)


@adds(CORRECTION, "dgl.graphbolt:Bufferer.reset")
def reset(bufferer: Any) -> None:
    """Empties the buffer when an epoch begins. Stock begins with the batch left from an epoch that was cut short."""
    bufferer.buffer.clear()
