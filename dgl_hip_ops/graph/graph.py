"""A graph on a device: its relations, and which formats it may show."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.layouts import Compressed
from dgl_hip_ops.ops.adjacency import DST, SRC, Adjacency
from dgl_hip_ops.ops.checks import as_ids, check_choice, check_count
from dgl_hip_ops.runtime.streams import Shared

Value = TypeVar("Value")

FORMATS = ("coo", "csr", "csc")
FORMAT_SIDES = {"csr": SRC, "csc": DST}
IDS_OMITTED = "ids omitted"  # known of a matrix that was given without edge ids
Ends = tuple[tuple[int, int], ...]  # the source and destination node type of each relation


class Edges(NamedTuple):
    src: Tensor
    dst: Tensor
    ids: Tensor


class Graph:
    """Immutable. A format that is not allowed may still be built for an operator, but is never shown."""

    __slots__ = ("_cache", "allowed", "counts", "ends", "like", "relations")

    def __init__(
        self, ends: Ends, counts: Sequence[int], relations: Sequence[Adjacency], allowed: tuple[str, ...] = FORMATS
    ) -> None:
        self.ends = ends
        self.counts = counts
        self.relations = relations
        self.allowed = allowed
        self.like = relations[0].like
        self._cache: dict[object, Shared[Any]] = {}

    @classmethod
    def from_coos(
        cls, ends: Ends, counts: Sequence[int], coos: Iterable[Sequence[Tensor]], allowed: tuple[str, ...] = FORMATS
    ) -> "Graph":
        """For ids that are known to be in range."""
        relations = [
            Adjacency.from_coo(coo[0], coo[1], counts[s], counts[d]) for (s, d), coo in zip(ends, coos, strict=True)
        ]
        return cls(ends, counts, relations, allowed)

    @classmethod
    def single(cls, relation: Adjacency, bipartite: bool, allowed: tuple[str, ...] = FORMATS) -> "Graph":
        counts = [relation.count(SRC), relation.count(DST)]
        return (
            cls(((0, 1),), counts, [relation], allowed)
            if bipartite
            else cls(((0, 0),), counts[:1], [relation], allowed)
        )

    def cached(self, key: object, build: Callable[[], Value]) -> Value:
        if key not in self._cache:
            self._cache[key] = Shared(build(), self.like)
        value: Value = self._cache[key].get()
        return value

    def no_ids(self) -> Tensor:
        return self.like.new_empty(0)

    def count_up(self, count: int) -> Tensor:
        return torch.arange(count, dtype=self.like.dtype, device=self.like.device)

    def edge_ids_of(self, matrix: Compressed) -> Tensor:
        return self.count_up(matrix.entries) if matrix.edge_ids is None else matrix.edge_ids

    def created(self, etype: int = 0) -> list[str]:
        """Never empty: if only a private format is there, the first allowed one is built."""
        relation = self.relations[etype]
        found = [name for name in self.allowed if _has(relation, name)]
        if not found:
            create(relation, self.allowed[0])
        return found or [self.allowed[0]]

    def original_format(self, etype: int) -> str:
        """The one to copy if only one is: a matrix that came first may have an order of its own."""
        created, sides = self.created(etype), self.relations[etype].sides
        given = [name for name in created if name != "coo" and next(iter(sides[FORMAT_SIDES[name]].known)) == "matrix"]
        return (given or created)[0]

    def arrays(self, etype: int, name: str) -> tuple[Tensor, ...]:
        """The two ends for "coo"; otherwise indptr, indices and edge ids."""
        relation = self.relations[etype]
        if name == "coo":
            return relation.ids(SRC), relation.ids(DST)
        matrix = relation.matrix(FORMAT_SIDES[name])
        return matrix.indptr, matrix.indices, self.edge_ids_of(matrix)

    def require(self, purpose: str, *formats: str) -> None:
        if not any(name in self.allowed for name in formats):
            raise InputError(
                f"{purpose} needs the {' or '.join(formats)} format, "
                f"but the graph allows only {', '.join(self.allowed)}"
            )

    def reverse(self) -> "Graph":
        """As in DGL, it allows every format."""
        return Graph(tuple((d, s) for s, d in self.ends), self.counts, [r.reverse() for r in self.relations])

    def relation_graph(self, etype: int) -> "Graph":
        source, destination = self.ends[etype]
        return Graph.single(self.relations[etype], source != destination, self.allowed)

    def with_formats(self, formats: Iterable[str]) -> "Graph":
        """Keeps those that are there already, or else makes the first."""
        allowed = allowed_formats(formats)
        relations = []
        for etype, relation in enumerate(self.relations):
            kept = [name for name in self.created(etype) if name in allowed] or allowed[:1]
            scratch = _copy(relation, [name for name in FORMATS if _has(relation, name)], _same)
            relations.append(_copy(scratch, kept, _same))
        return Graph(self.ends, self.counts, relations, allowed)

    def converted(self, convert: Callable[[Tensor], Tensor]) -> "Graph":
        """With every array of the created formats moved or cast."""
        relations = [_copy(relation, self.created(etype), convert) for etype, relation in enumerate(self.relations)]
        return Graph(self.ends, self.counts, relations, self.allowed)

    def as_dtype(self, dtype: torch.dtype) -> "Graph":
        check_count("the number of nodes", max(self.counts), dtype)
        check_count("the number of edges", max(relation.num_edges for relation in self.relations), dtype)
        return self.converted(lambda ids: ids.to(dtype))

    def record_stream(self, stream: torch.Stream) -> None:
        for relation in self.relations:
            for value in relation.stored():
                value.record_stream(stream)


def allowed_formats(formats: Iterable[str]) -> tuple[str, ...]:
    names = list(formats)
    for name in names or [""]:
        check_choice("a format", name, FORMATS)
    return tuple(name for name in FORMATS if name in names)


def checked_relation(name: str, arrays: Sequence[Tensor], counts: tuple[int, int]) -> Adjacency:
    """From what `Graph.arrays` returns, but untrusted. No edge ids at all stand for 0, 1, 2..."""
    first = as_ids("the first id array", arrays[0])
    second = as_ids("the second id array", arrays[1], first)
    if name == "coo":
        return Adjacency.checked_coo(first, second, counts)
    side, edge_ids = FORMAT_SIDES[name], as_ids("the edge id array", arrays[2], first) if len(arrays[2]) else None
    relation = Adjacency.checked_compressed(side, first, second, edge_ids, counts)
    if edge_ids is None:
        relation.keep(side, IDS_OMITTED, True)
    return relation


def create(relation: Adjacency, name: str) -> None:
    if name == "coo":
        relation.ids(SRC), relation.ids(DST)
    else:
        relation.matrix(FORMAT_SIDES[name])


def _has(relation: Adjacency, name: str) -> bool:
    if name == "coo":
        return relation.has(SRC, "ids") and relation.has(DST, "ids")
    return relation.has(FORMAT_SIDES[name], "matrix")


def _same(ids: Tensor) -> Tensor:
    return ids


def _copy(relation: Adjacency, formats: Sequence[str], convert: Callable[[Tensor], Tensor]) -> Adjacency:
    """A relation with caches of its own, which hold just these formats."""
    counts, parts = (relation.count(SRC), relation.count(DST)), []
    for name in formats:
        if name == "coo":
            parts.append(Adjacency.from_coo(convert(relation.ids(SRC)), convert(relation.ids(DST)), *counts))
        else:
            old = relation.matrix(FORMAT_SIDES[name])
            edge_ids = None if old.edge_ids is None else convert(old.edge_ids)
            new = old._replace(indptr=convert(old.indptr), indices=convert(old.indices), edge_ids=edge_ids)
            parts.append(Adjacency.from_compressed(FORMAT_SIDES[name], new, *counts))
    copy = merged(parts)
    for new_side, old_side in zip(copy.sides, relation.sides, strict=True):
        new_side.ascending, new_side.longest = old_side.ascending, old_side.longest
    return copy


def merged(formats: Sequence[Adjacency]) -> Adjacency:
    """The first, given what the others know of the same edges."""
    for other in formats[1:]:
        for side, other_side in zip(formats[0].sides, other.sides, strict=True):
            side.known.update(other_side.known)
    return formats[0]


def joined(parts: Sequence[Tensor], like: Tensor) -> Tensor:
    """Their concatenation, without a copy where there is only one."""
    if len(parts) == 1:
        return parts[0]
    return torch.cat(list(parts)) if parts else like.new_empty(0)


def split_like(whole: Tensor, parts: Sequence[Tensor]) -> Sequence[Tensor]:
    """Undoes `joined`."""
    return [whole] if len(parts) == 1 else whole.split_with_sizes([part.shape[0] for part in parts])
