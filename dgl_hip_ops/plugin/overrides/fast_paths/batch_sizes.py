"""Uploads a graph, and learns the totals of a batch's sizes where that costs least, so that no readout waits."""

from typing import Any

import torch
from dgl.ndarray import DGLContext
from torch import Tensor

from dgl_hip_ops.operators.segment_reduce import known_totals, note_total
from dgl_hip_ops.plugin import transfer
from dgl_hip_ops.plugin.arguments import device_graph
from dgl_hip_ops.plugin.arrays import GPU
from dgl_hip_ops.plugin.index import DeviceIndex
from dgl_hip_ops.plugin.registry import overrides, traceable
from dgl_hip_ops.plugin.results import frame_like
from dgl_hip_ops.runtime.streams import to_device


def _lazily_on(frame: Any, device: Any, options: dict[str, Any]) -> Any:
    """A copy from pageable memory has read it by the time it returns, so it need not wait for the GPU."""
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


@overrides("dgl.heterograph:DGLGraph.to")
def move(stock: Any, g: Any, device: Any, **options: Any) -> Any:
    """DGL's waits for each copy, and forgets the sizes' values, which are free to read while they are on the host."""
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


@overrides("dgl.heterograph:DGLGraph.set_batch_num_nodes", "dgl.heterograph:DGLGraph.set_batch_num_edges")
def set_sizes(stock: Any, g: Any, val: Any) -> None:
    """DGL's never reads the sizes. Reading them here, once, keeps that wait out of the layers."""
    stock(g, val)
    if device_graph(g) is not None:
        for sizes in (*(g._batch_num_nodes or {}).values(), *(g._batch_num_edges or {}).values()):
            if known_totals.get(sizes) is None:
                note_total(sizes, sizes)


def _batch_of_one(g: Any, count: int) -> Tensor:
    graph = g._graph.graph
    sizes = torch.full((1,), count, dtype=graph.id_dtype, device=graph.device)
    if not torch.compiler.is_dynamo_compiling():
        known_totals.put(sizes, count)
    return sizes


@overrides("dgl.heterograph:DGLGraph.batch_num_nodes")
@traceable
def batch_num_nodes(stock: Any, g: Any, ntype: Any) -> Any:
    """For a graph that is no batch, DGL's copies the size from the host, which waits for the GPU."""
    if g._batch_num_nodes is None and device_graph(g) is not None:
        g._batch_num_nodes = {name: _batch_of_one(g, g.num_nodes(name)) for name in g.ntypes}
    return stock(g, ntype)


@overrides("dgl.heterograph:DGLGraph.batch_num_edges")
@traceable
def batch_num_edges(stock: Any, g: Any, etype: Any) -> Any:
    """For a graph that is no batch, DGL's copies the size from the host, which waits for the GPU."""
    if g._batch_num_edges is None and device_graph(g) is not None:
        g._batch_num_edges = {name: _batch_of_one(g, g.num_edges(name)) for name in g.canonical_etypes}
    return stock(g, etype)
