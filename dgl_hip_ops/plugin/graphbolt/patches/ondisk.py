"""Reading a gb.OnDiskDataset."""

from typing import Any

import dgl.graphbolt as gb
import numpy as np
from dgl.graphbolt.impl import ondisk_dataset

from dgl_hip_ops.plugin.graphbolt.patches import replaces
from dgl_hip_ops.plugin.graphbolt.stored import load_graph


@replaces(ondisk_dataset, "read_edges")
def read_edges(stock: Any, *args: Any) -> tuple[Any, ...]:
    """The caller changes them in place, and pandas 3 hands out read-only arrays."""
    return tuple(np.require(ids, requirements="W") for ids in stock(*args))


@replaces(gb.OnDiskDataset, "_load_graph")
def load_topology(stock: Any, dataset: Any, topology: Any) -> Any:
    return None if topology is None else load_graph(topology.path)
