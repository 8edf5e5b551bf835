"""Looking up nodes, degrees, and edges by their ids or their ends. One kernel answers and checks the ids."""

from numbers import Integral
from typing import Any

from dgl.base import is_all
from torch import Tensor

from dgl_hip_ops.graph import queries
from dgl_hip_ops.patching import CORRECTION, FAST_PATH, edits, replaces
from dgl_hip_ops.plugin.bridge.arguments import device_graph
from dgl_hip_ops.plugin.bridge.arrays import lent
from dgl_hip_ops.primitives.common.sparse import DST, SRC


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.has_nodes")
def has_nodes(stock: Any, g: Any, vid: Any, ntype: Any) -> Any:
    """Tells which ids are those of nodes.

    DGL asks the GPU even about one number, as `successors` and `predecessors` do in every call.
    """
    if (graph := device_graph(g)) is not None:
        if type(vid) is int and vid >= 0:
            return vid < graph.num_nodes[g.get_ntype_id(ntype)]
        if isinstance(vid, Tensor) and vid.numel() and (vid := graph.as_ids("vid", vid)).min().item() >= 0:
            return vid < graph.num_nodes[g.get_ntype_id(ntype)]
    return stock(g, vid, ntype)


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.find_edges")
def find_edges(stock: Any, g: Any, eid: Any, etype: Any) -> Any:
    """Finds the ends of some edges, with one wait. DGL waits for the least id, and again for the largest."""
    if (graph := device_graph(g)) is None or "coo" not in graph.allowed:
        return stock(g, eid, etype)
    return queries.find_edges(graph.relations[g.get_etype_id(etype)], graph.as_ids("eid", eid))[:2]


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.has_edges_between")
def has_edges_between(stock: Any, g: Any, u: Any, v: Any, etype: Any) -> Any:
    """Tells which pairs are edges, with one wait. DGL waits four times to check the nodes."""
    if (graph := device_graph(g)) is None:
        return stock(g, u, v, etype)
    found = queries.has_edges_between(graph, g.get_etype_id(etype), graph.as_ids("u", u), graph.as_ids("v", v))
    return found.item() if isinstance(u, Integral) and isinstance(v, Integral) else found


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.edge_ids")
def edge_ids(stock: Any, g: Any, u: Any, v: Any, return_uv: bool, etype: Any) -> Any:
    """Finds the edges between pairs, with one wait.

    DGL waits four times to check the nodes, and once more for pairs that are no edges.
    """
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


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.in_edges")
def in_edges(stock: Any, g: Any, v: Any, form: str, etype: Any) -> Any:
    """Lists the edges into some nodes. DGL passes four arrays through its own array type."""
    return _incident_edges(stock, DST, g, v, form, etype)


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.out_edges")
def out_edges(stock: Any, g: Any, u: Any, form: str, etype: Any) -> Any:
    """Lists the edges out of some nodes. DGL waits twice to check the nodes."""
    return _incident_edges(stock, SRC, g, u, form, etype)


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.all_edges", traceable=True)
def all_edges(stock: Any, g: Any, form: str, order: str | None, etype: Any) -> Any:
    """Gives the ends of all edges. DGL makes the edge ids, only for `g.edges()` to drop them."""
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


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.in_degrees", traceable=True)
def in_degrees(stock: Any, g: Any, v: Any, etype: Any) -> Any:
    """Counts the edges into nodes. For all nodes, DGL passes a range of ids, and checking those would wait."""
    return _degrees(stock, DST, g, v, etype)


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.out_degrees", traceable=True)
def out_degrees(stock: Any, g: Any, u: Any, etype: Any) -> Any:
    """Counts the edges out of nodes. DGL waits twice to check the nodes, even if they are all."""
    return _degrees(stock, SRC, g, u, etype)


@replaces(CORRECTION, "dgl.utils.checks:prepare_tensor")
def prepare_tensor(stock: Any, g: Any, data: Any, name: str) -> Any:
    """Makes checked ids of a list. DGL casts to int32 without looking, so a large one wraps."""
    if not isinstance(data, Tensor) and (graph := device_graph(g)) is not None:
        return graph.as_ids(name, data)
    return stock(g, data, name)


edits(
    CORRECTION,
    "dgl.heterograph:DGLGraph.edge_ids",
    "Names one of several pairs that are no edges. DGL fails as it writes the message.",
    {"F.nonzero_1d(is_neg_one)": "F.nonzero_1d(is_neg_one)[:1]"},
)
