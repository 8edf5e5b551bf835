"""The edges of a typed CSC, such as GraphBolt's graph, checked and in the forms that the samplers take.

GraphBolt numbers the nodes of all types together, and stores one CSC with a type for each edge. An edge's id is its
position there. The arrays are on a GPU, in pinned host memory that a GPU reads in place, or on the CPU.

The samplers read the arrays themselves, so they see every write. What is kept only spares checks and sizes buffers.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.features.pinned import is_seen_in_place, on_device
from dgl_hip_ops.graph.formats.watching import are_equal, copies_of, versions
from dgl_hip_ops.primitives.common.backend import has_kernels
from dgl_hip_ops.primitives.common.checks import as_ids, check_count
from dgl_hip_ops.primitives.common.sparse import DST, SRC, Csr
from dgl_hip_ops.primitives.sample_hops.arguments import Relations
from dgl_hip_ops.primitives.validate import check_indptr, check_ranges
from dgl_hip_ops.runtime import tuning_of
from dgl_hip_ops.runtime.pinning import pin
from dgl_hip_ops.sampling.typed_csc.schema import Census, Fields, Schema, census_of, schema_of
from dgl_hip_ops.sampling.typed_csc.temporal import TimedCsc, in_time_order, is_current

Value = TypeVar("Value")

_ARRAYS = ("csc_indptr", "indices", "node_type_offset", "type_per_edge")


class Topology:
    """The samplers' forms of a typed CSC. Its arrays are checked when first used, and after a write."""

    def __init__(self, fields: Fields) -> None:
        self._fields, self._forms = fields, dict[object, Any]()
        self._arrays = [fields[name] for name in _ARRAYS if fields[name] is not None]
        self.check_again()

    def check_again(self) -> None:
        """Checks the arrays as they are now, and forgets all that was learnt from them."""
        self._checked: object = None
        self._forms.clear()
        vars(self).pop("schema", None)
        indptr, indices = (as_ids(name, self._fields[name]) for name in _ARRAYS[:2])
        if indptr.device != indices.device:
            raise InputError(f"csc_indptr is on {indptr.device}, but indices is on {indices.device}")
        check_indptr(indptr, len(indices))
        check_count("the number of nodes", len(indptr) - 1, indptr.dtype)
        if (types := self._fields["type_per_edge"]) is not None and types.shape != indices.shape:
            raise InputError(f"there are {len(indices)} edges, but type_per_edge has shape {list(types.shape)}")
        if types is not None and types.is_floating_point():
            raise InputError(f"type_per_edge must be integers, but is {types.dtype}")
        # Bisection takes the order of a node's types on trust, as stock's does. A short array can be compared too.
        is_short = types is not None and len(types) <= tuning_of(types.device).compare_each_batch_up_to
        self._compared = [types] if is_short else []
        self._copies, self._checked = copies_of(self._compared), self._state()

    def _state(self) -> object:
        """All that is known of the arrays without reading an edge."""
        offsets = None if self._fields["type_per_edge"] is None else self._fields["node_type_offset"]
        places = [(ids.data_ptr(), ids.shape) for ids in self._arrays]
        return versions(self._arrays), places, None if offsets is None else offsets.tolist()

    @property
    def id_dtype(self) -> torch.dtype:
        """The type of the samplers' ids, which is the indptr's."""
        dtype: torch.dtype = self._fields["csc_indptr"].dtype
        return dtype

    @functools.cached_property
    def schema(self) -> Schema | None:
        """The graph's node and edge types, or None if its edges have no types."""
        return None if self._fields["type_per_edge"] is None else schema_of(self._fields)

    @property
    def census(self) -> Census | None:
        """The edges of each type, or None if they have no types. Either way, it checks them."""

        def take() -> Census | None:
            indptr, indices, _, types = map(self._fields.__getitem__, _ARRAYS)
            if self.schema:
                return census_of(indptr, indices, types, self.schema)
            check_ranges([("indices", indices, len(indptr) - 1)])
            return None

        return self._cached("census", take)

    def device_for(self, seeds: Tensor) -> torch.device:
        """Where to sample: a graph on a GPU decides that itself, and one on the host goes by the seeds.

        Every sample starts here, so this also checks the arrays after a write.
        """
        if self._checked != self._state() or not are_equal(self._compared, self._copies):
            self.check_again()
        indices: Tensor = self._fields["indices"]
        if not indices.is_cpu:
            return indices.device
        if not seeds.is_cpu and len(indices) and not indices.is_pinned():
            raise InputError(
                f"the seeds are on {seeds.device}, but the graph is in host memory that is not pinned: "
                "call graph.pin_memory_() or graph.to(device), or copy the batch to the GPU after sampling"
            )
        return seeds.device

    def field(self, name: str, device: torch.device) -> Any:
        """One of the four arrays or None, as `device` sees it. One that a kernel cannot read is copied in each call."""
        if (ids := self._fields[name]) is None or (name, device) in self._forms:
            return self._forms.get((name, device))
        if is_seen_in_place(ids, device) and (ids.is_contiguous() or not has_kernels(device)):
            return self._cached((name, device), lambda: on_device(ids, device))
        return ids.to(device).contiguous()

    def csc(self, device: torch.device) -> Csr:
        """The CSC as `device` sees it. Its indices are not checked, and may have another type than its indptr."""
        indices = self.field("indices", device)
        return Csr(self.field("csc_indptr", device), indices, None, len(indices))

    def homogeneous(self, device: torch.device) -> Relations:
        """All edges as one relation."""
        indptr, indices, *_ = self.csc(device)
        max_degree = self._cached("max degree", lambda: int(indptr.diff().max()) if len(indices) else 0)
        return Relations([indptr], [indices], [None], [len(indices)], [max_degree], [0], [0], [len(indptr) - 1])

    def by_relation(self, device: torch.device) -> Relations:
        """A relation for each edge type, with each type's nodes numbered from 0. The types must ascend in each row."""
        (indptr, indices, *_), schema, census = self.csc(device), self.schema, self.census
        assert schema and census
        relations = len(schema.endpoints)
        return Relations(
            [indptr] * relations,
            [indices] * relations,
            [None] * relations,
            census.num_edges,
            # With a bound of 0 the kernel would not look, and so not find an edge that has been given the type since.
            [max(degree, 1) for degree in census.max_degree],
            [pair[SRC] for pair in schema.endpoints],
            [pair[DST] for pair in schema.endpoints],
            schema.counts,
            self.field("type_per_edge", device),
        )

    def by_time(self, seeds: Tensor, node_times: Tensor | None, edge_times: Tensor | None) -> TimedCsc:
        """The CSC with its rows in the order of those times, up to date for the (n,) seeds and beside them.

        It takes two more ids and a time an edge.
        """
        device, key = seeds.device, ("by time", node_times is None, edge_times is None)
        flat = [None if times is None else times.detach().flatten() for times in (node_times, edge_times)]

        def seen() -> TimedCsc:
            timed, views = self._cached(key, lambda: (in_time_order(self._with_one_id_type(), *flat), {}))
            if device not in views:
                views[device] = TimedCsc(_seen_from(device, timed.csc), _view(device, timed.times), timed.were_floats)
            form: TimedCsc = views[device]
            return form

        if not is_current(seen(), self.csc(device), seeds.to(seen().csc.indptr), *flat):
            del self._forms[key]
        return seen()

    def _cached(self, key: object, build: Callable[[], Value]) -> Value:
        if key not in self._forms:
            self._forms[key] = build()
        form: Value = self._forms[key]
        return form

    def _with_one_id_type(self) -> Csr:
        """The CSC where it lies, as a sort needs it. The long array is converted only if the ids do not fit."""
        indptr, indices = (self._fields[name].contiguous() for name in _ARRAYS[:2])
        dtype = indices.dtype if len(indices) < 2**31 else torch.int64
        return Csr(indptr.to(dtype), indices.to(dtype), None, len(indices))


def _view(device: torch.device, values: Tensor) -> Tensor:
    # Pinning first keeps an array that was derived from a pinned graph on the host.
    _held = pin(values) if values.device != device else None
    return on_device(values, device)


def _seen_from(device: torch.device, csc: Csr) -> Csr:
    edge_ids = None if csc.edge_ids is None else _view(device, csc.edge_ids)
    return csc._replace(indptr=_view(device, csc.indptr), indices=_view(device, csc.indices), edge_ids=edge_ids)
