"""The edges of a typed CSC, such as GraphBolt's graph, checked and in the forms that the samplers take.

GraphBolt numbers the nodes of all types together, and stores one CSC with a type for each edge. An edge's id is its
position there. The arrays are on a GPU, in pinned host memory that a GPU reads in place, or on the CPU.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.features.pinned import on_device
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.formats.watching import are_equal, copies_of, versions
from dgl_hip_ops.graph.graph import Endpoints, Graph
from dgl_hip_ops.primitives.common.checks import as_ids
from dgl_hip_ops.primitives.common.sparse import DST, Csr
from dgl_hip_ops.primitives.validate import check_indptr, check_ranges
from dgl_hip_ops.runtime import tuning_of
from dgl_hip_ops.runtime.pinning import pin
from dgl_hip_ops.sampling.typed_csc.temporal import TimedCsc, in_time_order, is_current

Value = TypeVar("Value")
Fields = dict[str, Any]  # the arrays below, and the two maps from a type's name to its id

_ARRAYS = ("csc_indptr", "indices", "node_type_offset", "type_per_edge")
_EDGES_CHECKED_AT_ONCE = 1 << 24  # bounds the memory that checking a huge graph takes


class Schema(NamedTuple):
    """The types of a heterogeneous graph, in the order of their ids."""

    node_types: list[str]
    edge_types: list[str]
    endpoints: Endpoints
    offsets: list[int]  # the first node of each type, and then the number of nodes
    counts: list[int]


class _Watch:
    """Notices writes to arrays. Those that torch does not count it sees only if it `compares`, in short arrays."""

    def __init__(self, arrays: list[Tensor], device: torch.device, compares: bool) -> None:
        compares = compares and max(map(len, arrays)) <= tuning_of(device).compare_each_batch_up_to
        self._arrays, self._copies, self._versions = arrays, copies_of(arrays) if compares else None, versions(arrays)

    def are_unchanged(self, arrays: list[Tensor]) -> bool:
        """Whether these are the arrays that it watches, with the values that they had."""
        if list(map(id, arrays)) != list(map(id, self._arrays)) or versions(arrays) != self._versions:
            return False
        return self._copies is None or are_equal(arrays, self._copies)


class Topology:
    """The samplers' forms of a typed CSC. Each is built on first use, and again after a write to the arrays."""

    def __init__(self, fields: Fields) -> None:
        self._fields, self._forms = fields, dict[object, Any]()
        self._arrays = [fields[name] for name in _ARRAYS if fields[name] is not None]
        self._read()

    def _read(self) -> None:
        """Checks the arrays as they are now, and forgets all that was built from them."""
        fields = self._fields
        self._indptr, self._indices = as_ids("csc_indptr", fields["csc_indptr"]), as_ids("indices", fields["indices"])
        if self._indptr.device != self._indices.device:
            raise InputError(f"csc_indptr is on {self._indptr.device}, but indices is on {self._indices.device}")
        check_indptr(self._indptr, len(self._indices))
        if (types := fields["type_per_edge"]) is not None and types.shape != self._indices.shape:
            raise InputError(f"there are {len(self._indices)} edges, but type_per_edge has shape {list(types.shape)}")
        self._forms.clear()
        vars(self).pop("schema", None)
        # Where the samplers read the user's own memory, they see every write by themselves.
        is_in_place = self._indptr is fields["csc_indptr"] and self._indices is fields["indices"]
        is_in_place = is_in_place and types is None and self._indptr.dtype is self._indices.dtype
        self._watch = _Watch(self._arrays, self._indices.device, compares=not is_in_place)

    @functools.cached_property
    def schema(self) -> Schema | None:
        """The graph's checked node and edge types, or None if its edges have no types."""
        if self._fields["type_per_edge"] is None:
            return None
        node_types, edge_types = (_names_by_id(self._fields, name) for name in ("node_type_to_id", "edge_type_to_id"))
        endpoints = tuple(
            (node_types.index(name.split(":")[0]), node_types.index(name.split(":")[2])) for name in edge_types
        )
        offsets = [] if (given := self._fields["node_type_offset"]) is None else given.tolist()
        counts = [end - start for start, end in itertools.pairwise(offsets)]
        if len(counts) != len(node_types) or offsets[0] or offsets[-1] != len(self._indptr) - 1 or min(counts) < 0:
            raise InputError(
                f"node_type_offset must rise from 0 to the number of nodes, type by type, but is {offsets}"
            )
        schema = Schema(node_types, edge_types, endpoints, offsets, counts)
        _check_edge_types(self._indptr, self._indices, self._fields["type_per_edge"], schema)
        return schema

    def device_for(self, seeds: Tensor) -> torch.device:
        """Where to sample: a graph on a GPU decides that itself, and one on the host goes by the seeds.

        Every sample starts here, so this also catches up with writes to the arrays.
        """
        if not self._watch.are_unchanged(self._arrays):
            self._read()
        indices: Tensor = self._fields["indices"]
        if not indices.is_cpu:
            return indices.device
        if not seeds.is_cpu and len(indices) and not indices.is_pinned():
            raise InputError(
                f"the seeds are on {seeds.device}, but the graph is in host memory that is not pinned: "
                "call graph.pin_memory_() or graph.to(device), or copy the batch to the GPU after sampling"
            )
        return seeds.device

    def csc(self, device: torch.device) -> Csr:
        """The CSC as `device` sees it. Its indices are not checked: a fetched subgraph's exceed its rows."""
        return self._cached(("csc", device), lambda: _seen_from(device, self._stored()))

    def field(self, name: str, device: torch.device) -> Tensor | None:
        """type_per_edge or node_type_offset, as `device` sees it."""
        value = self._fields[name]
        return None if value is None else self._cached((name, device), lambda: on_device(value, device))

    def homogeneous(self, device: torch.device) -> Graph:
        """All edges as one relation."""

        def build() -> Graph:
            nodes = len(self._indptr) - 1
            check_ranges([("indices", self._indices, nodes)])
            return Graph.single(Adjacency.from_csr(DST, self.csc(device), nodes, nodes), bipartite=False)

        return self._cached(("homogeneous", device), build)

    def by_relation(self, device: torch.device) -> Graph:
        """A CSC for each edge type, with each type's nodes numbered from 0. It takes two more ids an edge."""

        def build() -> Graph:
            schema = self.schema
            assert schema is not None
            cscs = self._cached("split", lambda: _split(self._stored(), self._fields["type_per_edge"], schema))
            seen = [_seen_from(device, csc) for csc in cscs]
            relations = Adjacency.from_csrs(DST, seen, schema.endpoints, schema.counts)
            return Graph(schema.endpoints, schema.counts, relations)

        return self._cached(("by relation", device), build)

    def by_time(self, seeds: Tensor, node_times: Tensor | None, edge_times: Tensor | None) -> TimedCsc:
        """The CSC with its rows in the order of those times, up to date for the (n,) seeds and beside them.

        It takes two more ids and a time an edge.
        """
        device, key = seeds.device, ("by time", node_times is None, edge_times is None)
        flat = [None if times is None else times.detach().flatten() for times in (node_times, edge_times)]
        csc = self.csc(device)

        def seen() -> TimedCsc:
            timed, views = self._cached(key, lambda: (in_time_order(self._stored(), *flat), {}))
            if device not in views:
                views[device] = TimedCsc(_seen_from(device, timed.csc), _view(device, timed.times), timed.were_floats)
            form: TimedCsc = views[device]
            return form

        if not is_current(seen(), csc, seeds.to(csc.indptr), *flat):
            del self._forms[key]
        return seen()

    def _cached(self, key: object, build: Callable[[], Value]) -> Value:
        if key not in self._forms:
            self._forms[key] = build()
        form: Value = self._forms[key]
        return form

    def _stored(self) -> Csr:
        """The stored CSC with one id type, as kernels need. The long array is converted only if the ids do not fit."""
        edges = len(self._indices)
        dtype = self._indices.dtype if edges < 2**31 else torch.int64
        return Csr(self._indptr.to(dtype), self._indices.to(dtype), None, edges)


