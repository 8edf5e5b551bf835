"""Questions about one relation's edges and degrees."""

from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.formats.lending import lent_arrays
from dgl_hip_ops.graph.formats.named import FORMAT_SIDES, copy_formats
from dgl_hip_ops.graph.formats.watching import derived
from dgl_hip_ops.graph.graph import Edges, Graph
from dgl_hip_ops.primitives.common.sparse import DST, SRC, Csr
from dgl_hip_ops.primitives.coo_to_csr import coo_to_csr, csr_transpose, expand_rows
from dgl_hip_ops.primitives.lookup import find_degrees, find_endpoints, find_pairs
from dgl_hip_ops.primitives.pick import ragged
from dgl_hip_ops.primitives.sample_rows import whole_rows
from dgl_hip_ops.primitives.validate import check_ranges
from dgl_hip_ops.runtime import tuning_of
from dgl_hip_ops.runtime.streams import Shared

_END_NAMES = ("u", "v")
_FORMAT_OF_SIDE = ("csr", "csc")


def oriented(side: int, rows: Tensor, cols: Tensor, ids: Tensor) -> Edges:
    """Entries of the CSR by that side, as edges."""
    return Edges(rows, cols, ids) if side == SRC else Edges(cols, rows, ids)


def in_id_order(graph: Graph, etype: int) -> Edges:
    """Every edge of the relation, by edge id."""
    relation = graph.relations[etype]
    return Edges(relation.ids(SRC), relation.ids(DST), graph.arange(relation.num_edges))


def stored_format(graph: Graph, etype: int) -> str:
    """The format whose order the edges are listed in: the COO if there is one, then the CSC, then the CSR.

    A matrix in the order of the edge ids counts as a COO.
    """
    created = graph.created(etype)
    is_coo = "coo" in created or graph.relations[etype].csr(FORMAT_SIDES[created[-1]]).edge_ids is None
    return "coo" if is_coo else created[-1]


def in_stored_order(graph: Graph, etype: int) -> Edges:
    """Every edge of the relation, as its `stored_format` has them."""
    if (name := stored_format(graph, etype)) == "coo":
        return in_id_order(graph, etype)
    csr = graph.relations[etype].csr(side := FORMAT_SIDES[name])
    rows = expand_rows(csr.indptr, csr.nnz)
    return oriented(side, rows, csr.indices, graph.edge_ids_of(csr))


def _pair_keys(relation: Adjacency, src: Tensor, dst: Tensor) -> Tensor:
    """One int64 for each pair of nodes, which sorts by source and then by destination."""
    if (pairs := relation.sizes[SRC] * relation.sizes[DST]) >= 2**63:
        raise InputError(f"looking up edges by their ends needs fewer than 2^63 node pairs, but there are {pairs}")
    return src.long() * relation.sizes[DST] + dst


def sorted_pairs(graph: Graph, etype: int) -> tuple[Tensor, Tensor]:
    """The edges' (nnz,) pair keys in ascending order, and the edge that has each. They are cached."""
    relation = graph.relations[etype]

    def build() -> Shared[tuple[Tensor, Tensor]]:
        keys, order = _pair_keys(relation, relation.ids(SRC), relation.ids(DST)).sort(stable=True)
        return Shared((keys, order.to(relation.id_dtype)), relation.device)

    return derived(graph.derived, ("pairs", etype), lent_arrays(relation, "coo"), build).get()


def in_pair_order(graph: Graph, etype: int) -> Edges:
    """Every edge of the relation, by source and then by destination."""
    relation = graph.relations[etype]
    order = sorted_pairs(graph, etype)[1]
    return Edges(relation.ids(SRC)[order], relation.ids(DST)[order], order.clone())


def find_edges(relation: Adjacency, ids: Tensor, checks: bool = True) -> Edges:
    """The endpoints of (n,) edges. Without `checks` it does not wait, and an id out of range gives -1."""
    return Edges(*find_endpoints(relation.ids(SRC), relation.ids(DST), ids, checks), ids)


def incident_edges(graph: Graph, etype: int, side: int, nodes: Tensor) -> Edges:
    """All edges at that side's `nodes`, node by node."""
    graph.require(f"finding {('out', 'in')[side]}-edges", _FORMAT_OF_SIDE[side], "coo")
    if not nodes.shape[0]:
        return Edges(graph.no_ids(), graph.no_ids(), graph.no_ids())
    picks = whole_rows(graph.relations[etype].csr(side), nodes, _END_NAMES[side])
    return oriented(side, picks.rows, picks.cols, picks.edge_ids)


