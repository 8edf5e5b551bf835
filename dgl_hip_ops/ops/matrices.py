"""The public sparse matrices. They are checked once, and cache their other formats. Pickles name this module."""

import importlib
import operator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.formats.adjacency import Adjacency
from dgl_hip_ops.formats.checked import checked_coo, checked_csr
from dgl_hip_ops.operators.common import sparse
from dgl_hip_ops.operators.common.checks import as_ids
from dgl_hip_ops.operators.common.library import is_traced
from dgl_hip_ops.operators.common.sparse import SRC
from dgl_hip_ops.operators.validate import check_ranges
from dgl_hip_ops.ops.arrays import Array, Kind, kind_of, to_kind, to_torch
from dgl_hip_ops.runtime.streams import Shared

_VERSION = 1  # of the pickled state

Self = TypeVar("Self", bound="Matrix")


class Matrix:
    """An entry is an edge from its row to its column. Do not change the arrays afterwards."""

    _checked: Adjacency | None = None
    _edge_limit: int | None = None
    _data_by_row: Shared[Tensor] | None = None

    def __init__(
        self, first: Array, second: Array, names: tuple[str, str], shape: tuple[int | None, int], data: Array | None
    ) -> None:
        self._kind = kind_of(first)
        self._first = as_ids(names[0], to_torch(first))
        self._second = self._as_ids(names[1], second)
        self._data = None if data is None else self._as_ids("data", data)
        if self._data is not None and self._data.shape != self._second.shape:
            raise InputError(f"data must have an id for each of {len(self._second)} entries, but has {len(self._data)}")
        self.num_rows = self._first.shape[0] - 1 if shape[0] is None else _as_size(shape[0])
        self.num_cols = _as_size(shape[1])
        self._checked = self._check()
        if not is_traced():
            self._num_edge_ids()

    @classmethod
    def _of(
        cls: type[Self], first: Tensor, second: Tensor, shape: tuple[int, int], data: Tensor | None, kind: Kind
    ) -> Self:
        """From tensors of the right form. Their values are checked when first used."""
        matrix = cls.__new__(cls)
        matrix._first, matrix._second, matrix._data, matrix._kind = first, second, data, kind
        matrix.num_rows, matrix.num_cols = shape
        return matrix

    @property
    def data(self) -> Array:
        """The edge id of each entry: as given, or else its position."""
        ids = self._data
        if ids is None:
            ids = torch.arange(self._second.shape[0], dtype=self._second.dtype, device=self._second.device)
        return to_kind(ids, self._kind)

    def _check(self) -> Adjacency:
        raise NotImplementedError

    def _adjacency(self) -> Adjacency:
        """Its edge ids are the entries' positions, whatever `data` is."""
        if self._checked is None:
            self._checked = self._check()
        return self._checked

    def _as_ids(self, name: str, ids: Array) -> Tensor:
        return as_ids(name, to_torch(ids), self._first.dtype, self._first.device)

    def _num_edge_ids(self) -> int:
        """How many values an array that `data` indexes must have."""
        if self._data is None or not len(self._data):
            return len(self._second)
        if self._edge_limit is None:
            self._edge_limit = check_ranges([("data", self._data, 2**63)])[0].extreme + 1
        return self._edge_limit

    def _by_row(self) -> sparse.Csr:
        """The CSR, with `data` as its edge ids."""
        csr = self._adjacency().csr(SRC)
        if self._data is None:
            return csr
        if self._data_by_row is None:
            self._data_by_row = Shared(
                self._data if csr.edge_ids is None else self._data[csr.edge_ids], self._data.device
            )
        return csr._replace(edge_ids=self._data_by_row.get())

    def _columns_ascend_in_rows(self) -> bool:
        return bool(((self._second.diff() >= 0) | (self._adjacency().ids(SRC).diff() > 0)).all())

    def __getstate__(self) -> dict[str, Any]:
        """Plain values, without the caches."""
        return {
            "version": _VERSION,
            "shape": (self.num_rows, self.num_cols),
            "kind": self._kind and self._kind.__name__,
            "first": self._first,
            "second": self._second,
            "data": self._data,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != _VERSION:
            raise InputError(f"this matrix has format version {state['version']}: upgrade dgl_hip_ops to read it")
        self._first, self._second, self._data = state["first"], state["second"], state["data"]
        self.num_rows, self.num_cols = state["shape"]
        self._kind = state["kind"] and importlib.import_module(state["kind"])

    def __repr__(self) -> str:
        size = f"{self.num_rows} x {self.num_cols}, {len(self._second)} entries"
        return f"{type(self).__name__}({size}, {self._second.dtype}, {self._second.device})"


def _as_size(size: int) -> int:
    """A symbolic size must stay one, or torch.compile would compile again for each value."""
    return size if is_dynamo_compiling() else operator.index(size)


class Coo(Matrix):
    """Entry i is at (rows[i], cols[i]), and has the edge id data[i], or i."""

    def __init__(self, rows: Array, cols: Array, num_rows: int, num_cols: int, data: Array | None = None) -> None:
        super().__init__(rows, cols, ("rows", "cols"), (num_rows, num_cols), data)

    @property
    def rows(self) -> Array:
        return to_kind(self._first, self._kind)

    @property
    def cols(self) -> Array:
        return to_kind(self._second, self._kind)

    @property
    def row_sorted(self) -> bool:
        return self._adjacency().sides[SRC].is_sorted or bool((self._first.diff() >= 0).all())

    @property
    def col_sorted(self) -> bool:
        """Whether the rows ascend, and the columns ascend within each."""
        return self.row_sorted and self._columns_ascend_in_rows()

    @property
    def T(self) -> "Coo":  # noqa: N802
        """The transpose, without a copy. The two share their other formats."""
        transpose = Coo._of(self._second, self._first, (self.num_cols, self.num_rows), self._data, self._kind)
        transpose._checked = self._adjacency().reverse()
        return transpose

    def _check(self) -> Adjacency:
        return checked_coo(self._first, self._second, (self.num_rows, self.num_cols), ("rows", "cols"))


class Csr(Matrix):
    """Row r has the columns indices[indptr[r]:indptr[r + 1]]. Edge ids are `data`, or positions."""

    def __init__(self, indptr: Array, indices: Array, num_cols: int, data: Array | None = None) -> None:
        super().__init__(indptr, indices, ("indptr", "indices"), (None, num_cols), data)

    @property
    def indptr(self) -> Array:
        return to_kind(self._first, self._kind)

    @property
    def indices(self) -> Array:
        return to_kind(self._second, self._kind)

    @property
    def sorted(self) -> bool:
        """Whether the columns ascend within each row."""
        return self._columns_ascend_in_rows()

    def _check(self) -> Adjacency:
        return checked_csr(SRC, self._first, self._second, None, (max(self.num_rows, 0), self.num_cols))


def check_matrix(matrix: object, *kinds: type[Matrix]) -> None:
    """The argument is a matrix of one of those classes."""
    if not isinstance(matrix, kinds):
        wanted = " or ".join(f"ops.{kind.__name__}" for kind in kinds)
        raise InputError(f"matrix must be an {wanted}, but got {type(matrix).__name__}")
