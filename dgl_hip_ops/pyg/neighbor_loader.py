"""Neighbour sampling on the GPU for PyTorch Geometric. It does not need DGL."""

import inspect
import traceback
from collections.abc import Iterator
from typing import Any

import torch
import torch_geometric.loader
from torch import Tensor
from torch_geometric import EdgeIndex, Index
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader.base import DataLoaderIterator
from torch_geometric.nn.models.basic_gnn import BasicGNN
from torch_geometric.sampler import BaseSampler, HeteroSamplerOutput, NumNeighbors, SamplerOutput

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.formats.checked import checked_coo
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.primitives.common.checks import as_edge_values, as_fanout, as_ids, check_choice
from dgl_hip_ops.primitives.common.keys import take_calls_with_torch
from dgl_hip_ops.primitives.common.sparse import DST
from dgl_hip_ops.sampling.hops import sample_hops
from dgl_hip_ops.sampling.neighbors import Rule

# PyG's options that are only accepted at their defaults.
_LACKING = {
    "input_time": None,
    "subgraph_type": "directional",
    "disjoint": False,
    "temporal_strategy": "uniform",
    "time_attr": None,
    "neighbor_sampler": None,
    "directed": True,
    "num_workers": 0,
}
_INFERENCE = inspect.unwrap(BasicGNN.inference).__code__


def _as_plain_ids(name: str, ids: Any) -> Tensor:
    """Checked ids as a plain tensor. PyG's own tensor classes only wrap the tensor that has the memory."""
    return as_ids(name, ids.as_tensor() if isinstance(ids, Index) else ids)


def _endpoints(edge_index: Any, device: Any) -> list[Tensor]:
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        raise InputError(f"edge_index must have shape (2, edges), but has {tuple(edge_index.shape)}")
    rows = edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index
    return [as_ids("edge_index", ids).to(device, torch.int64) for ids in rows]


class _Sampler(BaseSampler):
    def __init__(self, data: Any, num_neighbors: Any, replace: bool, weight_attr: str | None, device: Any) -> None:
        self._is_hetero = isinstance(data, HeteroData)
        types: Any = data.metadata() if self._is_hetero else ([None], [(None, None, None)])
        self._node_types, self._edge_types = types
        stores = data.edge_stores
        if not stores or not all("edge_index" in store for store in stores):
            raise InputError("data must have an edge_index for every edge type")
        self._home = stores[0].edge_index.device
        device = device or ("cuda" if self._home.type == "cpu" and torch.cuda.is_available() else self._home)

        counts = [store.num_nodes or 0 for store in data.node_stores]
        for source, _, destination in self._edge_types:
            for node_type in (source, destination):
                check_choice("the end of an edge type", node_type, self._node_types)
        ends = tuple(
            (self._node_types.index(source), self._node_types.index(destination))
            for source, _, destination in self._edge_types
        )
        relations = []
        for store, (source, destination) in zip(stores, ends, strict=True):
            src, dst = _endpoints(store.edge_index, device)
            relations.append(
                checked_coo(src, dst, (counts[source], counts[destination]), ("edge_index[0]", "edge_index[1]"))
            )
        self._graph = Graph(ends, counts, relations).with_formats(["csc"])

        if weight_attr is not None and not any(weight_attr in store for store in stores):
            raise InputError(f"weight_attr is {weight_attr!r}, but no edge type has such an attribute")
        weights = [
            as_edge_values(weight_attr, store[weight_attr], relation.num_edges).to(device, copy=True)
            if weight_attr and weight_attr in store
            else None
            for store, relation in zip(stores, relations, strict=True)
        ]
        self._rule = Rule(DST, replace, weights, [None] * len(relations))
        self.num_neighbors = num_neighbors

    @property
    def num_neighbors(self) -> Any:
        """The fanouts of each hop. PyG's models read them, and programs set them between epochs."""
        return self._num_neighbors

    @num_neighbors.setter
    def num_neighbors(self, num_neighbors: Any) -> None:
        if isinstance(num_neighbors, dict) and not self._is_hetero:
            raise InputError("num_neighbors must be a list for a graph of one edge type")
        given = num_neighbors if isinstance(num_neighbors, NumNeighbors) else NumNeighbors(num_neighbors)
        by_relation = given.get_values(self._edge_types).values() if self._is_hetero else [given.get_values()]
        self._fanouts = tuple(
            tuple(as_fanout("num_neighbors", value) for value in hop) for hop in zip(*by_relation, strict=True)
        )
        self._num_neighbors = given

    def sample_from_nodes(self, index: Any, **options: Any) -> Any:
        graph, home = self._graph, self._home
        check_choice("the input node type", index.input_type, self._node_types)
        seeds = _as_plain_ids("input_nodes", index.node).to(graph.device, graph.id_dtype)
        by_type = [seeds if node_type == index.input_type else None for node_type in self._node_types]
        calls = take_calls_with_torch(len(self._fanouts))
        found = sample_hops(graph, by_type, self._fanouts, self._rule, expand_once=True, calls=calls)

        nodes = [ids.to(home) for ids in found.nodes]
        new_nodes = [
            [after - before for before, after in zip((0, *counts), counts, strict=False)]
            for counts in zip(*found.node_counts, strict=True)
        ]
        parts = [[hop[relation] for hop in found.edges] for relation in range(len(graph.relations))]
        dst, src, edges = ([graph.cat([part[field] for part in hops]).to(home) for hops in parts] for field in range(3))
        new_edges = [[part.cols.shape[0] for part in hops] for hops in parts]
        fields: dict[str, Any] = {
            "node": nodes,
            "row": src,
            "col": dst,
            "edge": edges,
            "num_sampled_nodes": new_nodes,
            "num_sampled_edges": new_edges,
        }
        metadata = (index.input_id, index.time)
        if not self._is_hetero:
            return SamplerOutput(**{name: values[0] for name, values in fields.items()}, metadata=metadata)
        keyed = {
            name: dict(zip(self._node_types if "node" in name else self._edge_types, values, strict=True))
            for name, values in fields.items()
        }
        return HeteroSamplerOutput(**keyed, metadata=metadata)

    def sample_from_edges(self, index: Any, neg_sampling: Any = None) -> Any:
        raise NotImplementedError("dgl_hip_ops.pyg samples from nodes only")


