"""The conversions in torch. See the package for what each computes."""

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.sparse import Csr


def coo_to_csr(
    rows: Tensor, cols: Tensor, edge_ids: Tensor | None, num_rows: int, num_cols: int
) -> tuple[Tensor, Tensor, Tensor]:
    sorted_rows, order = rows.sort(stable=True)
    return (
        compress_rows(sorted_rows, num_rows),
        cols[order],
        order.to(rows.dtype) if edge_ids is None else edge_ids[order],
    )


def csr_transpose(csr: Csr, num_cols: int) -> tuple[Tensor, Tensor, Tensor]:
    return coo_to_csr(csr.indices, expand_rows(csr.indptr, csr.nnz), csr.edge_ids, num_cols, len(csr.indptr) - 1)


def compress_rows(rows: Tensor, num_rows: int) -> Tensor:
    bounds = torch.arange(num_rows + 1, device=rows.device, dtype=rows.dtype)
    return torch.searchsorted(rows, bounds, out_int32=rows.dtype is torch.int32)


def expand_rows(indptr: Tensor, nnz: int) -> Tensor:
    return torch.repeat_interleave(indptr.diff(), output_size=nnz)
