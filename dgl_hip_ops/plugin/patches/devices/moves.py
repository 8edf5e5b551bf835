"""Moving a graph to a GPU."""

from typing import Any

import torch
from dgl import backend
from dgl.ndarray import DGLContext
from torch import Tensor

from dgl_hip_ops.patching import CORRECTION, FAST_PATH, MISSING, replaces
from dgl_hip_ops.plugin.bridge import transfer
from dgl_hip_ops.plugin.bridge.arguments import device_graph
from dgl_hip_ops.plugin.bridge.arrays import CPU, GPU
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.plugin.bridge.results import frame_like
from dgl_hip_ops.primitives.segment_reduce import note_total
from dgl_hip_ops.runtime.streams import to_device


def _lazily_on(frame: Any, device: Any, options: dict[str, Any]) -> Any:
    """A copy of the frame whose columns move to `device` when they are read.

    A copy from pageable memory has read it by the time it returns, so it need not wait for the GPU.
    """
    columns = {}
    for name, column in frame._columns.items():
        is_pageable = isinstance(values := getattr(column, "storage", None), Tensor) and not values.is_pinned()
        columns[name] = column.to(device, **{"non_blocking": is_pageable, **options})
    return frame_like(frame, columns, frame._num_rows)


def _uploaded(sizes: dict[Any, Tensor] | None, device: torch.device) -> dict[Any, Tensor] | None:
    if sizes is None:
        return None
    moved = {}
    for key, counts in sizes.items():
        moved[key] = to_device(counts, device)
        note_total(moved[key], counts)
    return moved


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.to")
def move(stock: Any, g: Any, device: Any, **options: Any) -> Any:
    """Uploads a graph without a wait, and totals its batch sizes on the host. DGL waits for each copy."""
    if device is None:
        return g
    if device_graph(g) is not None or DGLContext.STR2MASK.get((target := torch.device(device)).type) != GPU:
        return stock(g, device, **options)
    moved, graph = g.__copy__(), transfer.upload(g._graph, target)
    moved._graph = DeviceIndex(graph)
    moved._node_frames = [_lazily_on(frame, device, options) for frame in g._node_frames]
    moved._edge_frames = [_lazily_on(frame, device, options) for frame in g._edge_frames]
    moved._batch_num_nodes = _uploaded(g._batch_num_nodes, graph.device)
    moved._batch_num_edges = _uploaded(g._batch_num_edges, graph.device)
    return moved


@replaces(MISSING, "dgl.heterograph_index:HeteroGraphIndex.copy_to")
def copy_to(stock: Any, index: Any, ctx: Any) -> Any:
    """Uploads a graph's structure. DGL's CPU build cannot copy a graph to a GPU."""
    if ctx.device_type == CPU:
        return stock(index, ctx)
    return DeviceIndex(transfer.upload(index, backend.to_backend_ctx(ctx)))


@replaces(CORRECTION, "dgl.utils.internal:Index.tousertensor")
def host_tensor(stock: Any, index: Any, ctx: Any) -> Tensor:
    """Gives an index as a tensor on the device that is asked for.

    DGL files a tensor as the CPU's even if torch made it on a default GPU, and then libdgl reads it.
    """
    tensor: Tensor = stock(index, ctx)
    return tensor.cpu() if ctx is None else tensor
