"""The public sparse matrices. They are checked, and cache their other formats. Pickles name this module."""

import importlib
import operator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.formats.adjacency import Adjacency, is_recording
from dgl_hip_ops.graph.formats.checked import checked_coo, checked_csr
from dgl_hip_ops.graph.formats.named import copy_formats
from dgl_hip_ops.ops.arrays import Array, Kind, kind_of, to_kind, to_torch
from dgl_hip_ops.ops.changes import Watch
from dgl_hip_ops.primitives.common import sparse
from dgl_hip_ops.primitives.common.checks import as_ids
from dgl_hip_ops.primitives.common.library import is_traced
from dgl_hip_ops.primitives.common.sparse import SRC
from dgl_hip_ops.primitives.validate import check_ranges
from dgl_hip_ops.runtime.streams import Shared, is_capturing

_VERSION = 1  # of the pickled state

Self = TypeVar("Self", bound="Matrix")


class Matrix:
    """A sparse matrix whose entries are edges from row to column. It shares its arrays, and sees writes to them."""

    _FORMAT: str
    _watch: Watch | None = None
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
        self._adjacency(by_value=False)
        if not is_traced():
            self._num_edge_ids()

    @classmethod
    def _of(
        cls: type[Self], first: Tensor, second: Tensor, shape: tuple[int, int], data: Tensor | None, kind: Kind
    ) -> Self:
        """Makes a matrix from tensors of the right form. Their values are checked when first used."""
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

    def _check(self, is_private: bool = False) -> Adjacency:
        raise NotImplementedError

    def _adjacency(self, by_value: bool = True) -> Adjacency:
        """The checked relation of the arrays as they are now. Its edge ids are the entries' positions, not `data`.

        `by_value` also finds writes that torch does not count. Whoever builds or reads another format needs that.
        """
        is_eager = not is_recording(self._first.device)
        if self._checked is None or (self._watch.has_seen_a_write(by_value) if self._watch else is_eager):
            self._trust(self._check(), None)
            if self._watch is not None and by_value:
                self._watch.has_seen_a_write(by_value)  # the first call notes the values
        assert self._checked is not None
        return self._checked

    def _trust(self, checked: Adjacency, edge_limit: int | None) -> None:
        """Records what is known of the arrays as they are now, in place of all that was known."""
        self._checked, self._edge_limit, self._data_by_row = checked, edge_limit, None
        arrays = [ids for ids in (self._first, self._second, self._data) if ids is not None]
        self._watch = None if is_recording(self._first.device) else Watch(arrays)

    def _uncached(self) -> Adjacency:
        """The checked relation with caches of its own, so that the formats which it builds belong to the caller."""
        if is_capturing(self._first.device):  # a check would wait
            return copy_formats(self._adjacency(), [self._FORMAT])
        return self._check(is_private=True)

    def _as_ids(self, name: str, ids: Array) -> Tensor:
        return as_ids(name, to_torch(ids), self._first.dtype, self._first.device)

    def _num_edge_ids(self) -> int:
        """How many values an array that `data` indexes must have."""
        if self._data is None or not len(self._data):
            return len(self._second)
        self._adjacency(by_value=False)
        if self._edge_limit is None:
            self._edge_limit = check_ranges([("data", self._data, 2**63)])[0].extreme + 1
        return self._edge_limit

    def _by_row(self) -> sparse.Csr:
        """The CSR, with `data` as its edge ids."""
        csr = self._adjacency(by_value=self._FORMAT != "csr").csr(SRC)
        if self._data is None:
            return csr
        if self._data_by_row is None:
            self._data_by_row = Shared(
                self._data if csr.edge_ids is None else self._data[csr.edge_ids], self._data.device
            )
        return csr._replace(edge_ids=self._data_by_row.get())

    def _columns_ascend_in_rows(self) -> bool:
        return bool(((self._second.diff() >= 0) | (self._uncached().ids(SRC).diff() > 0)).all())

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
    """A size as an int. A symbolic size stays one, or torch.compile would compile again for each value."""
    return size if is_dynamo_compiling() else operator.index(size)


class Coo(Matrix):
    """A sparse matrix in coordinate format. Entry i is at (rows[i], cols[i]), and has the edge id data[i], or i."""

    _FORMAT = "coo"

    def __init__(self, rows: Array, cols: Array, num_rows: int, num_cols: int, data: Array | None = None) -> None:
        super().__init__(rows, cols, ("rows", "cols"), (num_rows, num_cols), data)

    @property
    def rows(self) -> Array:
        """The row of each entry."""
        return to_kind(self._first, self._kind)

    @property
    def cols(self) -> Array:
        """The column of each entry."""
        return to_kind(self._second, self._kind)

    @property
    def row_sorted(self) -> bool:
        """Whether the rows ascend."""
        return bool((self._first.diff() >= 0).all())

    @property
    def col_sorted(self) -> bool:
        """Whether the rows ascend, and the columns ascend within each."""
        return self.row_sorted and self._columns_ascend_in_rows()

    @property
    def T(self) -> "Coo":  # noqa: N802
        """The transpose, without a copy. The two share their other formats."""
        transpose = Coo._of(self._second, self._first, (self.num_cols, self.num_rows), self._data, self._kind)
        transpose._checked, transpose._watch = self._adjacency(by_value=False).reverse(), self._watch
        return transpose

    def _check(self, is_private: bool = False) -> Adjacency:
        shape = (self.num_rows, self.num_cols)
        return checked_coo(self._first, self._second, shape, ("rows", "cols"), is_private=is_private)


class Csr(Matrix):
    """A sparse matrix in compressed row format.

    Row r has the columns indices[indptr[r]:indptr[r + 1]]. An entry's edge id is in `data`, or else is its position.
    """

    _FORMAT = "csr"

    def __init__(self, indptr: Array, indices: Array, num_cols: int, data: Array | None = None) -> None:
        super().__init__(indptr, indices, ("indptr", "indices"), (None, num_cols), data)

    @property
    def indptr(self) -> Array:
        """Where each row's entries start, and then where the last row's end."""
        return to_kind(self._first, self._kind)

    @property
    def indices(self) -> Array:
        """The column of each entry."""
        return to_kind(self._second, self._kind)

    @property
    def sorted(self) -> bool:
        """Whether the columns ascend within each row."""
        return self._columns_ascend_in_rows()

    def _check(self, is_private: bool = False) -> Adjacency:
        return checked_csr(SRC, self._first, self._second, None, (max(self.num_rows, 0), self.num_cols))


def check_matrix(matrix: object, *kinds: type[Matrix]) -> None:
    """Raises unless the argument is a matrix of one of those classes."""
    if not isinstance(matrix, kinds):
        wanted = " or ".join(f"ops.{kind.__name__}" for kind in kinds)
        raise InputError(f"matrix must be an {wanted}, but got {type(matrix).__name__}")
