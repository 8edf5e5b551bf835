"""The edges of one relation, in whichever formats have been needed so far."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.layouts import Compressed, Findings, PreparedMap
from dgl_hip_ops.ops.backend import backend
from dgl_hip_ops.ops.checks import check_count, check_extreme, check_indptr, check_ranges
from dgl_hip_ops.runtime.streams import Shared

Value = TypeVar("Value")

SRC, DST = 0, 1
_STEADY_USE = 3  # a block's transpose is used at most twice, and must not cost a wait


class Side:
    """What is known from one end of the edges: "ids" in edge order, "matrix" by rows, and more."""

    __slots__ = ("ascending", "count", "known", "longest", "reductions")

    def __init__(self, count: int) -> None:
        self.count = count
        self.ascending = False
        self.longest: int | None = None  # for the matrix, when it is built
        self.reductions = 0
        self.known: dict[str, Shared[Any]] = {}


class Adjacency:
    """Immutable, but for its caches. Two threads may fill one at once: they build the same thing."""

    __slots__ = ("device", "like", "num_edges", "prepared", "sides")

    def __init__(self, sides: tuple[Side, Side], num_edges: int, like: Tensor) -> None:
        self.sides = sides
        self.num_edges = num_edges
        self.like = like  # any tensor with the ids' type and device
        self.device = like.device
        self.prepared: dict[object, PreparedMap] = {}

    @classmethod
    def from_coo(cls, src: Tensor, dst: Tensor, num_src: int, num_dst: int) -> "Adjacency":
        """For ids that are known to be in range."""
        adjacency = cls((Side(num_src), Side(num_dst)), src.shape[0], src)
        adjacency.keep(SRC, "ids", src)
        adjacency.keep(DST, "ids", dst)
        return adjacency

    @classmethod
    def from_compressed(cls, side: int, matrix: Compressed, num_src: int, num_dst: int) -> "Adjacency":
        """For a matrix that is known to be valid, whose rows are `side`."""
        adjacency = cls((Side(num_src), Side(num_dst)), matrix.entries, matrix.indptr)
        adjacency.keep(side, "matrix", matrix)
        return adjacency

    @classmethod
    def grouping(cls, groups: Tensor, count: int) -> "Adjacency":
        """Rows as edges into the groups they belong to. It has no real sources."""
        return cls.from_coo(groups, groups, count, count)

    @classmethod
    def checked_coo(
        cls,
        src: Tensor,
        dst: Tensor,
        counts: tuple[int, int],
        names: tuple[str, str] = ("src", "dst"),
        findings: list[Findings] | None = None,
    ) -> "Adjacency":
        """`findings` saves surveying the two ends again."""
        if src.shape != dst.shape:
            raise InputError(f"{names[0]} and {names[1]} must be equally long, but have {len(src)} and {len(dst)} ids")
        _check_counts(*counts, src.shape[0], src.dtype)
        adjacency = cls.from_coo(src, dst, *counts)
        findings = findings or backend(src.device).survey([src, dst], count_repeats=True)
        for side, name, found in zip(adjacency.sides, names, findings, strict=True):
            check_extreme(name, found, adjacency.num_edges, side.count)
            side.ascending, side.longest = found.ascending, found.repeats
        return adjacency

    @classmethod
    def checked_compressed(
        cls, side: int, indptr: Tensor, indices: Tensor, edge_ids: Tensor | None, counts: tuple[int, int]
    ) -> "Adjacency":
        entries = indices.shape[0]
        _check_counts(*counts, entries, indptr.dtype)
        check_indptr(indptr, entries)
        if len(indptr) - 1 != counts[side]:
            raise InputError(f"indptr has {len(indptr) - 1} rows, but there are {counts[side]} nodes")
        check_ranges([("indices", indices, counts[1 - side])])
        if edge_ids is not None:
            _check_permutation(edge_ids, entries)
        return cls.from_compressed(side, Compressed(indptr, indices, edge_ids, entries), *counts)

    def count(self, side: int) -> int:
        return self.sides[side].count

    def reverse(self) -> "Adjacency":
        """Shares every cache, now and later."""
        return Adjacency((self.sides[DST], self.sides[SRC]), self.num_edges, self.like)

    def has(self, side: int, name: str) -> bool:
        return name in self.sides[side].known

    def keep(self, side: int, name: str, value: object) -> None:
        self.sides[side].known[name] = Shared(value, self.like)

    def cached(self, side: int, name: str, build: Callable[[int], Value]) -> Value:
        """What `build(side)` returns, built once."""
        known = self.sides[side].known
        if name not in known:
            if torch.is_inference_mode_enabled():  # what is cached must serve training later
                with torch.inference_mode(False):
                    return self.cached(side, name, build)
            self.keep(side, name, build(side))
        value: Value = known[name].get()
        return value

    def ids(self, side: int) -> Tensor:
        """That end of every edge, by edge id."""
        kept: Shared[Tensor] | None = self.sides[side].known.get("ids")
        return kept.get() if kept else self.cached(side, "ids", self._expand)

    def matrix(self, side: int) -> Compressed:
        """The CSR for SRC, the CSC for DST."""
        kept: Shared[Compressed] | None = self.sides[side].known.get("matrix")
        return kept.get() if kept else self.cached(side, "matrix", self._compress)

    def bounded_matrix(self, side: int) -> Compressed:
        """The matrix with a bound on its rows' length, which may cost one wait the first time."""
        matrix = self.matrix(side)
        if matrix.longest is None:
            matrix = matrix._replace(longest=int(matrix.indptr.diff().max()) if matrix.entries else 0)
            self.keep(side, "matrix", matrix)
        return matrix

    def matrix_to_reduce(self, side: int) -> Compressed:
        """Knowing the longest row can save a launch every time, so a matrix in steady use learns it."""
        known = self.sides[side]
        known.reductions += 1
        return self.bounded_matrix(side) if known.reductions == _STEADY_USE else self.matrix(side)

    def degrees(self, side: int) -> Tensor:
        """A new tensor each time, since callers change it in place."""
        if side == DST or self.has(side, "matrix"):
            lengths: Tensor = backend(self.device).row_lengths(self.matrix(side).indptr)
            return lengths
        # Counting is cheaper than the sort, which a first layer's backward pass never needs.
        ids = self.ids(side)
        return ids.new_zeros(self.count(side)).index_add_(0, ids, torch.ones_like(ids))

    def stored(self) -> Iterable[Shared[Any]]:
        return [value for side in self.sides for value in list(side.known.values())]

    def _expand(self, side: int) -> Tensor:
        if self.has(1 - side, "matrix"):
            matrix = self.matrix(1 - side)
            by_entry = matrix.indices
        else:
            matrix = self.matrix(side)
            by_entry = backend(self.device).expand_rows(matrix.indptr, matrix.entries)
        if matrix.edge_ids is None:
            return by_entry
        return torch.empty_like(by_entry).index_put_((matrix.edge_ids,), by_entry)

    def _compress(self, side: int) -> Compressed:
        run, rows = backend(self.device), self.sides[side].count
        matrix: Compressed
        if "ids" not in self.sides[SRC].known or "ids" not in self.sides[DST].known:
            matrix = run.transpose(self.matrix(1 - side), rows)
        elif self.sides[side].ascending:
            matrix = Compressed(run.compress_rows(self.ids(side), rows), self.ids(1 - side), None, self.num_edges)
        else:
            matrix = run.coo_to_csr(self.ids(side), self.ids(1 - side), None, rows, self.count(1 - side))
        longest = self.sides[side].longest
        return matrix if longest is None else matrix._replace(longest=longest)


def _check_counts(num_src: int, num_dst: int, num_edges: int, dtype: torch.dtype) -> None:
    check_count("the number of source nodes (rows)", num_src, dtype)
    check_count("the number of destination nodes (columns)", num_dst, dtype)
    check_count("the number of edges", num_edges, dtype)


def _check_permutation(edge_ids: Tensor, entries: int) -> None:
    if len(edge_ids) != entries:
        raise InputError(f"there must be an edge id for each of {entries} entries, but there are {len(edge_ids)}")
    check_ranges([("the edge id array", edge_ids, entries)])
    unused = torch.ones_like(edge_ids, dtype=torch.bool)
    unused[edge_ids] = False
    if len(missing := unused.nonzero()):
        raise InputError(f"the edge id array must hold each id once, but lacks {int(missing[0])}")
