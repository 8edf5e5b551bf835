"""Seeds our samplers along with libdgl's, and gives each worker random numbers of its own."""

from typing import Any

import dgl

from dgl_hip_ops.patching import CORRECTION, replaces
from dgl_hip_ops.primitives.common import keys


def _seed_this_thread(value: int) -> None:
    """Seeds libdgl without OpenMP's other threads, for which a forked child would wait forever."""
    threads = dgl.utils.get_num_threads()
    dgl.utils.set_num_threads(1)
    dgl.random._CAPI_SetSeed(value % 2**31)
    dgl.utils.set_num_threads(threads)


keys.in_each_child(_seed_this_thread)


@replaces(CORRECTION, "dgl.random:seed")
def seed(stock: Any, val: int) -> None:
    """Seeds our samplers along with libdgl's. DGL's CPU build seeds only the host's generator."""
    # libdgl numbers its threads as they first draw, and workers inherit this one's number. So it must not race.
    dgl.random.choice(1, 1)
    stock(val)
    keys.seed(val)
