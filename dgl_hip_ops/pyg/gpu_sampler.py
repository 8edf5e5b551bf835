"""PyG's NeighborSampler with its graph on a GPU."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex, Index
from torch_geometric.data import HeteroData
from torch_geometric.sampler import HeteroSamplerOutput, NeighborSampler, SamplerOutput
from torch_geometric.sampler.base import DataType, SubgraphType

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.formats.checked import checked_coo
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.primitives.common.checks import as_edge_values, as_ids, check_choice
from dgl_hip_ops.primitives.common.sparse import DST
from dgl_hip_ops.runtime.streams import Shared
from dgl_hip_ops.sampling.hops import as_relations
from dgl_hip_ops.sampling.neighborhoods import ByType, Options, TypedGraph, sample_neighborhoods
from dgl_hip_ops.sampling.temporal import check_times, csc_by_time

HOST = torch.device("cpu")
END_NAMES = ("edge_index[0]", "edge_index[1]")


def _plain(values: Tensor) -> Tensor:
    """PyG's own tensor classes only wrap the tensor that has the memory."""
    return values.as_tensor() if isinstance(values, Index | EdgeIndex) else values


def endpoints_of(edge_index: Tensor) -> list[Tensor]:
    """The sources and the destinations, as plain tensors whose form is checked."""
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        raise InputError(f"edge_index must have shape (2, edges), but has {tuple(edge_index.shape)}")
    return [as_ids("edge_index", ids if ids.numel() else ids.long()) for ids in _plain(edge_index)]


def stores_of(data: Any) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """The node stores and the edge stores by type. A Data has the node type None, and an edge type of three None."""
    if isinstance(data, HeteroData):
        return dict(data.node_items()), dict(data.edge_items())
    return {None: data.stores[0]}, {(None, None, None): data.stores[0]}


def gpu_of(data: Any) -> torch.device | None:
    """The device of the data's first tensor that is not on the host."""
    values = (value for store in data.stores for value in store.values())
    return next((value.device for value in values if isinstance(value, Tensor) and not value.is_cpu), None)


def _times(data: Any, name: str | None) -> tuple[ByType, ByType]:
    """The checked times of the nodes and of the edges, by type. One of the two is empty."""
    if name is None:
        return {}, {}
    nodes, edges = ({key: store for key, store in stores.items() if name in store} for stores in stores_of(data))
    if nodes and not isinstance(data, HeteroData):
        nodes, edges = (nodes, {}) if data.is_node_attr(name) else ({}, edges if data.is_edge_attr(name) else {})
    if nodes and edges:
        raise InputError(f"The time attribute '{name}' holds both node-level and edge-level information")
    if not nodes and not edges:
        raise InputError(f"The time attribute '{name}' is neither a node-level or edge-level attribute")
    for store in nodes.values():
        check_times(name, store[name], store.num_nodes)
    for store in edges.values():
        check_times(name, store[name], store.edge_index.shape[1])
    return {key: store[name] for key, store in nodes.items()}, {key: store[name] for key, store in edges.items()}


def _weights(edge_stores: dict[Any, Any], name: str | None) -> ByType:
    stores = {key: store for key, store in edge_stores.items() if name is not None and name in store}
    if name is not None and not stores:
        raise InputError(f"weight_attr is {name!r}, but no edge type has such an attribute")
    return {key: as_edge_values(str(name), store[name], store.edge_index.shape[1]) for key, store in stores.items()}


def _count_nodes(node_type: Any, store: Any, edge_stores: dict[Any, Any]) -> int:
    """The number of nodes of a type. Where PyG cannot tell, it is as many as the edges need."""
    if (count := store.num_nodes) is not None:
        return int(count)
    ends = [pair for key, edges in edge_stores.items() for pair in zip(key[::2], edges.edge_index, strict=True)]
    return max([int(ids.max()) + 1 for end, ids in ends if end == node_type and len(ids)], default=0)


