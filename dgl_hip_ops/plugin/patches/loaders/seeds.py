"""Makes `dgl.seed` repeat a loader that samples a CPU graph on a thread, or in workers that persist."""

import functools
import itertools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dgl

from dgl_hip_ops.patching import CORRECTION, replaces
from dgl_hip_ops.primitives.common import keys
from dgl_hip_ops.torch_compat import stop_workers

_END = object()


@functools.cache
def _sampling_thread(process: int) -> ThreadPoolExecutor:
    """libdgl mixes a thread's number into each seed, so one thread must serve all epochs."""
    return ThreadPoolExecutor(1)


def _seeded(batches: Iterator[Any], key: int) -> Iterator[Any]:
    """The batches, each with a seed of its own: how far the thread runs ahead, or what else it samples, is chance."""
    context = keys.branch(key)

    def sample(number: int) -> Any:
        dgl.random._CAPI_SetSeed(keys.derive_key(key, number) % 2**31)
        return context.run(next, batches, _END)

    sampled = (_sampling_thread(os.getpid()).submit(sample, number).result() for number in itertools.count())
    return itertools.takewhile(lambda batch: batch is not _END, sampled)


@replaces(CORRECTION, "dgl.dataloading.dataloader:_PrefetchingIter.__init__")
def start_epoch(stock: Any, epoch: Any, loader: Any, batches: Any, num_threads: int | None) -> None:
    """Has the thread that samples ahead follow `dgl.seed`. DGL starts a new, unseeded one in each epoch."""
    if loader.use_prefetch_thread and not loader.num_workers and keys.is_seeded():
        batches = _seeded(batches, keys.next_key())
    stock(epoch, loader, batches, num_threads)


@replaces(CORRECTION, "dgl.dataloading.dataloader:DataLoader.__iter__")
def restart_workers(stock: Any, loader: Any) -> Any:
    """Begins an epoch, with new workers after `dgl.seed`. In DGL, those that persist miss it."""
    if vars(loader).setdefault("_era", keys.era()) != keys.era():
        stop_workers(loader)
        loader._era = keys.era()
    return stock(loader)
