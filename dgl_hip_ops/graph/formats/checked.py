"""Makes an Adjacency from arrays that a user gave, and checks them first."""

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.formats.adjacency import Adjacency, savable
from dgl_hip_ops.primitives.common.checks import check_count
from dgl_hip_ops.primitives.common.library import is_traced
from dgl_hip_ops.primitives.common.sparse import DST, SRC, Csr
from dgl_hip_ops.primitives.validate import IdStats, check_extreme, check_ranges, checked_ids, id_stats
from dgl_hip_ops.runtime import tuning_of


def _check_counts(shape: tuple[int, int], num_edges: int, dtype: torch.dtype) -> None:
    check_count("the number of source nodes (rows)", shape[SRC], dtype)
    check_count("the number of destination nodes (columns)", shape[DST], dtype)
    check_count("the number of edges", num_edges, dtype)


def checked_coo(
    src: Tensor,
    dst: Tensor,
    shape: tuple[int, int],
    names: tuple[str, str] = ("src", "dst"),
    stats: list[IdStats] | None = None,
    is_private: bool = False,
) -> Adjacency:
    """Makes a relation from (nnz,) endpoints. Checking them takes one wait, or none given their `stats`.

    They are private if no user can write to them before their formats are built.
    """
    if src.shape != dst.shape:
        raise InputError(f"{names[0]} and {names[1]} must be equally long, but have {len(src)} and {len(dst)} ids")
    _check_counts(shape, src.shape[0], src.dtype)
    if stats is None and is_traced():
        src, dst = checked_ids(src, names[SRC], shape[SRC], False), checked_ids(dst, names[DST], shape[DST], False)
        return Adjacency.from_coo(src, dst, *shape)
    adjacency = Adjacency.from_coo(src, dst, *shape)
    for side, name, found in zip(adjacency.sides, names, stats or id_stats([src, dst], True), strict=True):
        check_extreme(name, found, adjacency.num_edges, side.num_nodes)
        side.is_sorted, side.max_degree, side.lends_ids = (
            is_private and found.is_sorted,
            found.max_repeats,
            not is_private,
        )
    return adjacency


def checked_csr(
    side: int, indptr: Tensor, indices: Tensor, edge_ids: Tensor | None, shape: tuple[int, int]
) -> Adjacency:
    """Checks the matrix whose rows are `side`, and makes it a relation. The (nnz,) edge ids must be a permutation."""
    nnz = indices.shape[0]
    _check_counts(shape, nnz, indptr.dtype)
    if is_traced() or not _is_valid(indptr, indices, edge_ids, shape[side], shape[1 - side]):
        indptr = checked_ids(indptr, "indptr", nnz, True)
        if indptr.shape[0] - 1 != shape[side]:
            raise InputError(f"indptr has {len(indptr) - 1} rows, but there are {shape[side]} nodes")
        indices = checked_ids(indices, "indices", shape[1 - side], False)
        if edge_ids is not None:
            _check_permutation(edge_ids, nnz)
    edge_ids = None if edge_ids is None else savable(edge_ids)
    return Adjacency.from_csr(side, Csr(savable(indptr), savable(indices), edge_ids, nnz), *shape)


def _is_valid(indptr: Tensor, indices: Tensor, edge_ids: Tensor | None, num_rows: int, num_cols: int) -> bool:
    """Whether one wait shows a CSR to be valid. If not, the checks that name a fault run: five waits, less memory."""
    nnz, arrays = indices.shape[0], [indptr, indptr[:1], indices]
    if not nnz or indptr.shape[0] != num_rows + 1:
        return False
    if edge_ids is not None:  # an id that is out of range or repeated leaves another unused
        if edge_ids.shape[0] != nnz or nnz > tuning_of(indptr.device).check_csr_at_once_up_to:
            return False
        arrays.append(indices.new_ones(nnz + 2).index_fill_(0, edge_ids.clamp(-1, nnz).long(), 0)[:nnz])
    offsets, first, columns, *unused = id_stats(arrays)
    are_zero = not any([found.extreme for found in (first, *unused)])
    return are_zero and offsets.is_sorted and offsets.extreme == nnz and 0 <= columns.extreme < num_cols


def _check_permutation(edge_ids: Tensor, nnz: int) -> None:
    if len(edge_ids) != nnz:
        raise InputError(f"there must be an edge id for each of {nnz} entries, but there are {len(edge_ids)}")
    check_ranges([("the edge id array", edge_ids, nnz)])
    unused = torch.ones_like(edge_ids, dtype=torch.bool)
    unused[edge_ids] = False
    if len(missing := unused.nonzero()):
        raise InputError(f"the edge id array must hold each id once, but lacks {int(missing[0])}")
