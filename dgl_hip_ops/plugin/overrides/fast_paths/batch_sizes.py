"""Learns the totals of a batch's sizes where that costs least, so that a readout need not wait to check them."""

from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.operators.segment_reduce import known_totals, note_total
from dgl_hip_ops.plugin.arguments import device_graph
from dgl_hip_ops.plugin.registry import overrides, traceable


@overrides("dgl.heterograph:DGLGraph.to")
def move(stock: Any, g: Any, device: Any, **options: Any) -> Any:
    """DGL's forgets the sizes' values, which are free to read while they are on the host."""
    moved = stock(g, device, **options)
    if moved is not g and device_graph(g) is None and device_graph(moved) is not None:
        for old, new in ((g._batch_num_nodes, moved._batch_num_nodes), (g._batch_num_edges, moved._batch_num_edges)):
            for key in old or ():
                note_total(new[key], old[key])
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
