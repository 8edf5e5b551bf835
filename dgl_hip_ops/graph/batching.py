"""Disjoint unions of graphs, and their parts."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.formats.adjacency import Adjacency, ids_of_each
from dgl_hip_ops.graph.formats.checked import checked_coo
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.primitives.common.checks import check_count
from dgl_hip_ops.primitives.common.sparse import DST, SRC
from dgl_hip_ops.primitives.validate import id_stats
from dgl_hip_ops.runtime import tuning_of
from dgl_hip_ops.runtime.streams import to_device

_NO_BATCH = "the sizes do not describe a batch: an edge has an end outside its own graph"


def repeat_each(
    rows: Sequence[Sequence[int]], counts: Sequence[int], dtype: torch.dtype, device: torch.device
) -> list[Tensor]:
    """Repeats each of a row's n numbers as often as its count says: (sum(counts),) for each row. It does not wait."""
    if (total := sum(counts)) <= tuning_of(device).check_on_host_up_to:
        repeated = torch.from_numpy(np.array(rows, np.int64).repeat(counts, 1))
        return [to_device(row, device, dtype) for row in repeated.unbind()]
    table = to_device(torch.from_numpy(np.array([counts, *rows], np.int64)), device)
    counted, *values = table.unbind()
    groups = torch.repeat_interleave(counted, output_size=total)
    return [row.to(dtype).index_select(0, groups) for row in values]


def end_to_end(relations: Sequence[Adjacency], starts: Sequence[Sequence[int]], shape: Sequence[int]) -> Adjacency:
    """Joins relations into one among `shape` nodes. A relation's nodes are numbered from `starts[side][relation]`."""
    first, sizes = relations[0], [relation.num_edges for relation in relations]
    check_count("the number of nodes", max(shape), first.id_dtype)
    check_count("the number of edges", sum(sizes), first.id_dtype)
    ends = [torch.cat(ids_of_each(relations, side)) for side in (SRC, DST)]
    if any(map(any, starts)):
        shifts = repeat_each(starts[: 1 + (starts[SRC] != starts[DST])], sizes, first.id_dtype, first.device)
        ends[SRC] += shifts[0]
        ends[DST] += shifts[-1]
    return Adjacency.from_coo(ends[SRC], ends[DST], *shape)


def _check_alike(graphs: Sequence[Graph]) -> None:
    names = ("device", "relations", "number of node types", "id type", "formats")
    traits = [(graph.device, graph.endpoints, len(graph.num_nodes), graph.id_dtype, graph.allowed) for graph in graphs]
    for number, found in enumerate(traits):
        if found != traits[0]:
            what, mine, theirs = next(row for row in zip(names, found, traits[0], strict=True) if row[1] != row[2])
            raise InputError(f"all graphs must have the same {what}, but graph {number} has {mine}, not {theirs}")


def _starts(counts: Iterable[int]) -> list[int]:
    """Where each count starts when they are laid end to end, and then their sum."""
    return list(itertools.accumulate(counts, initial=0))


def disjoint_union(graphs: Sequence[Graph]) -> Graph:
    """The graphs side by side, with nodes and edges numbered one graph after another."""
    _check_alike(graphs)
    starts = list(map(_starts, zip(*[graph.num_nodes for graph in graphs], strict=True)))
    counts, relations = [of_type.pop() for of_type in starts], []
    check_count("the number of nodes", max(counts), graphs[0].id_dtype)
    for etype, pair in enumerate(graphs[0].endpoints):
        parts = [graph.relations[etype] for graph in graphs]
        relations.append(end_to_end(parts, [starts[end] for end in pair], [counts[end] for end in pair]))
        relations[-1].inherit(parts, are_whole=True)
    return Graph(graphs[0].endpoints, counts, relations, graphs[0].allowed)


def split(
    graph: Graph, node_counts: Sequence[Sequence[int]], edge_counts: Sequence[Sequence[int]], drift: Tensor | None
) -> list[Graph]:
    """Undoes `disjoint_union`, given each type's size in each graph. One wait checks that no edge leaves its graph.

    If the sizes are remembered ones, `drift` has their differences from the present ones, and must be all zero.
    """
    by_relation, strays = [], [] if drift is None else [drift.any()]
    for relation, pair, sizes in zip(graph.relations, graph.endpoints, edge_counts, strict=True):
        counts = [node_counts[node_type] for node_type in pair]
        rows = repeat_each([_starts(row)[:-1] for row in counts] + counts, sizes, graph.id_dtype, graph.device)
        ends = [relation.ids(side) - rows[side] for side in (SRC, DST)]
        strays += [((ids < 0) | (ids >= limits)).any() for ids, limits in zip(ends, rows[2:], strict=True)]
        src, dst = ([piece.clone() for piece in ids.split_with_sizes(sizes)] for ids in ends)
        by_relation.append(list(map(Adjacency.from_coo, src, dst, counts[SRC], counts[DST])))
        for piece in by_relation[-1]:
            piece.inherit([relation], are_whole=False)
    if torch.stack(strays).any():
        raise InputError(_NO_BATCH)
    by_graph = zip(zip(*node_counts, strict=True), zip(*by_relation, strict=True), strict=True)
    return [Graph(graph.endpoints, list(counts), list(relations)) for counts, relations in by_graph]


def part(
    graph: Graph,
    counts: Sequence[int],
    first_nodes: Sequence[int],
    sizes: Sequence[int],
    first_edges: Sequence[int],
    drift: Tensor | None = None,
) -> Graph:
    """Cuts one graph out of a union. One wait checks its edges, as the sizes are the user's, and that `drift` is 0."""
    ends = [
        relation.ids(side)[start : start + size] - first_nodes[pair[side]]
        for relation, pair, size, start in zip(graph.relations, graph.endpoints, sizes, first_edges, strict=True)
        for side in (SRC, DST)
    ]
    stats = id_stats(ends if drift is None else [*ends, drift], count_repeats=True)
    if drift is not None and stats[-1].extreme:
        raise InputError(_NO_BATCH)
    relations = [
        checked_coo(ends[at], ends[at + 1], (counts[s], counts[d]), stats=stats[at : at + 2], is_private=True)
        for at, (s, d) in zip(range(0, len(ends), 2), graph.endpoints, strict=True)
    ]
    return Graph(graph.endpoints, counts, relations, graph.allowed)
