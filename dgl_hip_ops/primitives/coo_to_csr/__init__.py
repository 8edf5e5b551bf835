"""Conversions between COO and CSR: DGL's COOToCSR and back. Their results are cached, so none is replayable."""

from collections.abc import Iterator

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.examples import EDGES, MANY, NODES, skewed_csr, skewed_ids
from dgl_hip_ops.primitives.common.library import register
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.coo_to_csr import launch, reference


def _fake_csr(ids: Tensor, num_rows: int) -> tuple[Tensor, Tensor, Tensor]:
    return ids.new_empty(num_rows + 1), ids.new_empty(ids.shape), ids.new_empty(ids.shape)


def _coo_examples() -> Iterator[tuple[Tensor, Tensor, int, int]]:
    for nnz, dtype in ((EDGES, torch.int32), (MANY, torch.int64)):
        yield skewed_ids(nnz, dtype), skewed_ids(nnz, dtype), NODES, NODES


@register(fake=lambda rows, cols, num_rows, _: _fake_csr(rows, num_rows), examples=_coo_examples, replayable=False)
def coo_to_csr(rows: Tensor, cols: Tensor, num_rows: int, num_cols: int, /) -> tuple[Tensor, Tensor, Tensor]:
    """A stable sort of (nnz,) entries by row: the (num_rows + 1,) indptr, the columns, and where each entry was."""
    return backend(rows.device, launch.coo_to_csr, reference.coo_to_csr)(rows, cols, None, num_rows, num_cols)


@register(
    fake=lambda csr, num_cols: _fake_csr(csr.indices, num_cols),
    examples=lambda: [(skewed_csr(), NODES)],
    replayable=False,
)
def csr_transpose(csr: Csr, num_cols: int, /) -> tuple[Tensor, Tensor, Tensor]:
    """The (num_cols + 1,) indptr, the (nnz,) indices and the edge ids of the transpose. Each of its rows ascends."""
    return backend(csr.indptr.device, launch.csr_transpose, reference.csr_transpose)(csr, num_cols)


@register(
    fake=lambda rows, num_rows: rows.new_empty(num_rows + 1),
    examples=lambda: [(skewed_ids().sort().values, NODES)],
    replayable=False,
)
def compress_rows(rows: Tensor, num_rows: int, /) -> Tensor:
    """The (num_rows + 1,) indptr of (nnz,) ascending row ids."""
    return backend(rows.device, launch.compress_rows, reference.compress_rows)(rows, num_rows)


@register(
    fake=lambda indptr, nnz: indptr.new_empty(nnz), examples=lambda: [(skewed_csr().indptr, EDGES)], replayable=False
)
def expand_rows(indptr: Tensor, nnz: int, /) -> Tensor:
    """The (nnz,) row of each entry of a CSR."""
    return backend(indptr.device, launch.expand_rows, reference.expand_rows)(indptr, nnz)


@register(
    fake=lambda values, _: values.new_empty(values.shape),
    examples=lambda: [(skewed_ids(), skewed_csr().edge_ids)],
    replayable=False,
)
def in_edge_order(values: Tensor, edge_ids: Tensor, /) -> Tensor:
    """(nnz,) values in the order of a CSR's entries, put in the order of their edge ids."""
    return torch.empty_like(values).index_put_((edge_ids,), values)
