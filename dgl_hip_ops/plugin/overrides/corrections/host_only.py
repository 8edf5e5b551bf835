"""Functions whose Python works only on the CPU. The whole call takes the round trip."""

from typing import Any

import dgl
import torch
from torch import Tensor

from dgl_hip_ops import round_trips
from dgl_hip_ops.plugin.arguments import device_graph
from dgl_hip_ops.plugin.registry import overrides


def _gpu_of(value: Any) -> torch.device | None:
    """The device of a graph or tensor, or of the first in a list, that is on a GPU."""
    if isinstance(value, list):
        return next(filter(None, map(_gpu_of, value)), None)
    is_on_gpu = not value.is_cpu if isinstance(value, Tensor) else device_graph(value) is not None
    return value.device if is_on_gpu else None


def _moved(value: Any, device: torch.device) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_moved(item, device) for item in value)
    if type(value) is dict:
        return {key: _moved(item, device) for key, item in value.items()}
    return value.to(device) if isinstance(value, Tensor | dgl.DGLGraph) else value


@overrides("dgl.convert:to_networkx", "dgl.heterograph:DGLGraph.shared_memory")
def on_host(stock: Any, first: Any, *args: Any) -> Any:
    """DGL's needs a CPU graph, and its result belongs on the host."""
    if _gpu_of(first) is None:
        return stock(first, *args)
    with round_trips.counted(stock.__name__), torch.device("cpu") as host:
        return stock(*_moved((first, *args), host))


@overrides(
    "dgl.partition:metis_partition_assignment",
    "dgl.partition:partition_graph_with_halo",
    "dgl.sampling.neighbor:sample_neighbors_fused",
)
def on_host_and_back(stock: Any, first: Any, *args: Any) -> Any:
    """DGL's refuses GPU input, or reads it with NumPy."""
    result, device = on_host(stock, first, *args), _gpu_of(first)
    return result if device is None else _moved(result, device)


@overrides("dgl.data.graph_serialize:save_graphs")
def save_graphs(stock: Any, filename: str, g_list: Any, labels: Any, formats: Any) -> Any:
    """DGL's would count as a round trip, though writing a file needs the graphs on the host in any build."""
    return stock(filename, g_list if _gpu_of(g_list) is None else _moved(g_list, torch.device("cpu")), labels, formats)
