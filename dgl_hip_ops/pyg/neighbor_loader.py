"""A NeighborLoader that samples on a GPU wherever the data is, and needs no patch."""

import inspect
import traceback
from typing import Any

import torch
import torch_geometric.loader
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader.base import DataLoaderIterator
from torch_geometric.nn.models.basic_gnn import BasicGNN

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.pyg.gpu_batches import GpuBatches, samples_on_gpu
from dgl_hip_ops.pyg.gpu_sampler import GpuNeighborSampler

_SAMPLER_OPTIONS = ("subgraph_type", "disjoint", "temporal_strategy", "time_attr", "weight_attr")
_INFERENCE = inspect.unwrap(BasicGNN.inference).__code__


def _refuse_what_is_lacking(data: Any, options: dict[str, Any]) -> None:
    subgraph_type = options.get("subgraph_type")
    for option, is_given in (
        ("subgraph_type='induced'", getattr(subgraph_type, "value", subgraph_type) == "induced"),
        ("directed=False", not options.get("directed", True)),
        ("a neighbor_sampler", options.get("neighbor_sampler") is not None),
        (f"data that is a {type(data).__name__}", not isinstance(data, Data | HeteroData)),
    ):
        if is_given:
            raise NotImplementedError(f"dgl_hip_ops.pyg.NeighborLoader does not take {option}. Use PyG's own loader.")


def _with_node_ids_on_the_cpu(batch: Any) -> Any:
    batch.n_id = batch.n_id.cpu()
    return batch


class NeighborLoader(torch_geometric.loader.NeighborLoader):
    """PyG's NeighborLoader for a Data or a HeteroData, sampling on `device`.

    By default that is the data's GPU, or the current GPU for data on the CPU. Batches and their ids are where the
    data is, so move it to the GPU for speed. Induced sampling raises NotImplementedError, and a GPU needs no
    workers. Seeds work as in PyG, and `dgl_hip_ops.ops.seed` repeats the samples too.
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
        _refuse_what_is_lacking(data, options)
        if not data.edge_stores or not all("edge_index" in store for store in data.edge_stores):
            raise InputError("data must have an edge_index for every edge type")
        home = data.edge_stores[0].edge_index.device
        device = torch.device(device or ("cuda" if home.type == "cpu" and torch.cuda.is_available() else home))
        options["weight_attr"] = weight_attr
        of_sampler = {name: options[name] for name in _SAMPLER_OPTIONS if name in options}
        options["neighbor_sampler"] = GpuNeighborSampler(
            data, num_neighbors, replace=replace, device=device, output_device=home, **of_sampler
        )
        super().__init__(data, num_neighbors, input_nodes, input_time, **options)

    def _get_iterator(self) -> Any:
        batches = GpuBatches(self) if samples_on_gpu(self) else super()._get_iterator()
        # The `inference` of PyG's models indexes embeddings on the CPU with n_id, since PyG samples there.
        # Every other caller gets n_id beside the data, which spares a copy and a wait in each batch.
        if any(frame.f_code is _INFERENCE for frame, _ in traceback.walk_stack(inspect.currentframe())):
            return DataLoaderIterator(batches, _with_node_ids_on_the_cpu)
        return batches
