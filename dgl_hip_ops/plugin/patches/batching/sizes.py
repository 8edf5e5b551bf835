"""Learns the totals of a batch's sizes where that costs least, so that no readout waits."""

from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.patching import FAST_PATH, replaces
from dgl_hip_ops.plugin.bridge.arguments import device_graph
from dgl_hip_ops.primitives.segment_reduce import known_totals, note_total


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.set_batch_num_nodes", "dgl.heterograph:DGLGraph.set_batch_num_edges")
def set_sizes(stock: Any, g: Any, val: Any) -> None:
    """Sets a batch's sizes, and reads their total. DGL never does, which would leave that wait to the layers."""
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


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.batch_num_nodes", traceable=True)
def batch_num_nodes(stock: Any, g: Any, ntype: Any) -> Any:
    """Gives the node count of each graph in a batch. For a lone graph, DGL copies it from the host, which waits."""
    if g._batch_num_nodes is None and device_graph(g) is not None:
        g._batch_num_nodes = {name: _batch_of_one(g, g.num_nodes(name)) for name in g.ntypes}
    return stock(g, ntype)


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.batch_num_edges", traceable=True)
def batch_num_edges(stock: Any, g: Any, etype: Any) -> Any:
    """Gives the edge count of each graph in a batch. For a lone graph, DGL copies it from the host, which waits."""
    if g._batch_num_edges is None and device_graph(g) is not None:
        g._batch_num_edges = {name: _batch_of_one(g, g.num_edges(name)) for name in g.canonical_etypes}
    return stock(g, etype)
