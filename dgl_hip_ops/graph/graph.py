"""A graph on a device: its relations, and which formats it may show."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.formats.lending import lend
from dgl_hip_ops.graph.formats.named import (
    FORMAT_SIDES,
    FORMATS,
    allowed_formats,
    copy_formats,
    create_format,
    has_format,
)
from dgl_hip_ops.primitives.common.checks import as_ids, check_count
from dgl_hip_ops.primitives.common.sparse import DST, SRC, Csr
from dgl_hip_ops.primitives.sample_hops.arguments import Relations
from dgl_hip_ops.runtime.streams import Shared

Endpoints = tuple[tuple[int, int], ...]  # the source and destination node type of each relation
PerType = Sequence[Tensor | None]  # by node type, or by relation


class Edges(NamedTuple):
    """The source, destination and id of n edges, each (n,)."""

    src: Tensor
    dst: Tensor
    ids: Tensor


class Graph:
    """The relations of a graph on a device, and the formats that it allows. It changes only its caches.

    A format that is not allowed may be built for an operator, but is never shown.
    """

    def __init__(
        self,
        endpoints: Endpoints,
        num_nodes: Sequence[int],
        relations: Sequence[Adjacency],
        allowed: tuple[str, ...] = FORMATS,
    ) -> None:
        self.endpoints = endpoints
        self.num_nodes = num_nodes  # by node type
        self.relations = relations
        self.allowed = allowed
        self.id_dtype = relations[0].id_dtype
        self.device = relations[0].device
        self.flattened: dict[tuple[int, ...], Adjacency] = {}  # caches transforms.as_one_relation
        self.derived: dict[Hashable, Any] = {}  # caches whose sources are checked for writes before each use
        self.for_sampler: Shared[Relations] | None = None  # caches hops.as_relations

    @classmethod
    def from_coos(
        cls,
        endpoints: Endpoints,
        num_nodes: Sequence[int],
        coos: Iterable[Sequence[Tensor]],
        allowed: tuple[str, ...] = FORMATS,
    ) -> "Graph":
        """Makes a graph from each relation's (nnz,) sources and destinations, which are known to be in range."""
        relations = [
            Adjacency.from_coo(coo[0], coo[1], num_nodes[source], num_nodes[destination])
            for (source, destination), coo in zip(endpoints, coos, strict=True)
        ]
        return cls(endpoints, num_nodes, relations, allowed)

    @classmethod
    def single(cls, relation: Adjacency, bipartite: bool, allowed: tuple[str, ...] = FORMATS) -> "Graph":
        """Makes a graph of one relation, between two node types or within one."""
        return cls(((0, int(bipartite)),), relation.sizes[: 1 + bipartite], [relation], allowed)

    def as_ids(self, name: str, value: Any) -> Tensor:
        """Converts a value to (n,) ids of this graph's type and device. A tensor must have both already."""
        return as_ids(name, value, self.id_dtype, self.device)

    def no_ids(self) -> Tensor:
        return torch.empty(0, dtype=self.id_dtype, device=self.device)

    def arange(self, count: int) -> Tensor:
        return torch.arange(count, dtype=self.id_dtype, device=self.device)

    def cat(self, parts: Sequence[Tensor]) -> Tensor:
        """Arrays of ids end to end, without a copy where there is only one."""
        return parts[0] if len(parts) == 1 else torch.cat(list(parts)) if parts else self.no_ids()

    def edge_ids_of(self, csr: Csr) -> Tensor:
        """The (nnz,) edge ids of a matrix, also where they are implicit."""
        return self.arange(csr.nnz) if csr.edge_ids is None else csr.edge_ids

    def created(self, etype: int = 0) -> list[str]:
        """The allowed formats that are built. Never empty: if there is only a private one, the first is built."""
        relation = self.relations[etype]
        found = [name for name in self.allowed if has_format(relation, name)]
        if not found:
            create_format(relation, self.allowed[0])
        return found or [self.allowed[0]]

    def original_format(self, etype: int) -> str:
        """The format to copy if only one is: a matrix that the relation was made from, or else the first built."""
        created, relation = self.created(etype), self.relations[etype]
        return next((name for name in created if name != "coo" and relation.was_given(FORMAT_SIDES[name])), created[0])

    def arrays(self, etype: int, name: str) -> tuple[Tensor, ...]:
        """The arrays of a format: sources and destinations for "coo"; otherwise indptr, indices and edge ids."""
        relation = self.relations[etype]
        if name == "coo":
            return relation.ids(SRC), relation.ids(DST)
        csr = relation.csr(FORMAT_SIDES[name])
        return csr.indptr, csr.indices, self.edge_ids_of(csr)

    def lend(self, etype: int, name: str) -> None:
        """Makes a format safe to share. Call it before that format's arrays go to a user, or to another relation."""
        lend(self.relations[etype], name, self.allowed == ("coo",))

    def is_volatile(self) -> bool:
        """Whether it has nothing but a COO that users can write to. DGL reads that anew in each call, and so do we."""
        return self.allowed == ("coo",) and any([relation.is_volatile() for relation in self.relations])

    def require(self, purpose: str, *formats: str) -> None:
        """Raises unless one of the formats is allowed."""
        if not any([name in self.allowed for name in formats]):
            raise InputError(
                f"{purpose} needs the {' or '.join(formats)} format, "
                f"but the graph allows only {', '.join(self.allowed)}"
            )

    def reverse(self) -> "Graph":
        """The graph with every edge turned round. It shares this graph's formats and, as in DGL, allows all."""
        return Graph(tuple((d, s) for s, d in self.endpoints), self.num_nodes, [r.reverse() for r in self.relations])

    def relation_graph(self, etype: int) -> "Graph":
        """The graph of that relation alone."""
        source, destination = self.endpoints[etype]
        return Graph.single(self.relations[etype], source != destination, self.allowed)

    def with_formats(self, formats: Iterable[str]) -> "Graph":
        """A graph that allows only those formats. It keeps the ones that are there already, or else makes the first."""
        allowed = allowed_formats(formats)
        relations = []
        for etype, relation in enumerate(self.relations):
            kept = [name for name in self.created(etype) if name in allowed] or allowed[:1]
            if has_format(relation, kept[0]):
                for name in kept:
                    self.lend(etype, name)
                relations.append(copy_formats(relation, kept))
                if "coo" in kept:
                    lend(relations[-1], "coo", allowed == ("coo",))
            else:
                relations.append(_built_aside(relation, kept[0]))
        return Graph(self.endpoints, self.num_nodes, relations, allowed)

    def converted(self, convert: Callable[[Tensor], Tensor]) -> "Graph":
        """A copy of the graph, with every array of the created formats moved or cast by `convert`."""
        relations = [
            copy_formats(relation, self.created(etype), convert) for etype, relation in enumerate(self.relations)
        ]
        return Graph(self.endpoints, self.num_nodes, relations, self.allowed)

    def as_dtype(self, dtype: torch.dtype) -> "Graph":
        """A copy of the graph with ids of that type. Raises if they do not fit."""
        check_count("the number of nodes", max(self.num_nodes), dtype)
        check_count("the number of edges", max(relation.num_edges for relation in self.relations), dtype)
        return self.converted(lambda ids: ids.to(dtype))

    def record_stream(self, stream: torch.Stream) -> None:
        for relation in self.relations:
            relation.record_stream(stream)


def _built_aside(relation: Adjacency, name: str) -> Adjacency:
    """A relation of just that format, which `relation` neither gains nor shares memory with."""
    scratch = copy_formats(relation, [built for built in FORMATS if has_format(relation, built)])
    create_format(scratch, name)
    sides = [side for side in (SRC, DST) if relation.has_csr(side)]
    theirs = [relation.ids(SRC), relation.ids(DST)] if relation.has_coo() else []
    taken = set(map(id, theirs + [relation.csr(side).indices for side in sides]))
    return copy_formats(scratch, [name], lambda ids: ids.clone() if id(ids) in taken else ids)


def split_like(whole: Tensor, parts: Sequence[Tensor]) -> Sequence[Tensor]:
    """Splits `whole` into the lengths of `parts`, which undoes `Graph.cat`."""
    return [whole] if len(parts) == 1 else whole.split_with_sizes([part.shape[0] for part in parts])
