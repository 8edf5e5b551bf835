"""Subgraphs, and graphs without their isolated nodes."""

import functools

from torch import Tensor

from dgl_hip_ops.graph import subgraphs
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.graph.subgraphs import Subgraph
from dgl_hip_ops.operators.common.sparse import DST, SRC
from dgl_hip_ops.plugin.registry import handles


def _each_as_ids(name: str, arrays: list[Tensor], graph: Graph) -> list[Tensor]:
    return [graph.as_ids(name, ids) for ids in arrays]


@handles("DGLHeteroVertexSubgraph")
def node_subgraph(graph: Graph, nodes: list[Tensor]) -> Subgraph:
    return subgraphs.node_subgraph(graph, _each_as_ids("nodes", nodes, graph))


@handles("DGLHeteroEdgeSubgraph")
def edge_subgraph(graph: Graph, edges: list[Tensor], preserve_nodes: bool) -> Subgraph:
    return subgraphs.edge_subgraph(graph, _each_as_ids("edges", edges, graph), not preserve_nodes)


def _incident_subgraph(side: int, graph: Graph, nodes: list[Tensor], relabel_nodes: bool) -> Subgraph:
    return subgraphs.incident_subgraph(graph, _each_as_ids("nodes", nodes, graph), side, relabel_nodes)


handles("DGLInSubgraph")(functools.partial(_incident_subgraph, DST))
handles("DGLOutSubgraph")(functools.partial(_incident_subgraph, SRC))


@handles("DGLCompactGraphs")
def compact(graphs: list[Graph], always_keep: list[Tensor]) -> tuple[list[Graph], list[Tensor]]:
    kept = _each_as_ids("always_preserve", always_keep, graphs[0])
    return subgraphs.compact(graphs, [ids if ids.shape[0] else None for ids in kept])
