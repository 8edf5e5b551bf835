"""Patterns made of some of another's rows."""

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.plugin.sparse.checks import check_tensor
from dgl_hip_ops.plugin.sparse.pattern import Pattern
from dgl_hip_ops.primitives.common.checks import (
    WEIGHT_DTYPES,
    as_edge_values,
    as_fanout,
    as_ids,
    check_device,
    narrow_ids,
)
from dgl_hip_ops.primitives.common.keys import derive_key, next_key
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.sample_weighted import sample


def _as_ids_like(others: Tensor, name: str, ids: Tensor) -> Tensor:
    check_tensor(name, ids)
    check_device(name, ids, others.device)
    return narrow_ids(name, as_ids(name, ids), others.dtype)


def pick_from_rows(
    matrix: Csr, columns: int, rows: Tensor, fanout: int = -1, replace: bool = False, weights: Tensor | None = None
) -> tuple[Pattern, Tensor]:
    """Row i of the result has `fanout` entries of rows[i], or with -1 all. Also returns which entries they are."""
    rows = _as_ids_like(matrix.indptr, "ids", rows)
    fanout = as_fanout("fanout", fanout, replace, len(rows))
    if weights is not None:
        weights = as_edge_values("val", weights if weights.dtype in WEIGHT_DTYPES else weights.double(), matrix.nnz)
    key = 0 if fanout == -1 else derive_key(next_key(), 0)
    picks = sample(matrix, rows, weights, fanout, replace, key, "ids")
    csr = Csr(picks.offsets.to(rows.dtype), picks.cols, None, len(picks.cols))
    return Pattern(Adjacency.from_csr(0, csr, len(rows), columns), "csr"), picks.edge_ids


def drop_empty_rows(pattern: Pattern, leading: Tensor | None) -> tuple[Pattern, Tensor]:
    """Keeps the `leading` rows, and then the others that have entries, ascending. Also returns their old ids."""
    rows = pattern.edges.ids(0)
    leading = rows[:0] if leading is None else _as_ids_like(rows, "leading_indices", leading)
    kept, places = torch.cat([leading, rows]).unique(return_inverse=True)
    leading_places, row_places = places.split([len(leading), len(rows)])
    follows = torch.ones_like(kept, dtype=torch.bool).index_fill_(0, leading_places, False)
    old_ids = torch.cat([leading, kept[follows]])
    if len(old_ids) != len(kept):
        raise InputError(f"leading_indices must be distinct, but {len(old_ids) - len(kept)} of them are repeats")
    new_rows = old_ids.argsort().to(rows.dtype)[row_places]
    return Pattern(Adjacency.from_coo(new_rows, pattern.edges.ids(1), len(old_ids), pattern.shape[1])), old_ids
