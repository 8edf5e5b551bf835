"""The queries that layers make at every step, and line graphs."""

from numbers import Integral
from typing import Any

import dgl
from dgl.base import is_all

from dgl_hip_ops.graph import queries, transforms
from dgl_hip_ops.operators.common.sparse import DST, SRC
from dgl_hip_ops.plugin.arguments import device_graph
from dgl_hip_ops.plugin.arrays import lent
from dgl_hip_ops.plugin.index import DeviceIndex
from dgl_hip_ops.plugin.registry import overrides, traceable


@overrides("dgl.heterograph:DGLGraph.all_edges")
@traceable
def all_edges(stock: Any, g: Any, form: str, order: str | None, etype: Any) -> Any:
    """DGL's makes the edge ids, only for `g.edges()` to drop them."""
    if form == "uv" and order == "eid" and (graph := device_graph(g)) is not None:
        return tuple(lent(graph, g.get_etype_id(etype), "coo"))
    return stock(g, form, order, etype)


def _degrees(stock: Any, side: int, g: Any, nodes: Any, etype: Any) -> Any:
    if (graph := device_graph(g)) is None:
        return stock(g, nodes, etype)
    if is_all(nodes):
        return queries.degrees(graph, g.get_etype_id(etype), side, None)
    found = queries.degrees(graph, g.get_etype_id(etype), side, graph.as_ids("uv"[side], nodes))
    return found.item() if isinstance(nodes, Integral) else found


@overrides("dgl.heterograph:DGLGraph.in_degrees")
@traceable
def in_degrees(stock: Any, g: Any, v: Any, etype: Any) -> Any:
    """For all nodes, DGL's passes a range of ids, and checking those would wait for the GPU."""
    return _degrees(stock, DST, g, v, etype)


@overrides("dgl.heterograph:DGLGraph.out_degrees")
@traceable
def out_degrees(stock: Any, g: Any, u: Any, etype: Any) -> Any:
    """DGL's waits twice to check the nodes, even if they are all."""
    return _degrees(stock, SRC, g, u, etype)


@overrides("dgl.transforms.functional:line_graph")
def line_graph(stock: Any, g: Any, backtracking: bool, shared: bool) -> Any:
    """DGL's goes through the CPU."""
    if (graph := device_graph(g)) is None or not g.is_homogeneous:
        return stock(g, backtracking, shared)
    index = DeviceIndex(transforms.line_graph(graph, backtracking))
    return dgl.DGLGraph(index, node_frames=[g._edge_frames[0].clone()] if shared else None)
