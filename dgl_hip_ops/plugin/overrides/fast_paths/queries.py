"""Looking up nodes, and edges by their ids or their ends. One kernel answers and checks the ids, with one wait."""

from numbers import Integral
from typing import Any

from torch import Tensor

from dgl_hip_ops.graph import queries
from dgl_hip_ops.operators.common.sparse import DST, SRC
from dgl_hip_ops.plugin.arguments import device_graph
from dgl_hip_ops.plugin.registry import overrides


@overrides("dgl.heterograph:DGLGraph.has_nodes")
def has_nodes(stock: Any, g: Any, vid: Any, ntype: Any) -> Any:
    """DGL's asks the GPU even about one number, as `successors` and `predecessors` do in every call."""
    if (graph := device_graph(g)) is not None:
        if type(vid) is int and vid >= 0:
            return vid < graph.num_nodes[g.get_ntype_id(ntype)]
        if isinstance(vid, Tensor) and vid.numel() and (vid := graph.as_ids("vid", vid)).min().item() >= 0:
            return vid < graph.num_nodes[g.get_ntype_id(ntype)]
    return stock(g, vid, ntype)


@overrides("dgl.heterograph:DGLGraph.find_edges")
def find_edges(stock: Any, g: Any, eid: Any, etype: Any) -> Any:
    """DGL's waits for the least id, and again for the largest."""
    if (graph := device_graph(g)) is None or "coo" not in graph.allowed:
        return stock(g, eid, etype)
    return queries.find_edges(graph.relations[g.get_etype_id(etype)], graph.as_ids("eid", eid))[:2]


@overrides("dgl.heterograph:DGLGraph.has_edges_between")
def has_edges_between(stock: Any, g: Any, u: Any, v: Any, etype: Any) -> Any:
    """DGL's waits four times to check the nodes."""
    if (graph := device_graph(g)) is None:
        return stock(g, u, v, etype)
    found = queries.has_edges_between(graph, g.get_etype_id(etype), graph.as_ids("u", u), graph.as_ids("v", v))
    return found.item() if isinstance(u, Integral) and isinstance(v, Integral) else found


@overrides("dgl.heterograph:DGLGraph.edge_ids")
def edge_ids(stock: Any, g: Any, u: Any, v: Any, return_uv: bool, etype: Any) -> Any:
    """DGL's waits four times to check the nodes, and once more for pairs that are no edges."""
    if (graph := device_graph(g)) is None:
        return stock(g, u, v, return_uv, etype)
    pairs = (graph, g.get_etype_id(etype), graph.as_ids("u", u), graph.as_ids("v", v))
    if return_uv:
        return tuple(queries.all_edges_between(*pairs))
    found = queries.first_edge_between(*pairs, must_exist=True)
    return found.item() if isinstance(u, Integral) and isinstance(v, Integral) else found


def _incident_edges(stock: Any, side: int, g: Any, nodes: Any, form: str, etype: Any) -> Any:
    if (graph := device_graph(g)) is None or form not in ("uv", "eid", "all"):
        return stock(g, nodes, form, etype)
    edges = queries.incident_edges(graph, g.get_etype_id(etype), side, graph.as_ids("uv"[side], nodes))
    return edges.ids if form == "eid" else edges[: 2 if form == "uv" else 3]


@overrides("dgl.heterograph:DGLGraph.in_edges")
def in_edges(stock: Any, g: Any, v: Any, form: str, etype: Any) -> Any:
    """DGL's passes four arrays through its own array type."""
    return _incident_edges(stock, DST, g, v, form, etype)


@overrides("dgl.heterograph:DGLGraph.out_edges")
def out_edges(stock: Any, g: Any, u: Any, form: str, etype: Any) -> Any:
    """DGL's waits twice to check the nodes."""
    return _incident_edges(stock, SRC, g, u, form, etype)
