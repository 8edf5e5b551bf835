"""Subgraphs, and graphs without their isolated nodes."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from dgl_hip_ops.graph import queries
from dgl_hip_ops.graph.graph import Edges, Endpoints, Graph, split_like
from dgl_hip_ops.operators.common.sparse import DST, SRC
from dgl_hip_ops.operators.relabel import number_ids, positions_in
from dgl_hip_ops.operators.sample_rows import whole_rows
from dgl_hip_ops.operators.validate import check_ranges


class Subgraph(NamedTuple):
    """With the parent's id of each node (if they were renumbered) and edge. The names are DGL's."""

    graph: Graph
    induced_nodes: Sequence[Tensor]
    induced_edges: Sequence[Tensor]


def of_edges(graph: Graph, edges: Sequence[Edges]) -> Subgraph:
    """Keeps every node."""
    return Subgraph(Graph.from_coos(graph.endpoints, graph.num_nodes, edges), [], [part.ids for part in edges])


def _renumber(
    graph: Graph, endpoints: Endpoints, coos: Sequence[Sequence[Tensor]], limits: Sequence[int], first: Sequence[Tensor]
) -> tuple[list[Tensor], list[list[Tensor]]]:
    """Numbers each type's nodes by first appearance: in `first`, then in each relation's two ends."""
    nodes, renumbered = [], [list(coo[:2]) for coo in coos]
    for node_type, limit in enumerate(limits):
        uses = [
            (coo, side)
            for coo, pair in zip(renumbered, endpoints, strict=True)
            for side in (SRC, DST)
            if pair[side] == node_type
        ]
        parts = [first[node_type], *(coo[side] for coo, side in uses)]
        labels = number_ids(graph.no_ids(), graph.cat(parts), limit, "nodes")
        nodes.append(labels.nodes)
        for (coo, side), local in zip(uses, split_like(labels.ids, parts)[1:], strict=True):
            coo[side] = local
    return nodes, renumbered


def _subgraph(graph: Graph, edges: Sequence[Edges], relabel_nodes: bool) -> Subgraph:
    if not relabel_nodes:
        return of_edges(graph, edges)
    nodes, coos = _renumber(graph, graph.endpoints, edges, graph.num_nodes, [graph.no_ids()] * len(graph.num_nodes))
    return Subgraph(
        Graph.from_coos(graph.endpoints, [len(ids) for ids in nodes], coos), nodes, [part.ids for part in edges]
    )


def edge_subgraph(graph: Graph, edge_ids: Sequence[Tensor], relabel_nodes: bool) -> Subgraph:
    """Of (n,) edges of each relation."""
    edges = [queries.find_edges(relation, ids) for relation, ids in zip(graph.relations, edge_ids, strict=True)]
    return _subgraph(graph, edges, relabel_nodes)


def incident_subgraph(graph: Graph, nodes: Sequence[Tensor], side: int, relabel_nodes: bool) -> Subgraph:
    """Of the edges that have one of each type's (n,) nodes at that side."""
    edges = [
        queries.incident_edges(graph, etype, side, nodes[pair[side]]) for etype, pair in enumerate(graph.endpoints)
    ]
    return _subgraph(graph, edges, relabel_nodes)


def node_subgraph(graph: Graph, nodes: Sequence[Tensor]) -> Subgraph:
    """Costs the degrees of the nodes, not the size of the graph. Each copy of a source gets its edges."""
    check_ranges([("nodes", ids, limit) for ids, limit in zip(nodes, graph.num_nodes, strict=True)])
    side = SRC if "csr" in graph.allowed or "coo" in graph.allowed else DST
    edges = []
    for relation, pair in zip(graph.relations, graph.endpoints, strict=True):
        rows, cols = nodes[pair[side]], nodes[pair[1 - side]]
        picks = whole_rows(relation.csr(side), rows, "nodes")
        local_cols = positions_in(cols, picks.cols, graph.num_nodes[pair[1 - side]], False, "nodes")
        local_rows = graph.arange(len(rows)).repeat_interleave(picks.offsets.diff(), output_size=len(local_cols))
        kept = (local_cols >= 0).nonzero().flatten()
        edges.append(queries.oriented(side, local_rows[kept], local_cols[kept], picks.edge_ids[kept]))
    return Subgraph(
        Graph.from_coos(graph.endpoints, [len(ids) for ids in nodes], edges), nodes, [part.ids for part in edges]
    )


def compact(graphs: Sequence[Graph], always_keep: Sequence[Tensor]) -> tuple[list[Graph], list[Tensor]]:
    """Drops the nodes that no edge of any graph touches. Also returns the old ids of those left."""
    limits = [max(counts) for counts in zip(*(graph.num_nodes for graph in graphs), strict=True)]
    check_ranges([("always_preserve", ids, limit) for ids, limit in zip(always_keep, limits, strict=True) if len(ids)])
    coos = [(relation.ids(SRC), relation.ids(DST)) for graph in graphs for relation in graph.relations]
    nodes, renumbered = _renumber(
        graphs[0], tuple(pair for graph in graphs for pair in graph.endpoints), coos, limits, always_keep
    )
    counts, remaining = [ids.shape[0] for ids in nodes], iter(renumbered)
    return [
        Graph.from_coos(graph.endpoints, counts, [next(remaining) for _ in graph.endpoints]) for graph in graphs
    ], nodes
