"""Answers libdgl's queries about nodes and edges on a GPU graph's index. DGL's own functions call these."""

from typing import Any

from torch import Tensor

from dgl_hip_ops.graph import queries
from dgl_hip_ops.graph.graph import Edges, Graph
from dgl_hip_ops.plugin.bridge.arrays import DeviceArray, lent
from dgl_hip_ops.plugin.bridge.router import handles
from dgl_hip_ops.primitives.common.sparse import DST, SRC


@handles("DGLHeteroHasVertices")
def has_nodes(graph: Graph, node_type: int, nodes: Tensor) -> Tensor:
    """Tells which ids are those of nodes."""
    return ((nodes >= 0) & (nodes < graph.num_nodes[node_type])).to(nodes.dtype)


@handles("DGLHeteroEdges")
def edges(graph: Graph, etype: int, order: str) -> Any:
    """Lists all edges in the order that is asked for."""
    if order == "srcdst":
        return queries.in_pair_order(graph, etype)
    if order != "eid" and (name := queries.stored_format(graph, etype)) != "coo":
        graph.lend(etype, name)
        return queries.in_stored_order(graph, etype)
    arrays = [*lent(graph, etype, "coo"), graph.arange(graph.relations[etype].num_edges)]
    return lambda position: DeviceArray(arrays[position])


@handles("DGLHeteroFindEdges")
def find_edges(graph: Graph, etype: int, ids: Tensor) -> Edges:
    """Finds the ends of some edges."""
    graph.require("finding edges by id", "coo")
    return queries.find_edges(graph.relations[etype], graph.as_ids("eid", ids))


@handles("DGLHeteroIsMultigraph")
def is_multigraph(graph: Graph) -> bool:
    """Tells whether any relation has parallel edges."""
    return any(queries.has_parallel_edges(graph, etype) for etype in range(len(graph.relations)))


@handles("DGLHeteroIsReadonly")
def is_readonly(graph: Graph) -> bool:
    """Tells that a graph's structure never changes in place."""
    return True


@handles("DGLHeteroHasEdgesBetween")
def has_edges_between(graph: Graph, etype: int, src: Tensor, dst: Tensor) -> Tensor:
    """Tells which pairs are edges."""
    return queries.has_edges_between(graph, etype, graph.as_ids("u", src), graph.as_ids("v", dst))


@handles("DGLHeteroEdgeIdsOne")
def first_edge_between(graph: Graph, etype: int, src: Tensor, dst: Tensor) -> Tensor:
    """Finds an edge between each pair, or -1."""
    return queries.first_edge_between(graph, etype, graph.as_ids("u", src), graph.as_ids("v", dst))


@handles("DGLHeteroEdgeIdsAll")
def all_edges_between(graph: Graph, etype: int, src: Tensor, dst: Tensor) -> Edges:
    """Finds every edge between each pair."""
    return queries.all_edges_between(graph, etype, graph.as_ids("u", src), graph.as_ids("v", dst))


def incident_edges(side: int, graph: Graph, etype: int, nodes: Any) -> Edges:
    """Lists the edges at some nodes."""
    return queries.incident_edges(graph, etype, side, graph.as_ids("the node ids", nodes))


def neighbors(side: int, graph: Graph, etype: int, node: int) -> Tensor:
    """Lists one node's neighbours."""
    return incident_edges(side, graph, etype, [node])[1 - side]


def degrees(side: int, graph: Graph, etype: int, nodes: Tensor) -> Tensor:
    """Counts the edges at some nodes."""
    return queries.degrees(graph, etype, side, graph.as_ids("the node ids", nodes))


for _side, _direction, _neighbor in ((DST, "In", "Predecessors"), (SRC, "Out", "Successors")):
    handles(f"DGLHetero{_direction}Edges_2", first=_side)(incident_edges)
    handles(f"DGLHetero{_direction}Degrees", first=_side)(degrees)
    handles(f"DGLHetero{_neighbor}", first=_side)(neighbors)
