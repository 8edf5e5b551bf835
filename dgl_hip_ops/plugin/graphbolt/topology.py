"""A GraphBolt graph's edges, checked and in the forms that the samplers take.

GraphBolt numbers the nodes of all types together, and stores one CSC with a type for each edge. An edge's id is its
position there. The arrays are on a GPU, in pinned host memory that a GPU reads in place, or on the CPU.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.graph import Ends, Graph
from dgl_hip_ops.layouts import Compressed
from dgl_hip_ops.ops.adjacency import DST, Adjacency
from dgl_hip_ops.ops.checks import as_ids, check_indptr, check_ranges
from dgl_hip_ops.plugin.pinned import on_device
from dgl_hip_ops.runtime.pinning import pin

Value = TypeVar("Value")


class Topology:
    """Builds each form on first use. `indptr`: (nodes + 1,). `indices`: (edges,)."""

    def __init__(self, indptr: Tensor, indices: Tensor) -> None:
        self._indptr, self._indices = as_ids("csc_indptr", indptr), as_ids("indices", indices)
        if indptr.device != indices.device:
            raise InputError(f"csc_indptr is on {indptr.device}, but indices is on {indices.device}")
        check_indptr(self._indptr, len(indices))
        self._is_pinned = indices.is_pinned
        self._forms: dict[object, Any] = {}

    def device_for(self, seeds: Tensor) -> torch.device:
        """Where to sample: a graph on a GPU decides that itself, and one on the host goes by the seeds."""
        if not self._indices.is_cpu:
            return self._indices.device
        if not seeds.is_cpu and len(self._indices) and not self._is_pinned():
            raise InputError(
                f"the seeds are on {seeds.device}, but the graph is in host memory that is not pinned: "
                "call graph.pin_memory_() or graph.to(device), or copy the batch to the GPU after sampling"
            )
        return seeds.device

    def matrix(self, device: torch.device) -> Compressed:
        """The CSC as `device` sees it. Its indices are not checked: a fetched subgraph's exceed its rows."""
        return self._cached(("matrix", device), lambda: self._seen_from(device, self._stored()))

    def homogeneous(self, device: torch.device) -> Graph:
        """All edges as one relation."""

        def build() -> Graph:
            nodes = len(self._indptr) - 1
            check_ranges([("indices", self._indices, nodes)])
            return Graph.single(Adjacency.from_compressed(DST, self.matrix(device), nodes, nodes), bipartite=False)

        return self._cached(("homogeneous", device), build)

    def by_relation(
        self, device: torch.device, node_type_offset: Tensor, type_per_edge: Tensor, ends: Ends, names: Sequence[str]
    ) -> Graph:
        """A CSC for each edge type, with each type's nodes numbered from 0. It takes two ids an edge."""

        def build() -> Graph:
            offsets = node_type_offset.tolist()
            counts = [end - start for start, end in itertools.pairwise(offsets)]
            if offsets[0] != 0 or offsets[-1] != len(self._indptr) - 1 or min(counts) < 0:
                raise InputError(f"node_type_offset must rise from 0 to the number of nodes, but is {offsets}")
            matrices = self._cached("split", lambda: _split(self._stored(), offsets, type_per_edge, ends, names))
            relations = [
                Adjacency.from_compressed(DST, self._seen_from(device, matrix), counts[source], counts[destination])
                for matrix, (source, destination) in zip(matrices, ends, strict=True)
            ]
            return Graph(ends, counts, relations)

        return self._cached(("by relation", device), build)

    def _cached(self, key: object, build: Callable[[], Value]) -> Value:
        if key not in self._forms:
            self._forms[key] = build()
        form: Value = self._forms[key]
        return form

    def _stored(self) -> Compressed:
        """With one type of id, as the kernels need. The long array is converted only if the ids do not fit."""
        edges = len(self._indices)
        dtype = self._indices.dtype if edges < 2**31 else torch.int64
        return Compressed(self._indptr.to(dtype), self._indices.to(dtype), None, edges)

    def _seen_from(self, device: torch.device, matrix: Compressed) -> Compressed:
        def view(ids: Tensor) -> Tensor:
            # Pinning first keeps an array that was derived from a pinned graph on the host.
            _held = pin(ids) if ids.device != device else None
            return on_device(ids, device)

        edge_ids = None if matrix.edge_ids is None else view(matrix.edge_ids)
        return matrix._replace(indptr=view(matrix.indptr), indices=view(matrix.indices), edge_ids=edge_ids)


def _split(
    whole: Compressed, offsets: list[int], type_per_edge: Tensor, ends: Ends, names: Sequence[str]
) -> list[Compressed]:
    types, order = type_per_edge.to(whole.indices.device).sort(stable=True)
    if len(types) != whole.entries or (len(types) and not 0 <= int(types[0]) <= int(types[-1]) < len(ends)):
        raise InputError(f"type_per_edge must give each of {whole.entries} edges a type from 0 to {len(ends) - 1}")
    sizes = types.bincount(minlength=len(ends)).tolist()
    matrices = []
    for positions, (source, destination), name in zip(order.to(whole.indices).split(sizes), ends, names, strict=True):
        indptr = torch.searchsorted(positions, whole.indptr[offsets[destination] : offsets[destination + 1] + 1])
        if indptr[0] != 0 or indptr[-1] != len(positions):
            raise InputError(f"an edge of type {name} ends at a node of another type")
        sources = whole.indices[positions].sub_(offsets[source])
        check_ranges([(f"the source of an edge of type {name}", sources, offsets[source + 1] - offsets[source])])
        matrices.append(Compressed(indptr.to(sources), sources, positions, len(positions)))
    return matrices
