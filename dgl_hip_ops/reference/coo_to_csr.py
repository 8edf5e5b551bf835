"""COO to CSR and back."""

import torch
from torch import Tensor

from dgl_hip_ops.layouts import Compressed


def coo_to_csr(rows: Tensor, cols: Tensor, edge_ids: Tensor | None, num_rows: int, num_cols: int) -> Compressed:
    sorted_rows, order = rows.sort(stable=True)
    moved_ids = order.to(rows.dtype) if edge_ids is None else edge_ids[order]
    return Compressed(compress_rows(sorted_rows, num_rows), cols[order], moved_ids, len(rows))


def transpose(matrix: Compressed, num_cols: int) -> Compressed:
    rows = expand_rows(matrix.indptr, matrix.entries)
    return coo_to_csr(matrix.indices, rows, matrix.edge_ids, num_cols, len(matrix.indptr) - 1)


def compress_rows(rows: Tensor, num_rows: int) -> Tensor:
    bounds = torch.arange(num_rows + 1, device=rows.device, dtype=rows.dtype)
    return torch.searchsorted(rows, bounds, out_int32=rows.dtype is torch.int32)


def expand_rows(indptr: Tensor, entries: int) -> Tensor:
    return torch.repeat_interleave(indptr.diff(), output_size=entries)
