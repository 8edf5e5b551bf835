"""Disjoint unions of graphs, and their parts."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.formats.checked import checked_coo
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.operators.common.checks import check_count
from dgl_hip_ops.operators.common.sparse import DST, SRC


def _check_alike(graphs: Sequence[Graph]) -> None:
    first = graphs[0]
    for number, graph in enumerate(graphs):
        for what, mine, theirs in (
            ("device", graph.device, first.device),
            ("relations", graph.endpoints, first.endpoints),
            ("number of node types", len(graph.num_nodes), len(first.num_nodes)),
            ("id type", graph.id_dtype, first.id_dtype),
            ("formats", graph.allowed, first.allowed),
        ):
            if mine != theirs:
                raise InputError(f"all graphs must have the same {what}, but graph {number} has {mine}, not {theirs}")


def disjoint_union(graphs: Sequence[Graph]) -> Graph:
    """The graphs side by side, with nodes and edges numbered one graph after another."""
    _check_alike(graphs)
    first = graphs[0]
    starts = [
        list(itertools.accumulate(counts, initial=0))
        for counts in zip(*(graph.num_nodes for graph in graphs), strict=True)
    ]
    counts = [of_type.pop() for of_type in starts]
    check_count("the number of nodes", max(counts), first.id_dtype)
    coos: list[Sequence[Tensor]] = []
    for etype, (source, destination) in enumerate(first.endpoints):
        relations = [graph.relations[etype] for graph in graphs]
        sizes = [relation.num_edges for relation in relations]
        check_count("the number of edges", sum(sizes), first.id_dtype)
        table = torch.tensor([starts[source], starts[destination], sizes]).to(first.device, first.id_dtype)
        ids = torch.cat([relation.ids(side) for side in (SRC, DST) for relation in relations]).view(2, sum(sizes))
        coos.append(ids.add_(table[:2].repeat_interleave(table[2], 1, output_size=sum(sizes))).unbind())
    return Graph.from_coos(first.endpoints, counts, coos, first.allowed)


def part(
    graph: Graph, counts: Sequence[int], first_nodes: Sequence[int], sizes: Sequence[int], first_edges: Sequence[int]
) -> Graph:
    """One graph of a union. Its edges are checked, since the sizes are the user's and may not describe a union."""
    relations = []
    for relation, pair, size, start in zip(graph.relations, graph.endpoints, sizes, first_edges, strict=True):
        src, dst = (relation.ids(side)[start : start + size] - first_nodes[pair[side]] for side in (SRC, DST))
        relations.append(checked_coo(src, dst, (counts[pair[SRC]], counts[pair[DST]])))
    return Graph(graph.endpoints, counts, relations, graph.allowed)
