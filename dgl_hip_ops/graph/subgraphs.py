"""Subgraphs, and graphs without their isolated nodes."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph import queries
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.graph import Edges, Endpoints, Graph, PerType, split_like
from dgl_hip_ops.primitives.common.sparse import DST, SRC
from dgl_hip_ops.primitives.number_endpoints import number_endpoints
from dgl_hip_ops.primitives.relabel import number_ids, relabel
from dgl_hip_ops.primitives.select_edges import drop_edges, submatrix
from dgl_hip_ops.primitives.validate import check_ranges
from dgl_hip_ops.runtime import tuning_of


class Subgraph(NamedTuple):
    """A subgraph, with the parent's id of each node (if they were renumbered) and edge. The names are DGL's."""

    graph: Graph
    induced_nodes: Sequence[Tensor]
    induced_edges: Sequence[Tensor]


def of_edges(graph: Graph, edges: Sequence[Edges]) -> Subgraph:
    """The subgraph of each relation's given edges, with every node kept."""
    return Subgraph(Graph.from_coos(graph.endpoints, graph.num_nodes, edges), [], [part.ids for part in edges])


def _renumber(
    graph: Graph, endpoints: Endpoints, coos: Sequence[Sequence[Tensor]], limits: Sequence[int], first: PerType
) -> tuple[list[Tensor], list[list[Tensor]]]:
    """Numbers each type's nodes by first appearance: in `first`, then in each relation's two ends."""
    nodes, renumbered, no_ids = [], [list(coo[:2]) for coo in coos], graph.no_ids()
    for node_type, limit in enumerate(limits):
        uses = [
            (coo, side)
            for coo, pair in zip(renumbered, endpoints, strict=True)
            for side in (SRC, DST)
            if pair[side] == node_type
        ]
        parts = [no_ids if (ids := first[node_type]) is None else ids, *(coo[side] for coo, side in uses)]
        labels = relabel(no_ids, graph.cat(parts), no_ids, limit, False, "nodes")
        nodes.append(labels.nodes)
        for (coo, side), local in zip(uses, split_like(labels.ids, parts)[1:], strict=True):
            coo[side] = local
    return nodes, renumbered


def _subgraph(graph: Graph, edges: Sequence[Edges], relabel_nodes: bool) -> Subgraph:
    if not relabel_nodes:
        return of_edges(graph, edges)
    nodes, coos = _renumber(graph, graph.endpoints, edges, graph.num_nodes, [None] * len(graph.num_nodes))
    return Subgraph(
        Graph.from_coos(graph.endpoints, [ids.shape[0] for ids in nodes], coos), nodes, [part.ids for part in edges]
    )


def _renumber_one(graph: Graph, edge_ids: Tensor | None) -> tuple[Graph, list[Tensor]]:
    """Keeps those edges (None for all) of a homogeneous graph, numbers their ends anew, and gives the old ids too."""
    (relation,) = graph.relations
    nodes, src, dst = number_endpoints(relation.ids(SRC), relation.ids(DST), edge_ids, graph.num_nodes[0])
    return Graph.single(Adjacency.from_coo(src, dst, nodes.shape[0], nodes.shape[0]), False), [nodes]


def _is_homogeneous(graph: Graph) -> bool:
    return len(graph.relations) == len(graph.num_nodes) == 1


def edge_subgraph(graph: Graph, edge_ids: Sequence[Tensor], relabel_nodes: bool) -> Subgraph:
    """The subgraph of (n,) edges of each relation."""
    if relabel_nodes and _is_homogeneous(graph):
        return Subgraph(*_renumber_one(graph, edge_ids[0]), edge_ids)
    given = list(zip(graph.relations, edge_ids, strict=True))
    try:  # renumbering waits anyway, and refuses the -1 that a bad id gives
        return _subgraph(graph, [queries.find_edges(*part, not relabel_nodes) for part in given], relabel_nodes)
    except InputError:
        check_ranges([("the edge id array", ids, relation.num_edges) for relation, ids in given])
        raise


