"""A default device, and torch.load's `map_location`."""

from typing import Any

from torch import Tensor

from dgl_hip_ops.plugin.arrays import context_of
from dgl_hip_ops.plugin.registry import overrides

_INDEX = "dgl.heterograph_index"


@overrides("dgl.utils.internal:Index.tousertensor")
def host_tensor(stock: Any, index: Any, ctx: Any) -> Tensor:
    """DGL's files a tensor as the CPU's even if torch made it on a default GPU, and then libdgl reads it."""
    tensor: Tensor = stock(index, ctx)
    return tensor.cpu() if ctx is None else tensor


@overrides(f"{_INDEX}:HeteroPickleStates.__setstate__")
def load_arrays(stock: Any, states: Any, state: Any) -> None:
    """DGL's CUDA build unpickles a graph on the device of its arrays. libdgl gets host copies, so note the device."""
    stock(states, state)
    vars(states)["_device"] = next((ids.device for ids in state[2] if isinstance(ids, Tensor) and not ids.is_cpu), None)


@overrides(f"{_INDEX}:HeteroGraphIndex.__setstate__")
def load_index(stock: Any, index: Any, state: Any) -> None:
    """libdgl's index cannot become a stand-in, so it passes the device on to its graph."""
    stock(index, state)
    if not isinstance(state, tuple) and (device := vars(state).get("_device")):
        vars(index)["_device"] = device


@overrides("dgl.heterograph:DGLGraph.__setstate__")
def load_graph(stock: Any, g: Any, state: Any) -> None:
    """In DGL's CUDA build, `map_location` moves a graph's structure along with its features."""
    stock(g, state)
    if device := vars(g._graph).get("_device"):
        g._graph = g._graph.copy_to(context_of(device))
