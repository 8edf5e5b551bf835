"""New graphs from the edges of old ones."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.graph.batching import end_to_end, repeat_each
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.formats.lending import lend
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.graph.queries import sorted_pairs
from dgl_hip_ops.primitives.common.checks import check_count
from dgl_hip_ops.primitives.common.library import build_to_keep
from dgl_hip_ops.primitives.common.sparse import DST, SRC
from dgl_hip_ops.primitives.select_edges import consecutive_edges, drop_edges


class Simplified(NamedTuple):
    graph: Graph
    multiplicities: list[Tensor]  # of each new edge
    new_ids: list[Tensor]  # of each old edge


def to_simple(graph: Graph) -> Simplified:
    """Merges parallel edges, leaving one edge for each pair, in ascending order of the pairs."""
    coos, multiplicities, new_ids = [], [], []
    for etype, relation in enumerate(graph.relations):
        keys, order = sorted_pairs(graph, etype)
        _, groups, sizes = keys.unique_consecutive(return_inverse=True, return_counts=True)
        firsts = order[sizes.cumsum(0) - sizes]
        coos.append((relation.ids(SRC)[firsts], relation.ids(DST)[firsts]))
        multiplicities.append(sizes.to(order.dtype, copy=True))  # unique leaves room for every edge
        new_ids.append(torch.empty_like(order).index_put_((order,), groups.to(order.dtype)))
    return Simplified(Graph.from_coos(graph.endpoints, graph.num_nodes, coos), multiplicities, new_ids)


def line_graph(graph: Graph, backtracking: bool) -> Graph:
    """The graph whose nodes are the edges, each linked to every other that starts where it ends."""
    (relation,) = graph.relations
    src, dst, count = relation.ids(SRC), relation.ids(DST), relation.num_edges
    # Not the graph's own CSR, whose rows need not be in the order of the edge ids.
    by_source = Adjacency.from_coo(src, dst, graph.num_nodes[0], graph.num_nodes[0]).csr(SRC)
    return Graph.from_coos(((0, 0),), [count], [consecutive_edges(by_source, src, dst, backtracking)])


def _extended(relation: Adjacency, src: Tensor, dst: Tensor) -> Adjacency:
    check_count("the number of edges", relation.num_edges + src.shape[0], relation.id_dtype)
    return Adjacency.from_coo(
        torch.cat([relation.ids(SRC), src]), torch.cat([relation.ids(DST), dst]), *relation.sizes[:2]
    )


def with_nodes(graph: Graph, node_type: int, count: int) -> Graph:
    """The graph with `count` more nodes of that type, which have no edges."""
    counts = [known + count * (number == node_type) for number, known in enumerate(graph.num_nodes)]
    check_count("the number of nodes", counts[node_type], graph.id_dtype)
    relations = list(graph.relations)
    for etype, (old, pair) in enumerate(zip(graph.relations, graph.endpoints, strict=True)):
        if node_type in pair:
            graph.lend(etype, "coo")  # as in DGL, the two graphs share it
            relations[etype] = Adjacency.from_coo(old.ids(SRC), old.ids(DST), counts[pair[SRC]], counts[pair[DST]])
            relations[etype].inherit([old], are_whole=False)
            lend(relations[etype], "coo")
    return Graph(graph.endpoints, counts, relations)


def with_edges(graph: Graph, etype: int, src: Tensor, dst: Tensor, most_at_a_node: Sequence[int | None]) -> Graph:
    """The graph with (n,) more edges, all in range. `most_at_a_node` bounds their degrees on each side, if known."""
    old, relations = graph.relations[etype], list(graph.relations)
    relations[etype] = _extended(old, src, dst)
    for side, more in enumerate(most_at_a_node):
        if (bound := old.degree_bound(side)) is not None and more is not None:
            relations[etype].learn(side, max_degree=bound + more)
    return Graph(graph.endpoints, graph.num_nodes, relations)


def with_reverse_edges(graph: Graph, exclude_loops: bool) -> tuple[Graph, list[Tensor | None]]:
    """Adds each edge's reverse, and also returns each relation's ids that were reversed, or None for all.

    Every relation must lie within one node type.
    """
    relations, reversed_ids = [], []
    for relation in graph.relations:
        src, dst, ids = relation.ids(SRC), relation.ids(DST), None
        if exclude_loops:
            src, dst, ids = drop_edges(src, dst, None, "")
        relations.append(_extended(relation, dst, src))
        reversed_ids.append(ids)
    return Graph(graph.endpoints, graph.num_nodes, relations), reversed_ids


class Origins(NamedTuple):
    """Where the nodes or edges of a flattened graph came from."""

    types: Sequence[int]
    type_of_each: Tensor
    id_of_each: Tensor


def origins(graph: Graph, types: Sequence[int], counts: Sequence[int]) -> Origins:
    """The type and id, both int64, of `counts` items of each of `types`, laid out one type after another."""
    starts = list(itertools.accumulate(counts, initial=0))
    type_of_each, start_of_each = repeat_each([types, starts[:-1]], counts, torch.int64, graph.device)
    return Origins(types, type_of_each, torch.arange(starts[-1], device=graph.device).sub_(start_of_each))


def _node_types(graph: Graph, etypes: Sequence[int], side: int) -> tuple[list[int], list[int]]:
    """The types at that side of those relations, and how many nodes each has."""
    types = sorted({graph.endpoints[etype][side] for etype in etypes})
    return types, [graph.num_nodes[node_type] for node_type in types]


def concatenated(graph: Graph, etypes: Sequence[int], node_types: Sequence[Sequence[int]]) -> Adjacency:
    """Those relations end to end. Each side's nodes are those of its `node_types`, one type after another."""
    starts, totals = [], []
    for side, types in enumerate(node_types):
        *firsts, total = itertools.accumulate([graph.num_nodes[node_type] for node_type in types], initial=0)
        first_of = dict(zip(types, firsts, strict=True))
        starts.append([first_of[graph.endpoints[etype][side]] for etype in etypes])
        totals.append(total)
    return end_to_end([graph.relations[etype] for etype in etypes], starts, totals)


def _concatenated(graph: Graph, etypes: Sequence[int]) -> Adjacency:
    return concatenated(graph, etypes, [_node_types(graph, etypes, side)[0] for side in (SRC, DST)])


def as_one_relation(graph: Graph, etypes: tuple[int, ...]) -> Adjacency:
    """Those relations end to end, with the nodes of each side numbered type after type. It is cached."""
    if (joined := graph.flattened.get(etypes)) is None or graph.is_volatile():
        joined = graph.flattened[etypes] = build_to_keep(_concatenated, graph, etypes)
    return joined


def flatten(graph: Graph, etypes: Sequence[int]) -> tuple[Graph, Origins, Origins, Origins]:
    """Those relations as a graph of one, and the origins of its sources, destinations and edges."""
    sources, destinations = (origins(graph, *_node_types(graph, etypes, side)) for side in (SRC, DST))
    edges = origins(graph, etypes, [graph.relations[etype].num_edges for etype in etypes])
    return Graph.single(_concatenated(graph, etypes), sources.types != destinations.types), sources, destinations, edges