def _typed_graph(data: Any, time_attr: str | None, weight_attr: str | None, device: torch.device) -> TypedGraph:
    """A copy of all that sampling reads, checked and on the device."""
    node_stores, edge_stores = stores_of(data)
    node_types = list(node_stores)
    counts = [_count_nodes(key, store, edge_stores) for key, store in node_stores.items()]
    weights = {key: values.to(device, copy=True) for key, values in _weights(edge_stores, weight_attr).items()}
    node_times, edge_times = (
        {key: _plain(times).to(device, torch.int64, copy=True).contiguous() for key, times in by_type.items()}
        for by_type in _times(data, time_attr)
    )
    ends, relations = [], []
    for key, store in edge_stores.items():
        for node_type in key[::2]:
            check_choice("the end of an edge type", node_type, node_types)
        ends.append((node_types.index(key[0]), node_types.index(key[2])))
        shape = counts[ends[-1][0]], counts[ends[-1][1]]
        src, dst = (ids.to(device, torch.int64) for ids in endpoints_of(store.edge_index))
        relation = checked_coo(src, dst, shape, END_NAMES)
        if (times := node_times[key[0]][src] if key[0] in node_times else edge_times.get(key)) is not None:
            csc = csc_by_time(src, dst, shape[DST], times)
            relation = Adjacency.from_csr(DST, csc, *shape)
            if key in edge_times:
                edge_times[key] = times[csc.edge_ids]
        relations.append(relation)
    graph = Graph(tuple(ends), counts, relations).with_formats(["csc"])
    return TypedGraph(as_relations(graph), node_types, list(edge_stores), weights, node_times, edge_times)


class GpuNeighborSampler(NeighborSampler):
    """Samples a Data or a HeteroData on `device`, and gives its samples on `output_device`, with nodes as `id_dtype`.

    It gives the edges' own ids, so it has no permutation. PyG's code draws the negatives, on the host.
    """

    sample_direction, perm, keep_orig_edges = "forward", None, False

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        subgraph_type: Any = "directional",
        replace: bool = False,
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        *,
        device: torch.device,
        output_device: torch.device = HOST,
        id_dtype: torch.dtype = torch.int64,
    ) -> None:
        self.data_type, self.subgraph_type = DataType.from_data(data), SubgraphType(subgraph_type)
        self.num_neighbors, self.replace, self.disjoint = num_neighbors, replace, disjoint
        self.temporal_strategy, self.output_device = temporal_strategy, output_device
        self._narrows_ids = id_dtype is torch.int32
        graph = _typed_graph(data, time_attr, weight_attr, device)
        self.device = graph.relations.indptr[0].device
        self._graph = Shared(graph, self.device)

        # PyG's own code reads these.
        num_nodes = dict(zip(graph.node_types, graph.relations.num_nodes, strict=True))
        node_times = {key: times.cpu() for key, times in graph.node_times.items()}
        self.edge_time = graph.edge_times or None
        self.num_nodes = num_nodes if self.is_hetero else num_nodes[None]
        self.node_time = (node_times or None) if self.is_hetero else node_times.get(None)
        if self.is_hetero:
            self.node_types, self.edge_types = graph.node_types, graph.edge_types

    def _sample(self, seed: Any, seed_time: Any = None, **unused: Any) -> Any:
        graph, is_hetero = self._graph.get(), self.is_hetero
        if is_hetero:
            fanouts = self.num_neighbors.get_values(graph.edge_types)
        elif isinstance(values := self.num_neighbors.get_values(), dict):
            raise InputError("num_neighbors must be a list for a graph of one edge type")
        else:
            fanouts = {graph.edge_types[0]: values}
        seeds, times = (seed, seed_time) if isinstance(seed, dict) else ({None: seed}, {None: seed_time})
        options = Options(self.replace, self.disjoint, self.temporal_strategy)
        found = sample_neighborhoods(graph, {key: _plain(ids) for key, ids in seeds.items()}, times, fanouts, options)

        arrays = [found.nodes, found.src, found.dst, found.edge_ids, found.owners]
        for by_type in (found.nodes, found.src, found.dst, found.owners) if self._narrows_ids else ():
            by_type.update({key: ids.int() for key, ids in by_type.items()})
        if self.output_device != self.device:
            arrays = [{key: ids.to(self.output_device) for key, ids in by_type.items()} for by_type in arrays]
        fields: list[Any] = [*arrays, found.new_nodes, found.new_edges]
        if is_hetero:
            return HeteroSamplerOutput(*[by_type or None for by_type in fields])
        return SamplerOutput(*[next(iter(by_type.values()), None) for by_type in fields])