def degrees(graph: Graph, etype: int, side: int, nodes: Tensor | None) -> Tensor:
    """The degrees of `nodes` at that side, or of all nodes if none are given."""
    graph.require(f"finding {('out', 'in')[side]}-degrees", _FORMAT_OF_SIDE[side], "coo")
    relation = graph.relations[etype]
    if nodes is None:
        return relation.degrees(side)
    return find_degrees(relation.csr(side).indptr, nodes, _END_NAMES[side])


class Buckets(NamedTuple):
    """The nodes that have in-edges, in ascending order of their degree."""

    counts: dict[int, int]  # of nodes, by degree
    nodes: Tensor
    edge_ids: Tensor  # (nnz,): node by node, and ascending for each


def by_in_degree(relation: Adjacency) -> Buckets:
    """Groups the destinations by their degree."""
    (degrees, nodes), dst, count = relation.degrees(DST).sort(stable=True), relation.ids(DST), relation.num_nodes(DST)
    ranks = torch.empty_like(degrees).index_copy_(0, nodes, torch.arange(count, dtype=dst.dtype, device=dst.device))
    edge_ids = coo_to_csr(ranks.index_select(0, dst), dst, count, count)[2]
    counts = dict(torch.stack(degrees.unique_consecutive(return_counts=True), 1).tolist())
    isolated = counts.pop(0, 0)
    return Buckets(counts, nodes[isolated:].to(dst.dtype), edge_ids)


def _sort_rows(relation: Adjacency) -> Adjacency:
    num_src, num_dst, nnz = relation.sizes
    if relation.has_csr(DST) and not (relation.was_given(SRC) or relation.was_given(DST)):
        csc = relation.csr(DST)
    else:  # a matrix that was given need not have parallel edges in the order of their ids
        csc = Csr(*coo_to_csr(relation.ids(DST), relation.ids(SRC), num_dst, num_src), nnz)
    dtype = relation.id_dtype  # a large sort holds two copies of the edges, so it gets narrow ids
    narrow = torch.int32 if tuning_of(relation.device).small_sort_size < nnz and max(relation.sizes) < 2**31 else dtype
    indptr, indices, entries = csr_transpose(Csr(csc.indptr.to(narrow), csc.indices.to(narrow), None, nnz), num_src)
    edge_ids = entries.to(dtype) if csc.edge_ids is None else csc.edge_ids.index_select(0, entries)
    return Adjacency.from_csr(SRC, Csr(indptr.to(dtype), indices.to(dtype), edge_ids, nnz), num_src, num_dst)


def ascending_csr(graph: Graph, etype: int) -> Csr:
    """The relation's CSR with each row in ascending order, so that a pair is found by bisection. It is cached."""
    relation = graph.relations[etype]
    # DGL searches the matrix that a graph was made from, so it sees a write to that. One to a COO it would not.
    name = "coo" if relation.is_volatile() else "csr" if relation.lends_csr(SRC) else "csc"
    lent = lent_arrays(relation, name)

    def build() -> Adjacency:
        return _sort_rows(copy_formats(relation, [name]) if lent else relation)

    return derived(graph.derived, ("ascending", etype), lent, build).csr(SRC)


def _check_pairs(src: Tensor, dst: Tensor) -> None:
    if (lengths := (src.shape[0], dst.shape[0]))[SRC] != lengths[DST] and 1 not in lengths:
        raise InputError(f"u and v must be equally long, or one a single node, but have {len(src)} and {len(dst)} ids")


def first_edge_between(graph: Graph, etype: int, src: Tensor, dst: Tensor, must_exist: bool = False) -> Tensor:
    """The lowest edge id for each of n pairs of nodes, or -1."""
    _check_pairs(src, dst)
    return find_pairs(ascending_csr(graph, etype), graph.relations[etype].num_nodes(DST), src, dst, must_exist)


def has_edges_between(graph: Graph, etype: int, src: Tensor, dst: Tensor) -> Tensor:
    """Whether an edge joins each of n pairs of nodes, as (n,) bools."""
    return first_edge_between(graph, etype, src, dst) >= 0


def all_edges_between(graph: Graph, etype: int, src: Tensor, dst: Tensor) -> Edges:
    """Every edge between each of n pairs of nodes, pair by pair."""
    relation = graph.relations[etype]
    _check_pairs(src, dst)
    check_ranges([("u", src, relation.num_nodes(SRC)), ("v", dst, relation.num_nodes(DST))])
    (keys, order), wanted = sorted_pairs(graph, etype), _pair_keys(relation, src, dst)
    starts = torch.searchsorted(keys, wanted)
    found = ragged(torch.searchsorted(keys, wanted, right=True) - starts)
    return find_edges(relation, order[starts[found.groups] + found.places], False)


def has_parallel_edges(graph: Graph, etype: int) -> bool:
    """Whether two edges join the same pair of nodes."""
    return bool((sorted_pairs(graph, etype)[0].diff() == 0).any())
