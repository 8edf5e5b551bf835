"""Questions about one relation's edges and degrees."""

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.formats.adjacency import Adjacency
from dgl_hip_ops.formats.named import FORMAT_SIDES
from dgl_hip_ops.graph.graph import Edges, Graph
from dgl_hip_ops.operators.common.sparse import DST, SRC
from dgl_hip_ops.operators.coo_to_csr import expand_rows
from dgl_hip_ops.operators.pick import ragged
from dgl_hip_ops.operators.sample_rows import whole_rows
from dgl_hip_ops.operators.validate import check_ranges

_END_NAMES = ("u", "v")
_FORMAT_OF_SIDE = ("csr", "csc")


def oriented(side: int, rows: Tensor, cols: Tensor, ids: Tensor) -> Edges:
    """Entries of the CSR by that side, as edges."""
    return Edges(rows, cols, ids) if side == SRC else Edges(cols, rows, ids)


def in_id_order(graph: Graph, etype: int) -> Edges:
    """Every edge of the relation, by edge id."""
    relation = graph.relations[etype]
    return Edges(relation.ids(SRC), relation.ids(DST), graph.arange(relation.num_edges))


def in_stored_order(graph: Graph, etype: int) -> Edges:
    """By the COO if there is one, then the CSC, then the CSR."""
    created, relation = graph.created(etype), graph.relations[etype]
    side = FORMAT_SIDES.get(created[-1], DST)
    if "coo" in created or (csr := relation.csr(side)).edge_ids is None:
        return in_id_order(graph, etype)
    rows = expand_rows(csr.indptr, csr.nnz)
    return oriented(side, rows, csr.indices, csr.edge_ids)


def in_pair_order(graph: Graph, etype: int) -> Edges:
    """Every edge of the relation, by source and then by destination."""
    relation = graph.relations[etype]
    order = relation.sorted_pairs()[1]
    return Edges(relation.ids(SRC)[order], relation.ids(DST)[order], order.clone())


def find_edges(relation: Adjacency, ids: Tensor) -> Edges:
    """The endpoints of (n,) edges."""
    check_ranges([("the edge id array", ids, relation.num_edges)])
    return Edges(relation.ids(SRC).index_select(0, ids), relation.ids(DST).index_select(0, ids), ids)


def incident_edges(graph: Graph, etype: int, side: int, nodes: Tensor) -> Edges:
    """All edges at that side's `nodes`, node by node."""
    graph.require(f"finding {('out', 'in')[side]}-edges", _FORMAT_OF_SIDE[side], "coo")
    picks = whole_rows(graph.relations[etype].csr(side), nodes, _END_NAMES[side])
    return oriented(side, picks.rows, picks.cols, picks.edge_ids)


def degrees(graph: Graph, etype: int, side: int, nodes: Tensor | None) -> Tensor:
    """Of all nodes, if none are given."""
    graph.require(f"finding {('out', 'in')[side]}-degrees", _FORMAT_OF_SIDE[side], "coo")
    relation = graph.relations[etype]
    if nodes is None:
        return relation.degrees(side)
    check_ranges([(_END_NAMES[side], nodes, relation.num_nodes(side))])
    indptr = relation.csr(side).indptr
    return indptr[1:].index_select(0, nodes) - indptr.index_select(0, nodes)


def _matches(relation: Adjacency, src: Tensor, dst: Tensor) -> tuple[Tensor, Tensor]:
    """For each pair, where its edges start in `sorted_pairs`, and how many there are."""
    if len(src) != len(dst) and 1 not in (len(src), len(dst)):
        raise InputError(f"u and v must be equally long, or one a single node, but have {len(src)} and {len(dst)} ids")
    check_ranges([("u", src, relation.num_nodes(SRC)), ("v", dst, relation.num_nodes(DST))])
    keys, wanted = relation.sorted_pairs()[0], relation.pair_keys(src, dst)
    starts = torch.searchsorted(keys, wanted)
    return starts, torch.searchsorted(keys, wanted, right=True) - starts


def has_edges_between(relation: Adjacency, src: Tensor, dst: Tensor) -> Tensor:
    """(n,) bools for n pairs of nodes."""
    return _matches(relation, src, dst)[1] > 0


def first_edge_between(relation: Adjacency, src: Tensor, dst: Tensor) -> Tensor:
    """The lowest edge id for each pair, or -1."""
    starts, counts = _matches(relation, src, dst)
    if not relation.num_edges:
        return torch.full_like(starts, -1, dtype=src.dtype)
    return relation.sorted_pairs()[1][starts.clamp(max=relation.num_edges - 1)].where(counts > 0, -1)


def all_edges_between(relation: Adjacency, src: Tensor, dst: Tensor) -> Edges:
    """Every edge between each of n pairs of nodes, pair by pair."""
    starts, counts = _matches(relation, src, dst)
    found = ragged(counts)
    ids = relation.sorted_pairs()[1][starts[found.groups] + found.places]
    return Edges(relation.ids(SRC)[ids], relation.ids(DST)[ids], ids)


def has_parallel_edges(relation: Adjacency) -> bool:
    """Whether two edges join the same pair of nodes."""
    return bool((relation.sorted_pairs()[0].diff() == 0).any())
