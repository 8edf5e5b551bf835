"""Has PyG's NeighborLoader and LinkNeighborLoader sample on the GPU that holds their data."""

import copy
from typing import Any

import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NeighborSampler
from torch_geometric.sampler.base import SubgraphType

from dgl_hip_ops.patching import CORRECTION, FAST_PATH, edits, replaces
from dgl_hip_ops.primitives.common.backend import has_kernels
from dgl_hip_ops.primitives.common.keys import children_following, draw_from_torch
from dgl_hip_ops.primitives.common.sparse import DST, SRC
from dgl_hip_ops.primitives.validate import check_ranges
from dgl_hip_ops.pyg import host_ids
from dgl_hip_ops.pyg.gpu_batches import GpuBatches, samples_on_gpu
from dgl_hip_ops.pyg.gpu_sampler import END_NAMES, GpuNeighborSampler, endpoints_of, gpu_of, stores_of
from dgl_hip_ops.runtime import tuning_of

_BYTES_AN_EDGE = 16  # a source and an edge id


def _has_edge_lists(data: Any) -> bool:
    """Whether the data is in memory, and PyG would take all its edges from a plain `edge_index`."""
    if not isinstance(data, Data | HeteroData) or not data.edge_stores:
        return False
    return all("edge_index" in store and "adj" not in store and "adj_t" not in store for store in data.edge_stores)


def _gpu_for(data: Any) -> torch.device | None:
    """The GPU that holds edges; or else one that holds features, and has plenty of room for a copy of the edges."""
    edge_lists = [store.edge_index for store in data.edge_stores]
    of_edges = next((ids.device for ids in edge_lists if not ids.is_cpu), None)
    if (gpu := of_edges or gpu_of(data)) is None or not has_kernels(gpu):
        return None
    if of_edges is None:
        free = torch.cuda.mem_get_info(gpu)[0] if gpu.type == "cuda" else 0
        needed = _BYTES_AN_EDGE * sum(ids.shape[-1] for ids in edge_lists)
        return gpu if needed * tuning_of(gpu).room_for_copied_edges < free else None
    return gpu


def _check_edges(data: Any, side: int) -> bool:
    """Raises for an end that is no node. Returns whether the ends on that side ascend."""
    (node_stores, edge_stores), are_sorted = stores_of(data), True
    for key, store in edge_stores.items():
        counts = [node_stores[end].num_nodes if end in node_stores else None for end in key[::2]]
        limits = [2**63 - 1 if count is None else count for count in counts]
        stats = check_ranges(list(zip(END_NAMES, endpoints_of(store.edge_index), limits, strict=True)))
        are_sorted &= stats[side].is_sorted
    return are_sorted


def _for_the_host(data: Any, time_attr: str | None, weight_attr: str | None) -> Any:
    """The data with its times and weights on the host, and the edges that are sorted by those times."""
    names = [name for name in (time_attr, weight_attr, time_attr and "edge_index") if name]
    return copy.copy(data).cpu(*names) if names and isinstance(data, Data | HeteroData) else data


@replaces(FAST_PATH, "torch_geometric.sampler.neighbor_sampler:NeighborSampler.__init__")
def make_sampler(stock: Any, sampler: Any, data: Any, num_neighbors: Any, subgraph_type: Any, *options: Any) -> None:
    """Samples on the GPU that holds the data, and checks the edges wherever it is. PyG samples only on the host."""
    of_sampling, (is_sorted, share_memory, directed, *direction) = options[:5], options[5:]  # PyG 2.6 has no direction
    if _has_edge_lists(data):
        is_forward = direction != ["backward"]
        is_usual = directed and is_forward and SubgraphType(subgraph_type) is not SubgraphType.induced
        # A subclass may read the arrays that PyG's constructor makes.
        if type(sampler) is NeighborSampler and is_usual and (gpu := _gpu_for(data)) is not None:
            sampler.__class__ = GpuNeighborSampler
            place = {"device": gpu, "id_dtype": data.edge_stores[0].edge_index.dtype}
            GpuNeighborSampler.__init__(sampler, data, num_neighbors, subgraph_type, *of_sampling, **place)
            return
        is_sorted = _check_edges(data, DST if is_forward else SRC) and is_sorted
    data = _for_the_host(data, *of_sampling[-2:])
    stock(sampler, data, num_neighbors, subgraph_type, *of_sampling, is_sorted, share_memory, directed, *direction)


@replaces(
    FAST_PATH,
    "torch_geometric.loader.node_loader:NodeLoader._get_iterator",
    "torch_geometric.loader.link_loader:LinkLoader._get_iterator",
    "torch_geometric.loader.zip_loader:ZipLoader._get_iterator",
)
def iterate(stock: Any, loader: Any) -> Any:
    """Makes a GPU sampler's batches in this process, without copies to the host. Otherwise it seeds the workers.

    PyG lists a batch's positions in Python, and passes its ids through the host.
    """
    if samples_on_gpu(loader):
        return GpuBatches(loader)
    if not loader.num_workers:
        return stock(loader)
    with children_following(draw_from_torch((loader.generator or torch.default_generator).clone_state())):
        return stock(loader)


@replaces(FAST_PATH, "torch_geometric.data.data:BaseData.to", "torch_geometric.data.data:BaseData.cuda", traceable=True)
def move(stock: Any, data: Any, device: Any, *names: str, non_blocking: bool) -> Any:
    """Moves a sampled batch's ids from the GPU where they still are. PyG would read them to the host first."""
    host_ids.leave_in_place(data, names)
    return stock(data, device, *names, non_blocking=non_blocking)


edits(
    CORRECTION,
    "torch_geometric.sampler.utils:to_bidirectional",
    "Names edges that are merged on a GPU by their highest id. PyG lets threads race, so a seed would not repeat that.",
    {"reduce='any'": "reduce='any' if row.is_cpu else 'max'"},
)
edits(
    CORRECTION,
    "torch_geometric.sampler.neighbor_sampler:neg_sample",
    "Brings negatives to the host, where the links are. PyG fails if their weights are on a GPU.",
    {"endpoint, num_nodes)": "endpoint, num_nodes).to(seed.device)"},
)
