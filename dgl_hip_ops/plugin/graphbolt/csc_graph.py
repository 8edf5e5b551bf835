"""The graph object of GraphBolt's library, which a gb.FusedCSCSamplingGraph wraps.

Pickles name CscGraph in this module, so it may not move.
"""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.features.pinned import on_device
from dgl_hip_ops.plugin.graphbolt import state
from dgl_hip_ops.plugin.graphbolt.errors import raises_runtime_errors
from dgl_hip_ops.primitives.common.checks import as_edge_values, as_ids
from dgl_hip_ops.primitives.common.keys import next_key
from dgl_hip_ops.primitives.common.noise import Noise
from dgl_hip_ops.primitives.pick import Picks
from dgl_hip_ops.primitives.validate import check_ranges
from dgl_hip_ops.sampling.typed_csc import picking
from dgl_hip_ops.sampling.typed_csc.temporal import TimedCsc, sample_earlier
from dgl_hip_ops.sampling.typed_csc.topology import Topology


class Sample(NamedTuple):
    """A CSC with a column for each seed. Its indices are the graph's node ids."""

    indptr: Tensor
    indices: Tensor
    original_column_node_ids: Tensor
    original_edge_ids: Tensor
    type_per_edge: Tensor | None
    original_row_node_ids: None = None


class CscGraph:
    """A graph in CSC format. It has a getter and a setter for each of state.FIELDS, the constructor's arguments."""

    def __init__(self, *values: Any) -> None:
        self.fields = state.checked_fields(values)

    def __getstate__(self) -> dict[str, Any]:
        return state.state_of(self.fields)

    def __setstate__(self, stored: Any) -> None:
        self.fields = state.fields_of(stored)

    @functools.cached_property
    def topology(self) -> Topology:
        return Topology(self.fields)

    def num_nodes(self) -> int:
        return len(self.fields["csc_indptr"]) - 1

    def num_edges(self) -> int:
        return len(self.fields["indices"])

    def edge_attribute(self, name: str, device: torch.device) -> Tensor:
        """The edge attribute of that name as `device` sees it: (edges,). It must have one value for each edge."""
        values = self._attribute("edge", name)
        return on_device(as_edge_values(name, values, self.num_edges(), [values.dtype]), device)

    def copy_to_shared_memory(self, name: str) -> "CscGraph":
        """Copies the graph to shared memory. Other processes can open it by `name` for as long as the copy lives."""
        shared = CscGraph.__new__(CscGraph)
        shared.fields = state.share(self.fields, name, owner=shared)
        return shared

    def in_subgraph(self, nodes: Tensor) -> Sample:
        return self.sample_neighbors(nodes, [-1], False, False, True, None)

    @raises_runtime_errors
    def sample_neighbors(
        self,
        nodes: Tensor | None,
        fanouts: list[int],
        replace: bool,
        layer: bool,
        return_eids: bool,
        probs_name: str | None,
        earlier_than: tuple[Tensor, str | None, str | None] | None = None,
    ) -> Sample:
        """Samples in-edges of `nodes` (None for all), by LABOR if `layer`. Like later releases, it always gives ids.

        `earlier_than` is the seeds' times, and the names of the nodes' and the edges'.
        """
        indices = self.fields["indices"]
        if nodes is None:
            nodes = torch.arange(self.num_nodes(), dtype=indices.dtype, device=indices.device)
        device = self.topology.device_for(nodes)
        csc, nodes = self.topology.csc(device), as_ids("nodes", nodes.to(device))
        if nodes.dtype is not csc.indptr.dtype:
            check_ranges([("nodes", nodes, self.num_nodes())])  # before a cast can wrap them
        types = self.topology.field("type_per_edge", device)
        noise = Noise(key := next_key(), key, 0.0) if layer and not replace else None
        weights = self.edge_attribute(probs_name, device) if probs_name else None
        pick = functools.partial(
            picking.sample, fanouts=fanouts, replace=replace, types=types, weights=weights, noise=noise
        )
        if earlier_than is not None and (timed := self.by_time(nodes, *earlier_than[1:])) is not None:
            picks = sample_earlier(timed, nodes.to(timed.csc.indptr), earlier_than[0], pick)
        else:
            picks = pick(csc, nodes.to(csc.indptr))
        return self._as_sample(picks, nodes, csc.indices, types)

    def temporal_sample_neighbors(
        self,
        nodes: Tensor,
        timestamps: Tensor,
        fanouts: list[int],
        replace: bool,
        layer: bool,
        return_eids: bool,
        probs_name: str | None,
        node_timestamp_name: str | None,
        edge_timestamp_name: str | None,
    ) -> Sample:
        """Picks among the edges and neighbours that are earlier than their seed's timestamp, (seeds,)."""
        if timestamps.shape != nodes.shape:
            raise RuntimeError(
                f"there are {len(nodes)} seeds, but their timestamps have shape {list(timestamps.shape)}"
            )
        earlier_than = timestamps, node_timestamp_name, edge_timestamp_name
        return self.sample_neighbors(nodes, fanouts, replace, layer, return_eids, probs_name, earlier_than)

    @raises_runtime_errors
    def by_time(self, seeds: Tensor, node_name: str | None, edge_name: str | None) -> TimedCsc | None:
        """The graph in the order of the timestamps of those names, for (n,) seeds. None without a name."""
        times = []
        for domain, name, count in (("node", node_name, self.num_nodes()), ("edge", edge_name, self.num_edges())):
            values = self._attribute(domain, name) if name else None
            if values is not None and not values.shape[:1] == (values.numel(),) == (count,):
                raise InputError(
                    f"{name} must have one value for each of {count} {domain}s, but has shape {tuple(values.shape)}"
                )
            times.append(values)
        return self.topology.by_time(seeds, *times) if node_name or edge_name else None

    def _attribute(self, domain: str, name: str) -> Tensor:
        attributes: dict[str, Tensor] = self.fields[f"{domain}_attributes"] or {}
        if name not in attributes:
            raise RuntimeError(f"the graph has no {domain} attribute {name!r}, only {list(attributes)}")
        return attributes[name]

    def _as_sample(self, picks: Picks, nodes: Tensor, indices: Tensor, types: Tensor | None) -> Sample:
        edge_dtype = self.fields["csc_indptr"].dtype
        return Sample(
            picks.offsets.to(edge_dtype),
            picks.cols if picks.cols.dtype is indices.dtype else indices[picks.edge_ids],
            nodes,
            picks.edge_ids.to(edge_dtype),
            None if types is None else types[picks.edge_ids],
        )

    def _get(self, name: str) -> Any:
        return self.fields[name]

    def _set(self, name: str, value: Any) -> None:
        if value is not self.fields[name] and not name.endswith("_attributes"):
            vars(self).pop("topology", None)
        self.fields[name] = value


for _name in state.FIELDS:
    setattr(CscGraph, _name, functools.partialmethod(CscGraph._get, _name))
    setattr(CscGraph, f"set_{_name}", functools.partialmethod(CscGraph._set, _name))


def load_from_shared_memory(name: str) -> CscGraph:
    """The graph that copy_to_shared_memory made under that name."""
    return CscGraph(*state.open_shared(name).values())
