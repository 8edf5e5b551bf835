"""Saving, sharing and unpickling a graph."""

from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.patching import CORRECTION, replaces
from dgl_hip_ops.plugin.bridge.arrays import context_of
from dgl_hip_ops.plugin.bridge.round_trip import gpu_of, moved, on_host

_INDEX = "dgl.heterograph_index"


@replaces(CORRECTION, "dgl.data.graph_serialize:save_graphs")
def save_graphs(stock: Any, filename: str, g_list: Any, labels: Any, formats: Any) -> Any:
    """Writes graphs from any device. Any build needs them on the host for this, so it counts as no round trip."""
    return stock(filename, g_list if gpu_of(g_list) is None else moved(g_list, torch.device("cpu")), labels, formats)


replaces(CORRECTION, "dgl.heterograph:DGLGraph.shared_memory")(on_host)


@replaces(CORRECTION, f"{_INDEX}:HeteroPickleStates.__setstate__")
def load_arrays(stock: Any, states: Any, state: Any) -> None:
    """Unpickles a graph's arrays, and notes their device.

    DGL's CUDA build puts the graph there, but libdgl gets host copies.
    """
    stock(states, state)
    vars(states)["_device"] = next((ids.device for ids in state[2] if isinstance(ids, Tensor) and not ids.is_cpu), None)


@replaces(CORRECTION, f"{_INDEX}:HeteroGraphIndex.__setstate__")
def load_index(stock: Any, index: Any, state: Any) -> None:
    """Unpickles an index, and passes the noted device on to its graph. libdgl's index cannot become a stand-in."""
    stock(index, state)
    if not isinstance(state, tuple) and (device := vars(state).get("_device")):
        vars(index)["_device"] = device


@replaces(CORRECTION, "dgl.heterograph:DGLGraph.__setstate__")
def load_graph(stock: Any, g: Any, state: Any) -> None:
    """Unpickles a graph onto the noted device.

    In DGL's CUDA build, `map_location` moves a graph's structure along with its features.
    """
    stock(g, state)
    if device := vars(g._graph).get("_device"):
        g._graph = g._graph.copy_to(context_of(device))