def without_edges(graph: Graph, etype: int, ids: Tensor) -> Subgraph:
    """The subgraph with every node, and every edge but the (n,) `ids` of that relation."""
    return of_edges(
        graph,
        [
            Edges(*drop_edges(relation.ids(SRC), relation.ids(DST), ids, "eids"))
            if number == etype
            else Edges(relation.ids(SRC).clone(), relation.ids(DST).clone(), graph.arange(relation.num_edges))
            for number, relation in enumerate(graph.relations)
        ],
    )


def incident_subgraph(graph: Graph, nodes: Sequence[Tensor], side: int, relabel_nodes: bool) -> Subgraph:
    """The subgraph of the edges that have one of each type's (n,) nodes at that side."""
    edges = [
        queries.incident_edges(graph, etype, side, nodes[pair[side]]) for etype, pair in enumerate(graph.endpoints)
    ]
    return _subgraph(graph, edges, relabel_nodes)


def node_subgraph(graph: Graph, nodes: Sequence[Tensor]) -> Subgraph:
    """The subgraph among each type's nodes. Each copy of a repeated source gets its edges.

    It costs the degrees of the nodes, not the size of the graph.
    """
    if len(nodes) > 1:  # a type may be in no relation that is looked at
        check_ranges([("nodes", ids, limit) for ids, limit in zip(nodes, graph.num_nodes, strict=True)])
    side, edges = SRC if "csr" in graph.allowed or "coo" in graph.allowed else DST, []
    for relation, pair in zip(graph.relations, graph.endpoints, strict=True):
        rows, cols = nodes[pair[side]], nodes[pair[1 - side]]
        if rows.shape[0] and cols.shape[0]:
            edges.append(queries.oriented(side, *submatrix(relation.csr(side), rows, cols, relation.sizes[1 - side])))
        else:
            edges.append(Edges(graph.no_ids(), graph.no_ids(), graph.no_ids()))
    return Subgraph(
        Graph.from_coos(graph.endpoints, [ids.shape[0] for ids in nodes], edges), nodes, [part.ids for part in edges]
    )


def within_hops(graph: Graph, seeds: Sequence[Tensor], side: int, hops: int) -> list[Tensor]:
    """Each type's (n,) seeds, and then the nodes that `hops` edges lead to from that side. They may repeat."""
    reached, frontier = [[ids] for ids in seeds], list(seeds)
    most_edges = max([relation.max_degree(side) for relation in graph.relations]) if hops > 1 else 0
    for hop in range(hops):
        found: list[list[Tensor]] = [[] for _ in seeds]
        for etype, pair in enumerate(graph.endpoints):
            found[pair[1 - side]].append(queries.incident_edges(graph, etype, side, frontier[pair[side]])[1 - side])
        frontier = list(map(graph.cat, found))
        for node_type, ids in enumerate(frontier):
            if hop < hops - 1 and ids.shape[0] * most_edges > tuning_of(graph.device).expand_repeats_up_to:
                known = graph.cat(reached[node_type])
                frontier[node_type] = number_ids(known, ids, graph.num_nodes[node_type], "nodes").nodes[len(known) :]
            reached[node_type].append(frontier[node_type])
    return list(map(graph.cat, reached))


def compact(graphs: Sequence[Graph], always_keep: PerType) -> tuple[list[Graph], list[Tensor]]:
    """Drops the nodes that no edge of any graph touches. Also returns the old ids of those left."""
    if len(graphs) == 1 and always_keep[0] is None and _is_homogeneous(graphs[0]):
        compacted, nodes = _renumber_one(graphs[0], None)
        return [compacted], nodes
    limits = [max(counts) for counts in zip(*(graph.num_nodes for graph in graphs), strict=True)]
    check_ranges([("always_preserve", ids, n) for ids, n in zip(always_keep, limits, strict=True) if ids is not None])
    coos = [(relation.ids(SRC), relation.ids(DST)) for graph in graphs for relation in graph.relations]
    nodes, renumbered = _renumber(
        graphs[0], tuple(pair for graph in graphs for pair in graph.endpoints), coos, limits, always_keep
    )
    counts, remaining = [ids.shape[0] for ids in nodes], iter(renumbered)
    return [
        Graph.from_coos(graph.endpoints, counts, [next(remaining) for _ in graph.endpoints]) for graph in graphs
    ], nodes
