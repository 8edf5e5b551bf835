"""The object inside a dgl.sparse.SparseMatrix, and its constructors. DGL's Python fixes the methods' names."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.formats.checked import checked_coo, checked_csr
from dgl_hip_ops.operators.common.checks import as_ids, check_count, check_device, narrow_ids
from dgl_hip_ops.plugin.sparse import operators, selection
from dgl_hip_ops.plugin.sparse.checks import check_dim, check_tensor, entry_point
from dgl_hip_ops.plugin.sparse.pattern import COMPRESSED_LAYOUTS, Pattern, Shape

STORED_VERSION = 1


class Matrix:
    """A pattern, and a scalar or a vector for each of its entries: `values` is (nnz,) or (nnz, batch)."""

    __slots__ = ("pattern", "values")

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        self.pattern, self.values = pattern, values

    def val(self) -> Tensor:
        return self.values

    def nnz(self) -> int:
        return self.pattern.nnz

    def device(self) -> torch.device:
        return self.values.device

    def shape(self) -> Shape:
        return self.pattern.shape

    def coo(self) -> tuple[Tensor, Tensor]:
        indices = self.pattern.indices
        return indices[0], indices[1]

    def indices(self) -> Tensor:
        return self.pattern.indices

    def csr(self) -> tuple[Tensor, Tensor, Tensor | None]:
        return self._compressed(0)

    def csc(self) -> tuple[Tensor, Tensor, Tensor | None]:
        return self._compressed(1)

    def _compressed(self, dim: int) -> tuple[Tensor, Tensor, Tensor | None]:
        """The third is which value each index has. As in DGL, only the layout that was given may omit it."""
        matrix = self.pattern.compressed(dim)
        if self.pattern.layout in (COMPRESSED_LAYOUTS[dim], "diag"):
            return matrix.indptr, matrix.indices, None
        order = matrix.edge_ids
        if order is None:
            order = torch.arange(self.pattern.nnz, dtype=self.pattern.id_dtype, device=self.values.device)
        return matrix.indptr, matrix.indices, order

    def is_diag(self) -> bool:
        return self.pattern.layout == "diag"

    def transpose(self) -> "Matrix":
        return Matrix(self.pattern.transposed(), self.values)

    @entry_point
    def has_duplicate(self) -> bool:
        return not self.pattern.is_unique()

    @entry_point
    def coalesce(self) -> "Matrix":
        keys, values = operators.sum_by_key(self.pattern.keys(), self.values)
        return Matrix(Pattern.from_keys(keys, self.pattern.shape, self.pattern.id_dtype), values)

    @entry_point
    def index_select(self, dim: int, ids: Tensor) -> "Matrix":
        return self._pick(dim, ids)

    @entry_point
    def range_select(self, dim: int, start: int, end: int | None) -> "Matrix":
        size = self.pattern.shape[dim]
        end = size if end is None else end
        if not 0 <= start <= end <= size:
            raise InputError(f"the slice must lie within 0:{size}, but is {start}:{end}")
        return self._pick(dim, torch.arange(start, end, dtype=self.pattern.id_dtype, device=self.values.device))

    @entry_point
    def sample(self, dim: int, fanout: int, ids: Tensor, replace: bool, bias: bool) -> "Matrix":
        check_dim(dim)
        picked = self._pick(dim, ids, fanout, bool(replace), self.values if bias else None)
        return Matrix(Pattern(picked.pattern.edges), picked.values)  # a sample counts as a COO in DGL

    def _pick(self, dim: int, *how: Any) -> "Matrix":
        pattern, entries = selection.pick_from_rows(self.pattern.transposed() if dim else self.pattern, *how)
        return Matrix(pattern.transposed() if dim else pattern, self.values.index_select(0, entries))

    def __getstate__(self) -> dict[str, Any]:
        layout = self.pattern.layout
        if layout in COMPRESSED_LAYOUTS:
            arrays = list(self._compressed(COMPRESSED_LAYOUTS.index(layout))[:2])
        else:
            arrays = [self.indices()] if layout == "coo" else []
        return {
            "version": STORED_VERSION,
            "layout": layout,
            "arrays": arrays,
            "val": self.values,
            "shape": self.shape(),
        }

    @entry_point
    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != STORED_VERSION:
            raise InputError(f"this sparse matrix has format version {state['version']}: upgrade dgl_hip_ops")
        layout, arguments = state["layout"], (*state["arrays"], state["val"], state["shape"])
        if layout in COMPRESSED_LAYOUTS:
            built = from_csr(COMPRESSED_LAYOUTS.index(layout), *arguments)
        else:
            built = from_coo(*arguments) if layout == "coo" else from_diag(*arguments)
        self.pattern, self.values = built.pattern, built.values


def _as_shape(shape: Sequence[Any]) -> Shape:
    try:
        rows, columns = map(operator.index, shape)
    except (TypeError, ValueError):
        raise InputError(f"shape must be two integers, but is {shape}") from None
    check_count("the number of rows", rows, torch.int64)
    check_count("the number of columns", columns, torch.int64)
    return rows, columns


def _typed_if_empty(ids: Tensor) -> Tensor:
    """torch.tensor([]) holds floats."""
    return ids.long() if ids.is_floating_point() and not ids.numel() else ids


def with_values(pattern: Pattern, values: Tensor) -> Matrix:
    """Checks that `values` has a row for each entry, on the pattern's device."""
    check_tensor("val", values)
    if values.shape[:1] != (pattern.nnz,):
        raise InputError(f"val must have a row for each of {pattern.nnz} entries, but has shape {tuple(values.shape)}")
    check_device("val", values, pattern.edges.device)
    return Matrix(pattern, values)


