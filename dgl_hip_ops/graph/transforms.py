"""New graphs from the edges of old ones."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.formats.adjacency import Adjacency
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.operators.common.checks import check_count
from dgl_hip_ops.operators.common.library import build_to_keep
from dgl_hip_ops.operators.common.sparse import DST, SRC
from dgl_hip_ops.operators.pick import ragged
from dgl_hip_ops.operators.sample_rows import whole_rows


class Simplified(NamedTuple):
    graph: Graph
    multiplicities: list[Tensor]  # of each new edge
    new_ids: list[Tensor]  # of each old edge


def to_simple(graph: Graph) -> Simplified:
    """One edge for each pair, in ascending order of the pairs."""
    coos, multiplicities, new_ids = [], [], []
    for relation in graph.relations:
        keys, order = relation.sorted_pairs()
        _, groups, sizes = keys.unique_consecutive(return_inverse=True, return_counts=True)
        firsts = order[sizes.cumsum(0) - sizes]
        coos.append((relation.ids(SRC)[firsts], relation.ids(DST)[firsts]))
        multiplicities.append(sizes.to(order.dtype, copy=True))  # unique leaves room for every edge
        new_ids.append(torch.empty_like(order).index_put_((order,), groups.to(order.dtype)))
    return Simplified(Graph.from_coos(graph.endpoints, graph.num_nodes, coos), multiplicities, new_ids)


def line_graph(graph: Graph, backtracking: bool) -> Graph:
    """An edge from each edge to every other that starts where it ends."""
    (relation,) = graph.relations
    src, dst, count = relation.ids(SRC), relation.ids(DST), relation.num_edges
    # Not the graph's own CSR, whose rows need not be in the order of the edge ids.
    by_source = Adjacency.from_coo(src, dst, graph.num_nodes[0], graph.num_nodes[0]).csr(SRC)
    following = whole_rows(by_source, dst, "v")
    leading = graph.arange(count).repeat_interleave(following.offsets.diff(), output_size=len(following.cols))
    kept = leading != following.edge_ids
    if not backtracking:
        kept &= src[leading] != following.cols
    return Graph.from_coos(((0, 0),), [count], [(leading[kept], following.edge_ids[kept])])


class Origins(NamedTuple):
    """Where the nodes or edges of a flattened graph came from."""

    types: Sequence[int]
    type_of_each: Tensor
    id_of_each: Tensor


def _origins(graph: Graph, types: Sequence[int], counts: Sequence[int]) -> Origins:
    table = torch.tensor([list(types), list(counts)]).to(graph.device)
    _, groups, places = ragged(table[1])
    return Origins(types, table[0][groups], places)


def _node_types(graph: Graph, etypes: Sequence[int], side: int) -> tuple[list[int], list[int]]:
    """The types at that side of those relations, and how many nodes each has."""
    types = sorted({graph.endpoints[etype][side] for etype in etypes})
    return types, [graph.num_nodes[node_type] for node_type in types]


def _concatenated(graph: Graph, etypes: Sequence[int]) -> Adjacency:
    ids, totals = [], []
    for side in (SRC, DST):
        types, counts = _node_types(graph, etypes, side)
        check_count("the number of nodes", sum(counts), graph.id_dtype)
        starts = dict(zip(types, itertools.accumulate(counts, initial=0), strict=False))
        ids.append(
            torch.cat([graph.relations[etype].ids(side) + starts[graph.endpoints[etype][side]] for etype in etypes])
        )
        totals.append(sum(counts))
    return Adjacency.from_coo(ids[SRC], ids[DST], totals[SRC], totals[DST])


def as_one_relation(graph: Graph, etypes: tuple[int, ...]) -> Adjacency:
    """Those relations end to end, with the nodes of each side numbered type after type. It is cached."""
    if etypes not in graph.flattened:
        graph.flattened[etypes] = build_to_keep(_concatenated, graph, etypes)
    return graph.flattened[etypes]


def flatten(graph: Graph, etypes: Sequence[int]) -> tuple[Graph, Origins, Origins, Origins]:
    """Those relations as a graph of one, and the origins of its sources, destinations and edges."""
    sources, destinations = (_origins(graph, *_node_types(graph, etypes, side)) for side in (SRC, DST))
    edges = _origins(graph, etypes, [graph.relations[etype].num_edges for etype in etypes])
    return Graph.single(_concatenated(graph, etypes), sources.types != destinations.types), sources, destinations, edges
