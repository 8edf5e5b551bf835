"""Seeds our samplers along with libdgl's, and gives each worker and epoch random numbers of its own."""

from typing import Any

import dgl

from dgl_hip_ops.operators.common import keys
from dgl_hip_ops.plugin.registry import overrides


def _seed_this_thread(value: int) -> None:
    """Seeds libdgl without OpenMP's other threads, for which a forked child would wait forever."""
    threads = dgl.utils.get_num_threads()
    dgl.utils.set_num_threads(1)
    dgl.random._CAPI_SetSeed(value % 2**31)
    dgl.utils.set_num_threads(threads)


keys.in_each_child(_seed_this_thread)


@overrides("dgl.random:seed")
def seed(stock: Any, val: int) -> None:
    """DGL's CPU build seeds only the host's generator."""
    # libdgl numbers its threads as they first draw, and workers inherit this one's number. So it must not race.
    dgl.random.choice(1, 1)
    stock(val)
    keys.seed(val)


@overrides("dgl.dataloading.dataloader:create_tensorized_dataset")
def make_dataset(stock: Any, *options: Any) -> Any:
    """Under DDP, DGL's leaves the order out of shared memory, so persistent workers keep the first epoch's."""
    dataset, has_persistent_workers = stock(*options), options[-1]
    if has_persistent_workers:
        dataset._indices.share_memory_()
    return dataset
