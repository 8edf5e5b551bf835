"""Blocks: bipartite graphs from the nodes that a layer reads to those it writes."""

import functools
from collections.abc import Sequence

from torch import Tensor

from dgl_hip_ops.graph import queries
from dgl_hip_ops.graph.graph import Edges, Endpoints, Graph, split_like
from dgl_hip_ops.graph.subgraphs import Subgraph
from dgl_hip_ops.operators.common.sparse import DST, SRC
from dgl_hip_ops.operators.relabel import number_block, positions_in


@functools.lru_cache(maxsize=256)
def block_endpoints(endpoints: Endpoints, types: int) -> Endpoints:
    """A block has every node type twice: as sources, then as destinations."""
    return tuple((source, destination + types) for source, destination in endpoints)


@functools.lru_cache(maxsize=256)
def _relations_at(endpoints: Endpoints, node_type: int) -> tuple[list[int], ...]:
    """Those that start at that node type, and those that end there."""
    return tuple([etype for etype, pair in enumerate(endpoints) if pair[side] == node_type] for side in (SRC, DST))


def to_block(
    graph: Graph, dst_nodes: Sequence[Tensor], include_dst_in_src: bool, src_nodes: Sequence[Tensor] | None
) -> Subgraph:
    """From (n,) nodes of each type. Its induced nodes are the sources. Edges into a type with none are dropped."""
    edges = [
        queries.in_stored_order(graph, etype) if dst_nodes[pair[DST]].shape[0] else Edges(*[graph.no_ids()] * 3)
        for etype, pair in enumerate(graph.endpoints)
    ]
    return block_of_edges(graph, edges, dst_nodes, include_dst_in_src, src_nodes)


def block_of_edges(
    graph: Graph,
    edges: Sequence[Edges],
    dst_nodes: Sequence[Tensor],
    include_dst_in_src: bool,
    src_nodes: Sequence[Tensor] | None,
) -> Subgraph:
    """As `to_block`, for those edges of each relation."""
    coos, found = [[part.src, part.dst] for part in edges], []
    for node_type, (limit, seeds) in enumerate(zip(graph.num_nodes, dst_nodes, strict=True)):
        leaving, entering = _relations_at(graph.endpoints, node_type)
        parts = [coos[etype][SRC] for etype in leaving], [coos[etype][DST] for etype in entering]
        sources, targets = graph.cat(parts[SRC]), graph.cat(parts[DST])
        if src_nodes is None:
            nodes, sources, targets = number_block(seeds, sources, targets, limit, include_dst_in_src)
        else:
            nodes = src_nodes[node_type]
            sources = positions_in(nodes, sources, limit, True, "src_nodes")
            targets = positions_in(seeds, targets, limit, True, "dst_nodes")
        found.append(nodes)
        for side, etypes, local in ((SRC, leaving, sources), (DST, entering, targets)):
            for etype, ids in zip(etypes, split_like(local, parts[side]), strict=True):
                coos[etype][side] = ids
    counts = [ids.shape[0] for ids in (*found, *dst_nodes)]
    block = Graph.from_coos(block_endpoints(graph.endpoints, len(found)), counts, coos)
    return Subgraph(block, found, [part.ids for part in edges])
