"""Graphs that stay in pinned host memory, where the kernels read them (use_uva=True)."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.features.pinned import on_device
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.plugin.bridge import transfer
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.runtime.pinning import pin


def id_arrays(index: Any) -> list[Tensor]:
    """Every array of a stock index, as tensors on libdgl's memory."""
    relations = transfer.host_arrays(index, index.number_of_etypes())
    return [ids for formats in relations for arrays in formats.values() for ids in arrays]


class PinnedGraph:
    """Holds a pinned stock index's pins, and the graph as each device sees it. It is kept on that index."""

    def __init__(self, index: Any) -> None:
        self.pins = list(map(pin, id_arrays(index)))
        self.views: dict[torch.device, Graph] = {}
        self.process = os.getpid()


def pins_of(index: Any) -> PinnedGraph | None:
    """The PinnedGraph of a stock index. None if it is not pinned, or in a forked child, which cannot use the GPU."""
    pinned: PinnedGraph | None = vars(index).get("_pinned")  # getattr would ask libdgl for a missing name
    return pinned if pinned is not None and pinned.process == os.getpid() else None


def pinned_view(index: Any, device: torch.device) -> Graph | None:
    """A stock index as `device` sees it, or None if it is not pinned."""
    if (pinned := pins_of(index)) is None:
        return None
    if device not in pinned.views:
        pinned.pins += map(pin, id_arrays(index))  # formats may have been added since
        pinned.views[device] = transfer.from_host(index, lambda ids: on_device(ids, device))
    return pinned.views[device]


def graph_for(g: Any, ids: object) -> Graph | None:
    """The GPU graph of a DGLGraph, or its pinned view if `ids` are on a GPU. None leaves the call to stock DGL."""
    index = getattr(g, "_graph", None)
    if type(index) is DeviceIndex:
        return index.graph
    if index is not None and pins_of(index) is not None:
        for part in ids.values() if isinstance(ids, Mapping) else [ids]:
            if isinstance(part, Tensor) and not part.is_cpu:
                return pinned_view(index, part.device)
    return None