class _Positions:
    """The batches of positions that torch's DataLoader gives for the same seeds, as tensors.

    torch lists each batch's positions one by one in Python, which costs more than sampling.
    """

    def __init__(self, loader: Any) -> None:
        self._length = len(loader)
        self._draw_seed(loader.generator)  # torch draws one for its workers, even without any
        self._batches = self._split(loader)

    @staticmethod
    def _draw_seed(generator: torch.Generator | None) -> int:
        return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))

    def _split(self, loader: Any) -> Iterator[Tensor]:
        count, generator = len(loader.dataset), loader.generator
        shuffles = isinstance(loader.sampler, torch.utils.data.RandomSampler)
        if shuffles and generator is None:
            generator = torch.Generator().manual_seed(self._draw_seed(None))
        order = (
            torch.randperm(count, generator=generator, device="cpu") if shuffles else torch.arange(count, device="cpu")
        )
        for number in range(self._length):
            yield order[number * loader.batch_size : (number + 1) * loader.batch_size].clone()
        if shuffles and loader.generator is not None:
            torch.randperm(count, generator=generator, device="cpu")  # torch's sampler ends with a spare one

    def __len__(self) -> int:
        return self._length

    def __next__(self) -> Tensor:
        return next(self._batches)


def _with_node_ids_on_the_cpu(batch: Any) -> Any:
    batch.n_id = batch.n_id.cpu()
    return batch


class NeighborLoader(torch_geometric.loader.NeighborLoader):
    """PyG's NeighborLoader for a Data or a HeteroData, sampling on `device`.

    By default that is the data's GPU, or the current GPU for data on the CPU. Batches are where the
    data is, so move it to the GPU for speed. Temporal, disjoint and induced sampling, and workers,
    raise NotImplementedError. Seeds work as in PyG, and `dgl_hip_ops.ops.seed` repeats the samples too.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        input_nodes: Any = None,
        input_time: Any = None,
        replace: bool = False,
        *,
        weight_attr: str | None = None,
        is_sorted: bool = False,
        device: Any = None,
        **options: Any,
    ) -> None:
        options["input_time"] = input_time
        for name, default in _LACKING.items():
            value = options.pop(name, default)
            if isinstance(value, Tensor) or getattr(value, "value", value) != default:
                raise NotImplementedError(f"dgl_hip_ops.pyg.NeighborLoader needs {name}={default!r}, but got {value!r}")
        if not isinstance(data, Data | HeteroData):
            raise NotImplementedError(f"data must be a Data or a HeteroData, but is a {type(data).__name__}")
        has_sampler = options.get("sampler") is not None or options.get("batch_sampler") is not None
        self._has_plain_order = not has_sampler and not options.get("pin_memory")
        sampler = _Sampler(data, num_neighbors, replace, weight_attr, device)
        super().__init__(data, num_neighbors, input_nodes, neighbor_sampler=sampler, **options)

    def _get_iterator(self) -> Any:
        if self._has_plain_order and self.batch_size is not None:
            batches = DataLoaderIterator(_Positions(self), self)
        else:
            batches = super()._get_iterator()
        # The `inference` of PyG's models indexes embeddings on the CPU with n_id, since PyG samples there.
        # Every other caller gets n_id beside the data, which spares a copy and a wait in each batch.
        if any(frame.f_code is _INFERENCE for frame, _ in traceback.walk_stack(inspect.currentframe())):
            return DataLoaderIterator(batches, _with_node_ids_on_the_cpu)
        return batches
