"""Blocks: bipartite graphs from the nodes that a layer reads to those it writes."""

import functools
from collections.abc import Sequence

from torch import Tensor

from dgl_hip_ops.graph import queries
from dgl_hip_ops.graph.graph import Edges, Endpoints, Graph, split_like
from dgl_hip_ops.graph.subgraphs import Subgraph
from dgl_hip_ops.primitives.common.sparse import DST, SRC
from dgl_hip_ops.primitives.relabel import number_block, number_ids, positions_in


@functools.lru_cache(maxsize=256)
def block_endpoints(endpoints: Endpoints, types: int) -> Endpoints:
    """The endpoints of a block's relations. A block has every node type twice: as sources, then as destinations."""
    return tuple((source, destination + types) for source, destination in endpoints)


@functools.lru_cache(maxsize=256)
def _relations_at(endpoints: Endpoints, node_type: int) -> tuple[list[int], ...]:
    """The relations that start at that node type, and those that end there."""
    return tuple([etype for etype, pair in enumerate(endpoints) if pair[side] == node_type] for side in (SRC, DST))


def to_block(
    graph: Graph, dst_nodes: Sequence[Tensor], include_dst_in_src: bool, src_nodes: Sequence[Tensor] | None
) -> Subgraph:
    """Makes a block from each type's (n,) nodes. It induces the sources, and drops edges into a type with no nodes."""
    edges = [
        queries.in_stored_order(graph, etype) if dst_nodes[pair[DST]].shape[0] else Edges(*[graph.no_ids()] * 3)
        for etype, pair in enumerate(graph.endpoints)
    ]
    coos, found = [[part.src, part.dst] for part in edges], []
    for node_type, (seeds, limit) in enumerate(zip(dst_nodes, graph.num_nodes, strict=True)):
        leaving, entering = _relations_at(graph.endpoints, node_type)
        sources = graph.cat([coos[etype][SRC] for etype in leaving])
        targets = graph.cat([coos[etype][DST] for etype in entering])
        if src_nodes is None:
            nodes, sources, targets = number_block(seeds, sources, targets, limit, include_dst_in_src)
        else:
            nodes = src_nodes[node_type]
            sources = positions_in(nodes, sources, limit, True, "src_nodes")
            targets = positions_in(seeds, targets, limit, True, "dst_nodes")
        found.append(nodes)
        _hand_back(coos, SRC, leaving, sources)
        _hand_back(coos, DST, entering, targets)
    return _block(graph, coos, found, dst_nodes, edges)


def block_of_picks(graph: Graph, picks: Sequence[Edges], seeds: Sequence[Tensor]) -> Subgraph:
    """Makes a block from each relation's picks, whose destinations are ascending positions among the (n,) seeds."""
    coos, found = [[part.src, part.dst] for part in picks], []
    for node_type, ids in enumerate(seeds):
        leaving = _relations_at(graph.endpoints, node_type)[SRC]
        sources = graph.cat([coos[etype][SRC] for etype in leaving])
        nodes, sources, _ = number_ids(ids, sources, graph.num_nodes[node_type], "nodes")
        found.append(nodes)
        _hand_back(coos, SRC, leaving, sources)
    part = _block(graph, coos, found, seeds, picks)
    for relation in part.graph.relations:
        relation.learn(DST, is_sorted=True)  # spares the layer a sort
    return part


def _hand_back(coos: list[list[Tensor]], side: int, etypes: list[int], numbered: Tensor) -> None:
    """Replaces that side of those relations' COOs by `numbered`, which has their new ids end to end."""
    for etype, ids in zip(etypes, split_like(numbered, [coos[etype][side] for etype in etypes]), strict=True):
        coos[etype][side] = ids


def _block(
    graph: Graph, coos: list[list[Tensor]], sources: list[Tensor], dst_nodes: Sequence[Tensor], edges: Sequence[Edges]
) -> Subgraph:
    counts = [ids.shape[0] for ids in (*sources, *dst_nodes)]
    block = Graph.from_coos(block_endpoints(graph.endpoints, len(sources)), counts, coos)
    return Subgraph(block, sources, [part.ids for part in edges])
