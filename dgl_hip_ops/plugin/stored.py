"""The pickled form of a GPU graph. Pickles name the two `restore` functions, so they may not move."""

import copyreg
from typing import Any

import torch
from dgl.heterograph_index import HeteroGraphIndex
from torch import Tensor
from torch.utils.data import get_worker_info

from dgl_hip_ops.graph.formats.named import allowed_formats, checked_relation
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.plugin.bridge.index import DeviceIndex

VERSION = 1


def _own_storage(ids: Tensor) -> Tensor:
    """The ids, copied if they are a view. Pickling a view would write all that it is a view of."""
    return ids if ids.untyped_storage().nbytes() == ids.nbytes else ids.clone()


def state_of(graph: Graph) -> dict[str, Any]:
    """The graph's structure as nothing but dicts, lists, strings, integers and tensors."""
    relations = []
    for etype, (source, destination) in enumerate(graph.endpoints):
        name = graph.original_format(etype)
        arrays = [_own_storage(ids) for ids in graph.arrays(etype, name)]
        relations.append({"source": source, "destination": destination, "format": name, "arrays": arrays})
    return {
        "version": VERSION,
        "node_counts": list(graph.num_nodes),
        "formats": list(graph.allowed),
        "relations": relations,
    }


def restore(state: dict[str, Any]) -> Any:
    """The index of a graph from `state_of`. If torch.load mapped its tensors to the CPU, it is a stock index."""
    if state["version"] != VERSION:
        raise ValueError(
            f"this graph has format version {state['version']}, and this dgl_hip_ops reads {VERSION}: upgrade it"
        )
    counts, stored = state["node_counts"], state["relations"]
    endpoints = tuple((part["source"], part["destination"]) for part in stored)
    relations = [
        checked_relation(part["format"], part["arrays"], (counts[s], counts[d]), is_private=True)
        for part, (s, d) in zip(stored, endpoints, strict=True)
    ]
    index = DeviceIndex(Graph(endpoints, counts, relations, allowed_formats(state["formats"])))
    return index.on_host() if index.graph.device.type == "cpu" else index


def restore_pinned(state: Any) -> Any:
    """Unpickles DGL's own state of a CPU graph and pins it, except in a worker, without a GPU, or if mapped to one."""
    index = HeteroGraphIndex.__new__(HeteroGraphIndex)
    index.__setstate__(state)
    can_pin = not get_worker_info() and "_device" not in vars(index) and torch.cuda.is_available()
    return index.pin_memory_() if can_pin else index


copyreg.pickle(DeviceIndex, lambda index: (restore, (state_of(index.graph),)))
