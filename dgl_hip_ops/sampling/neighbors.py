"""One hop of neighbour sampling."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.graph import queries, subgraphs
from dgl_hip_ops.graph.graph import Graph, PerType
from dgl_hip_ops.graph.subgraphs import Subgraph
from dgl_hip_ops.primitives.common.checks import as_fanout
from dgl_hip_ops.primitives.common.keys import derive_key, next_key
from dgl_hip_ops.primitives.common.sparse import DST, Csr
from dgl_hip_ops.primitives.pick import Picker, Picks, pickers, row_wise_per_etype_pick, row_wise_pick, without_edges
from dgl_hip_ops.primitives.sample_rows import naming_bad_values
from dgl_hip_ops.primitives.sample_weighted import sample
from dgl_hip_ops.primitives.validate import check_ranges


class Rule(NamedTuple):
    """How to sample, but for the fanouts. Weights and excluded edge ids are by relation."""

    side: int
    replace: bool
    weights: PerType
    excluded: PerType


def require_side(graph: Graph, side: int) -> None:
    """Raises unless the graph allows a format that sampling from that side can use."""
    if side == DST:
        graph.require("sampling in-edges", "csc", "coo")
    else:
        graph.require("sampling out-edges", "csr", "coo")


def seeded_rows(graph: Graph, seeds: PerType, side: int) -> Iterator[tuple[Csr | None, Tensor]]:
    """Each relation's matrix and the seeds among its rows. No csr is built for no seeds."""
    require_side(graph, side)
    used = {pair[side] for pair in graph.endpoints}
    check_ranges(
        [("nodes", ids, graph.num_nodes[t]) for t, ids in enumerate(seeds) if ids is not None and t not in used]
    )
    for relation, pair in zip(graph.relations, graph.endpoints, strict=True):
        rows = seeds[pair[side]]
        yield (None, graph.no_ids()) if rows is None or not rows.shape[0] else (relation.csr(side), rows)


def no_picks(rows: Tensor) -> Picks:
    """Empty picks, from an empty array of rows."""
    return Picks(rows.new_zeros(1, dtype=torch.int64), rows, rows, rows)


def _pick_neighbors(graph: Graph, seeds: PerType, fanouts: Sequence[int], rule: Rule, key: int) -> list[Picks]:
    """Picks each relation's edges. Excluded ones are removed after the pick, so rows may come back short."""
    found = []
    for etype, (csr, rows) in enumerate(seeded_rows(graph, seeds, rule.side)):
        fanout = as_fanout("fanout", fanouts[etype], rule.replace, rows.shape[0])
        if csr is None:
            found.append(no_picks(rows))
        else:
            picks = sample(csr, rows, rule.weights[etype], fanout, rule.replace, derive_key(key, etype), "nodes")
            found.append(without_edges(picks, rule.excluded[etype]))
    return found


def frontier(graph: Graph, side: int, found: Sequence[Picks]) -> Subgraph:
    """Each relation's picks as a graph with all the nodes."""
    return subgraphs.of_edges(
        graph, [queries.oriented(side, picks.rows, picks.cols, picks.edge_ids) for picks in found]
    )


def sample_neighbors(graph: Graph, seeds: PerType, fanouts: Sequence[int], rule: Rule) -> Subgraph:
    """Samples one hop from (n,) seeds of each type, with a fanout for each relation."""
    return frontier(graph, rule.side, _pick_neighbors(graph, seeds, fanouts, rule, next_key()))


def select_top(
    graph: Graph, seeds: PerType, ks: Sequence[int], side: int, weights: Sequence[Tensor], ascending: bool
) -> Subgraph:
    """Each seed's k edges of the largest or least (nnz,) weights."""
    found = []
    for (csr, rows), k, values in zip(seeded_rows(graph, seeds, side), ks, weights, strict=True):
        picker = pickers.top(values, as_fanout("k", k), ascending)
        if csr is None:
            found.append(no_picks(rows))
            continue
        with naming_bad_values("nodes", csr, rows):
            found.append(row_wise_pick(csr, rows, picker, 0))
    return frontier(graph, side, found)


def sample_by_type(
    graph: Graph,
    seeds: Tensor,
    side: int,
    type_starts: Tensor,
    picker: Picker,
    weights: Tensor | None,
    sorted_by_type: bool,
) -> Subgraph:
    """Samples each edge type on its own, in a graph of one relation whose edge ids are grouped by original type."""
    require_side(graph, side)
    csr = graph.relations[0].csr(side)
    with naming_bad_values("nodes", csr, seeds, weights):
        return frontier(
            graph, side, [row_wise_per_etype_pick(csr, seeds, type_starts, picker, next_key(), sorted_by_type)]
        )
