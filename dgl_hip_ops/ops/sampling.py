"""Row-wise sampling."""

from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.ops.arrays import Array, to_torch
from dgl_hip_ops.ops.matrices import Coo, Csr, Matrix, check_matrix
from dgl_hip_ops.primitives.common.checks import as_edge_values, as_fanout, check_device
from dgl_hip_ops.primitives.common.keys import derive_key, next_key
from dgl_hip_ops.primitives.pick import Picks
from dgl_hip_ops.primitives.sample_weighted import sample


def as_coo(matrix: Matrix, picks: Picks) -> Coo:
    """The picked entries as a Coo of the matrix's shape and kind."""
    return Coo._of(picks.rows, picks.cols, (matrix.num_rows, matrix.num_cols), picks.edge_ids, matrix._kind)


def csr_row_wise_sampling(
    matrix: Csr, rows: Array, fanout: int, weights: Array | None = None, replace: bool = False
) -> Coo:
    """Picks `fanout` entries from each of `rows`, by a weight or a mask for each edge id.

    Entries are drawn one after another in proportion to their weights, and never with a weight of zero. A negative,
    infinite or NaN weight in one of the rows is an error. The rest is as in csr_row_wise_sampling_uniform.
    """
    check_matrix(matrix, Csr)
    ids = matrix._as_ids("rows", rows)
    fanout = as_fanout("fanout", fanout, replace, ids.shape[0])
    if weights is not None:
        weights = to_torch(weights)
        if not isinstance(weights, Tensor):
            raise InputError(f"weights must be an array, but got {type(weights).__name__}")
        check_device("weights", weights, ids.device)
        edges = matrix._num_edge_ids() if matrix._data is None else max(matrix._num_edge_ids(), len(weights))
        weights = as_edge_values("weights", weights, edges)
    return as_coo(matrix, sample(matrix._by_row(), ids, weights, fanout, replace, derive_key(next_key(), 0), "rows"))


def csr_row_wise_sampling_uniform(matrix: Csr, rows: Array, fanout: int, replace: bool = False) -> Coo:
    """Picks `fanout` entries from each of `rows`, every subset being equally likely.

    Returns their rows, columns and edge ids, grouped in the order of `rows`. A row of at most
    `fanout` entries is taken whole, unless replacing; a fanout of -1 takes every row whole.
    Costs O(fanout) a row. After `seed`, the picks are the same on every device.
    """
    return csr_row_wise_sampling(matrix, rows, fanout, None, replace)
