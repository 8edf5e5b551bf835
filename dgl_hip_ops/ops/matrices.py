"""The public sparse matrices. They are checked once, when made, and cache their other formats."""

import functools
import importlib
import operator
import weakref
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.layouts import Compressed
from dgl_hip_ops.ops.adjacency import SRC, Adjacency
from dgl_hip_ops.ops.arrays import Array, Kind, kind_of, to_kind, to_torch
from dgl_hip_ops.ops.checks import as_ids, check_ranges

_VERSION = 1  # of the pickled state

# Compiled code passes a matrix as bare tensors, and finds its caches again here.
_live: "weakref.WeakValueDictionary[tuple[object, ...], Matrix]" = weakref.WeakValueDictionary()


class Matrix:
    """An entry is an edge from its row to its column. Do not change the arrays afterwards."""

    def __init__(
        self, first: Array, second: Array, names: tuple[str, str], shape: tuple[int | None, int], data: Array | None
    ) -> None:
        self._kind = kind_of(first)
        self._first = as_ids(names[0], to_torch(first))
        self._second = as_ids(names[1], to_torch(second), self._first)
        self._data = None if data is None else as_ids("data", to_torch(data), self._first)
        if self._data is not None and self._data.shape != self._second.shape:
            raise InputError(f"data must have an id for each of {len(self._second)} entries, but has {len(self._data)}")
        self.num_rows = self._first.shape[0] - 1 if shape[0] is None else operator.index(shape[0])
        self.num_cols = operator.index(shape[1])
        if not torch.compiler.is_compiling():
            self._edges, self._edge_limit  # noqa: B018 (checks now, not on first use)
            _live[self._identity(self._first, self._second, self.num_rows, self.num_cols)] = self

    @classmethod
    def _identity(cls, first: Tensor, second: Tensor, num_rows: int, num_cols: int) -> tuple[object, ...]:
        return (cls, first.device, first.dtype, first.data_ptr(), second.data_ptr(), len(second), num_rows, num_cols)

    @classmethod
    def _of(
        cls, first: Tensor, second: Tensor, num_rows: int, num_cols: int, data: Tensor | None = None, kind: Kind = None
    ) -> Any:
        """From tensors of the right form. The values are checked when first used."""
        matrix = cls.__new__(cls)
        matrix._first, matrix._second, matrix._data, matrix._kind = first, second, data, kind
        matrix.num_rows, matrix.num_cols = num_rows, num_cols
        return matrix

    @classmethod
    def _find(cls, first: Tensor, second: Tensor, num_rows: int, num_cols: int) -> "Matrix":
        found: Matrix = _live.get(cls._identity(first, second, num_rows, num_cols)) or cls._of(
            first.contiguous(), second.contiguous(), num_rows, num_cols
        )
        return found

    @property
    def data(self) -> Array:
        """The edge id of each entry: as given, or else its position."""
        ids = self._data
        if ids is None:
            ids = torch.arange(self._second.shape[0], dtype=self._second.dtype, device=self._second.device)
        return to_kind(ids, self._kind)

    @functools.cached_property
    def _edges(self) -> Adjacency:
        """Its edge ids are positions, whatever `data` is."""
        raise NotImplementedError

    @functools.cached_property
    def _edge_limit(self) -> int:
        if self._data is None or not len(self._data):
            return len(self._second)
        return check_ranges([("data", self._data, 2**63)])[0].extreme + 1

    def _with_data(self, side: int) -> Compressed:
        """The matrix by that side, with `data` as its edge ids."""
        matrix, data = self._edges.matrix(side), self._data
        if data is None:
            return matrix
        order = matrix.edge_ids
        return matrix._replace(
            edge_ids=self._edges.cached(side, "data", lambda _: data if order is None else data[order])
        )

    def _columns_ascend_in_rows(self) -> bool:
        return bool(((self._second.diff() >= 0) | (self._edges.ids(SRC).diff() > 0)).all())

    def __getstate__(self) -> dict[str, Any]:
        """Plain values, without the caches."""
        arrays = {"first": self._first, "second": self._second, "data": self._data}
        return {
            "version": _VERSION,
            "shape": (self.num_rows, self.num_cols),
            "kind": self._kind and self._kind.__name__,
            **arrays,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != _VERSION:
            raise InputError(f"this matrix has format version {state['version']}: upgrade dgl_hip_ops to read it")
        self._first, self._second, self._data = state["first"], state["second"], state["data"]
        (self.num_rows, self.num_cols), self._kind = (
            state["shape"],
            state["kind"] and importlib.import_module(state["kind"]),
        )

    def __repr__(self) -> str:
        size = f"{self.num_rows} x {self.num_cols}, {len(self._second)} entries"
        return f"{type(self).__name__}({size}, {self._second.dtype}, {self._second.device})"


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
        return self._edges.sides[SRC].ascending

    @property
    def col_sorted(self) -> bool:
        """Whether the rows ascend, and the columns ascend within each."""
        return self.row_sorted and self._columns_ascend_in_rows()

    @property
    def T(self) -> "Coo":  # noqa: N802
        """The transpose, without a copy."""
        transposed: Coo = Coo._of(self._second, self._first, self.num_cols, self.num_rows, self._data, self._kind)
        return transposed

    @functools.cached_property
    def _edges(self) -> Adjacency:
        return Adjacency.checked_coo(self._first, self._second, (self.num_rows, self.num_cols), ("rows", "cols"))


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

    @functools.cached_property
    def _edges(self) -> Adjacency:
        return Adjacency.checked_compressed(
            SRC, self._first, self._second, None, (max(self.num_rows, 0), self.num_cols)
        )


def check_matrix(matrix: object, *kinds: type[Matrix]) -> None:
    if not isinstance(matrix, kinds):
        wanted = " or ".join(f"ops.{kind.__name__}" for kind in kinds)
        raise InputError(f"matrix must be an {wanted}, but got {type(matrix).__name__}")


def unpacked(matrix: Matrix) -> tuple[str, list[Tensor | None], list[int]]:
    """A word, tensors and sizes, to pass through a custom op."""
    return (
        "coo" if isinstance(matrix, Coo) else "csr",
        [matrix._first, matrix._second],
        [matrix.num_rows, matrix.num_cols],
    )


def repacked(word: str, tensors: list[Tensor], sizes: list[int]) -> Matrix:
    return (Coo if word == "coo" else Csr)._find(tensors[0], tensors[1], sizes[0], sizes[1])