def from_coo(indices: Tensor, values: Tensor, shape: Sequence[Any]) -> Matrix:
    """indices: (2, nnz), which the matrix shares."""
    check_tensor("indices", indices)
    if indices.dim() != 2 or len(indices) != 2:
        raise InputError(f"indices must have shape (2, nnz), but has shape {tuple(indices.shape)}")
    ids = _typed_if_empty(indices)
    rows, columns = as_ids("indices", ids[0]), as_ids("indices", ids[1])
    pattern = Pattern(checked_coo(rows, columns, _as_shape(shape), ("row", "col")))
    pattern.indices = ids
    return with_values(pattern, values)


def from_csr(dim: int, indptr: Tensor, indices: Tensor, values: Tensor, shape: Sequence[Any]) -> Matrix:
    """From a CSR (dim 0) or a CSC (dim 1), whose arrays the matrix shares."""
    check_tensor("indptr", indptr)
    check_tensor("indices", indices)
    check_device("indices", indices, indptr.device)
    indices = as_ids("indices", _typed_if_empty(indices))
    indptr = narrow_ids("indptr", as_ids("indptr", indptr), indices.dtype)
    edges = checked_csr(dim, indptr, indices, None, _as_shape(shape))
    return with_values(Pattern(edges, COMPRESSED_LAYOUTS[dim]), values)


def from_diag(values: Tensor, shape: Sequence[Any]) -> Matrix:
    """values: a row for each of min(shape) entries."""
    return with_values(Pattern.diagonal(_as_shape(shape), values.device), values)


def val_like(a: Matrix, values: Tensor) -> Matrix:
    """Other values on the same pattern."""
    return with_values(a.pattern, values)


def compact(a: Matrix, dim: int, leading: Tensor | None) -> tuple[Matrix, Tensor]:
    """Drops the empty rows (dim 0) or columns (dim 1). Also returns the old ids of those kept."""
    check_dim(dim)
    pattern, old_ids = selection.drop_empty_rows(a.pattern.transposed() if dim else a.pattern, leading)
    return Matrix(pattern.transposed() if dim else pattern, a.values), old_ids
