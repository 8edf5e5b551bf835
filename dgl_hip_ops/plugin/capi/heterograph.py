"""DGLGraph's queries of nodes, edges and degrees."""

import functools
from typing import Any

from torch import Tensor

from dgl_hip_ops.graph import queries
from dgl_hip_ops.graph.graph import Edges, Graph
from dgl_hip_ops.operators.common.sparse import DST, SRC
from dgl_hip_ops.plugin.arrays import DeviceArray, lent
from dgl_hip_ops.plugin.registry import handles


@handles("DGLHeteroHasVertices")
def has_nodes(graph: Graph, node_type: int, nodes: Tensor) -> Tensor:
    return ((nodes >= 0) & (nodes < graph.num_nodes[node_type])).to(nodes.dtype)


@handles("DGLHeteroEdges")
def edges(graph: Graph, etype: int, order: str) -> Any:
    if order == "srcdst":
        return queries.in_pair_order(graph, etype)
    if order != "eid" and (name := queries.stored_format(graph, etype)) != "coo":
        graph.lend(etype, name)
        return queries.in_stored_order(graph, etype)
    arrays = [*lent(graph, etype, "coo"), graph.arange(graph.relations[etype].num_edges)]
    return lambda position: DeviceArray(arrays[position])


@handles("DGLHeteroFindEdges")
def find_edges(graph: Graph, etype: int, ids: Tensor) -> Edges:
    graph.require("finding edges by id", "coo")
    return queries.find_edges(graph.relations[etype], graph.as_ids("eid", ids))


def _between(query: Any, graph: Graph, etype: int, src: Tensor, dst: Tensor) -> Any:
    return query(graph, etype, graph.as_ids("u", src), graph.as_ids("v", dst))


handles("DGLHeteroHasEdgesBetween")(functools.partial(_between, queries.has_edges_between))
handles("DGLHeteroEdgeIdsOne")(functools.partial(_between, queries.first_edge_between))
handles("DGLHeteroEdgeIdsAll")(functools.partial(_between, queries.all_edges_between))


def _incident(side: int, graph: Graph, etype: int, nodes: Any) -> Edges:
    return queries.incident_edges(graph, etype, side, graph.as_ids("the node ids", nodes))


def _neighbors(side: int, graph: Graph, etype: int, node: int) -> Tensor:
    return _incident(side, graph, etype, [node])[1 - side]


def _degrees(side: int, graph: Graph, etype: int, nodes: Tensor) -> Tensor:
    return queries.degrees(graph, etype, side, graph.as_ids("the node ids", nodes))


for _side, _direction, _neighbor in ((DST, "In", "Predecessors"), (SRC, "Out", "Successors")):
    handles(f"DGLHetero{_direction}Edges_2")(functools.partial(_incident, _side))
    handles(f"DGLHetero{_direction}Degrees")(functools.partial(_degrees, _side))
    handles(f"DGLHetero{_neighbor}")(functools.partial(_neighbors, _side))


@handles("DGLHeteroIsMultigraph")
def is_multigraph(graph: Graph) -> bool:
    return any(queries.has_parallel_edges(graph, etype) for etype in range(len(graph.relations)))


@handles("DGLHeteroIsReadonly")
def is_readonly(graph: Graph) -> bool:
    return True