def _names_by_id(fields: Fields, name: str) -> list[str]:
    type_to_id = fields[name] or {}
    if not type_to_id or sorted(type_to_id.values()) != list(range(len(type_to_id))):
        raise InputError(f"{name} must number the types from 0 without gaps, but is {fields[name]}")
    return sorted(type_to_id, key=type_to_id.__getitem__)


def _check_edge_types(indptr: Tensor, indices: Tensor, type_per_edge: Tensor, schema: Schema) -> None:
    """Raises unless each edge joins the node types that its own type names."""
    endpoints, offsets = indices.new_tensor(schema.endpoints), indices.new_tensor(schema.offsets[1:])
    for destination, (first, last) in enumerate(itertools.pairwise(indptr[schema.offsets].tolist())):
        for start in range(first, last, _EDGES_CHECKED_AT_ONCE):
            edges = slice(start, min(start + _EDGES_CHECKED_AT_ONCE, last))
            types = type_per_edge[edges].to(indices.device, torch.int64)
            check_ranges([("type_per_edge", types, len(endpoints)), ("indices", indices[edges], schema.offsets[-1])])
            sources = torch.bucketize(indices[edges], offsets, right=True)
            if len(wrong := ((endpoints[types, 0] != sources) | (endpoints[types, 1] != destination)).nonzero()):
                at = int(wrong[0])
                raise InputError(
                    f"edge {start + at} has the type {schema.edge_types[types[at]]}, but leads from a node of type "
                    f"{schema.node_types[sources[at]]} to one of type {schema.node_types[destination]}"
                )


def _split(whole: Csr, type_per_edge: Tensor, schema: Schema) -> list[Csr]:
    types, order = type_per_edge.to(whole.indices.device).sort(stable=True)
    by_type = order.to(whole.indices).split(types.bincount(minlength=len(schema.endpoints)).tolist())
    cscs = []
    for edge_ids, (src, dst) in zip(by_type, schema.endpoints, strict=True):
        indptr = torch.searchsorted(edge_ids, whole.indptr[schema.offsets[dst] : schema.offsets[dst + 1] + 1])
        sources = whole.indices[edge_ids].sub_(schema.offsets[src])
        cscs.append(Csr(indptr.to(sources), sources, edge_ids, len(edge_ids)))
    return cscs


def _view(device: torch.device, values: Tensor) -> Tensor:
    # Pinning first keeps an array that was derived from a pinned graph on the host.
    _held = pin(values) if values.device != device else None
    return on_device(values, device)


def _seen_from(device: torch.device, csc: Csr) -> Csr:
    edge_ids = None if csc.edge_ids is None else _view(device, csc.edge_ids)
    return csc._replace(indptr=_view(device, csc.indptr), indices=_view(device, csc.indices), edge_ids=edge_ids)
