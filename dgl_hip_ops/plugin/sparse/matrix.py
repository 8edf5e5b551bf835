"""The object inside a dgl.sparse.SparseMatrix, and its constructors. DGL's Python fixes the methods' names."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.plugin.sparse import operators, selection
from dgl_hip_ops.plugin.sparse.checks import check_dim, check_tensor, entry_point
from dgl_hip_ops.plugin.sparse.pattern import COMPRESSED_LAYOUTS, Pattern, Shape
from dgl_hip_ops.plugin.sparse.positions import Positions
from dgl_hip_ops.primitives.common.checks import as_ids, check_count, check_device, narrow_ids

STORED_VERSION = 1


class Matrix:
    """A pattern, and a scalar or a vector for each of its entries: `values` is (nnz,) or (nnz, batch)."""

    __slots__ = ("positions", "values")

    def __init__(self, where: Pattern | Positions, values: Tensor) -> None:
        """Puts values on a pattern or on positions. Matrices that share their positions also share writes to them."""
        self.positions, self.values = where if isinstance(where, Positions) else Positions(where), values

    @property
    def pattern(self) -> Pattern:
        """The pattern as it is now. Finding it may take a pass over the entries, so an operator asks once."""
        return self.positions.pattern()

    def val(self) -> Tensor:
        return self.values

    def nnz(self) -> int:
        return self.positions.last_seen.nnz

    def device(self) -> torch.device:
        return self.values.device

    def shape(self) -> Shape:
        return self.positions.last_seen.shape

    def coo(self) -> tuple[Tensor, Tensor]:
        indices = self.indices()
        return indices[0], indices[1]

    def indices(self) -> Tensor:
        return self.positions.arrays("coo")[0]

    def csr(self) -> tuple[Tensor, Tensor, Tensor | None]:
        return self._compressed(0)

    def csc(self) -> tuple[Tensor, Tensor, Tensor | None]:
        return self._compressed(1)

    def _compressed(self, dim: int) -> tuple[Tensor, Tensor, Tensor | None]:
        """The indptr, indices and each entry's place in the values. As in DGL, only the given layout may omit that."""
        indptr, indices, *order = self.positions.arrays(COMPRESSED_LAYOUTS[dim])
        return indptr, indices, order[0] if order else None

    def is_diag(self) -> bool:
        return self.positions.last_seen.layout == "diag"

    def transpose(self) -> "Matrix":
        return Matrix(self.pattern.transposed(), self.values)

    @entry_point
    def has_duplicate(self) -> bool:
        return not self.pattern.is_unique()

    @entry_point
    def coalesce(self) -> "Matrix":
        pattern = self.pattern
        keys, values = operators.sum_by_key(pattern.keys(), self.values)
        return Matrix(Pattern.from_keys(keys, pattern.shape, pattern.id_dtype), values)

    @entry_point
    def index_select(self, dim: int, ids: Tensor) -> "Matrix":
        return self._pick(dim, ids)

    @entry_point
    def range_select(self, dim: int, start: int, end: int | None) -> "Matrix":
        size, id_dtype = self.shape()[dim], self.positions.last_seen.id_dtype
        end = size if end is None else end
        if not 0 <= start <= end <= size:
            raise InputError(f"the slice must lie within 0:{size}, but is {start}:{end}")
        return self._pick(dim, torch.arange(start, end, dtype=id_dtype, device=self.values.device))

    @entry_point
    def sample(self, dim: int, fanout: int, ids: Tensor, replace: bool, bias: bool) -> "Matrix":
        check_dim(dim)
        picked = self._pick(dim, ids, fanout, bool(replace), self.values if bias else None)
        return Matrix(Pattern(picked.pattern.edges), picked.values)  # a sample counts as a COO in DGL

    def _pick(self, dim: int, *how: Any) -> "Matrix":
        pattern, entries = selection.pick_from_rows(self.positions.rows(dim), self.shape()[1 - dim], *how)
        return Matrix(pattern.transposed() if dim else pattern, self.values.index_select(0, entries))

    def __getstate__(self) -> dict[str, Any]:
        pattern = self.pattern
        if (layout := pattern.layout) in COMPRESSED_LAYOUTS:
            arrays = list(pattern.compressed(COMPRESSED_LAYOUTS.index(layout))[:2])
        else:
            arrays = [torch.stack([pattern.edges.ids(0), pattern.edges.ids(1)])] if layout == "coo" else []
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
        self.positions, self.values = Positions(built.positions.last_seen), built.values


def _as_shape(shape: Sequence[Any]) -> Shape:
    try:
        rows, columns = map(operator.index, shape)
    except (TypeError, ValueError):
        raise InputError(f"shape must be two integers, but is {shape}") from None
    check_count("the number of rows", rows, torch.int64)
    check_count("the number of columns", columns, torch.int64)
    return rows, columns


def _typed_if_empty(ids: Tensor) -> Tensor:
    """The ids, as int64 if they are empty floats, which is what torch.tensor([]) gives."""
    return ids.long() if ids.is_floating_point() and not ids.numel() else ids


def with_values(positions: Positions, values: Tensor) -> Matrix:
    """Makes a matrix, after checking that `values` has a row for each entry and is on the pattern's device."""
    check_tensor("val", values)
    pattern = positions.last_seen
    if values.shape[:1] != (pattern.nnz,):
        raise InputError(f"val must have a row for each of {pattern.nnz} entries, but has shape {tuple(values.shape)}")
    check_device("val", values, pattern.edges.device)
    return Matrix(positions, values)


def from_coo(indices: Tensor, values: Tensor, shape: Sequence[Any]) -> Matrix:
    """Makes a matrix from (2, nnz) indices, which it shares."""
    check_tensor("indices", indices)
    return with_values(Positions.given("coo", [_typed_if_empty(indices)], _as_shape(shape)), values)


def from_csr(dim: int, indptr: Tensor, indices: Tensor, values: Tensor, shape: Sequence[Any]) -> Matrix:
    """Makes a matrix from a CSR (dim 0) or a CSC (dim 1), whose arrays it shares."""
    check_tensor("indptr", indptr)
    check_tensor("indices", indices)
    check_device("indices", indices, indptr.device)
    indices = as_ids("indices", _typed_if_empty(indices))
    indptr = narrow_ids("indptr", as_ids("indptr", indptr), indices.dtype)
    return with_values(Positions.given(COMPRESSED_LAYOUTS[dim], [indptr, indices], _as_shape(shape)), values)


def from_diag(values: Tensor, shape: Sequence[Any]) -> Matrix:
    """Makes a diagonal matrix. `values` has a row for each of its min(shape) entries."""
    return with_values(Positions(Pattern.diagonal(_as_shape(shape), values.device)), values)


def val_like(a: Matrix, values: Tensor) -> Matrix:
    """A matrix with other values on the same pattern."""
    return with_values(a.positions, values)


def compact(a: Matrix, dim: int, leading: Tensor | None) -> tuple[Matrix, Tensor]:
    """Drops the empty rows (dim 0) or columns (dim 1). Also returns the old ids of those kept."""
    check_dim(dim)
    pattern, old_ids = selection.drop_empty_rows(a.pattern.transposed() if dim else a.pattern, leading)
    return Matrix(pattern.transposed() if dim else pattern, a.values), old_ids
