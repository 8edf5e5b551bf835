"""Names and arguments from GraphBolt 2.2 to 2.4, which today's tutorials use."""

import functools
from collections.abc import Iterator
from typing import Any

import dgl.graphbolt as gb
import torch
from torch import Tensor
from torch.utils.data import functional_datapipe

from dgl_hip_ops.patching import MISSING, adds, replaces, sets

sets(
    MISSING, "dgl.graphbolt:HeteroItemSet", gb.ItemSetDict, "Gives ItemSetDict the name that it has in later releases."
)
for _list in ("_large_datasets", "_all_datasets"):
    _names = getattr(gb.BuiltinDataset, _list)
    sets(
        MISSING,
        f"dgl.graphbolt:BuiltinDataset.{_list}",
        [*_names, *(f"{name}-seeds" for name in _names)],
        "Knows the archives of later releases, whose item sets are named `seeds`.",
    )


@replaces(MISSING, "dgl.graphbolt:CopyTo.__init__")
def make_copier(stock: Any, *args: Any, non_blocking: bool = False) -> None:
    """Accepts and ignores `non_blocking`, a later release's hint on scheduling, which never changes a result."""
    stock(*args)


@replaces(MISSING, "dgl.graphbolt:NeighborSampler.__init__", "dgl.graphbolt:LayerNeighborSampler.__init__")
def make_neighbor_sampler(
    stock: Any,
    *args: Any,
    overlap_fetch: bool = False,
    num_gpu_cached_edges: int = 0,
    gpu_cache_threshold: int = 1,
    asynchronous: bool = False,
    **options: Any,
) -> None:
    """Accepts and ignores a later release's hints on how to schedule the work, which never change a result."""
    stock(*args, **options)


@replaces(MISSING, "dgl.graphbolt:OnDiskDataset._init_all_nodes_set")
def all_nodes_set(stock: Any, dataset: Any, graph: Any) -> Any:
    """Lists all nodes, under the name `seeds` if the data set's own items have it."""
    nodes = stock(dataset, graph)
    item_sets = [items for task in dataset._tasks for items in (task.train_set, task.validation_set, task.test_set)]
    if nodes is not None and any(items is not None and "seeds" in items.names for items in item_sets):
        for items in (nodes, *getattr(nodes, "_itemsets", {}).values()):
            items._names = ("seeds",)
    return nodes


@adds(MISSING, "dgl.graphbolt:SeedEdgesExcluder")
@functional_datapipe("exclude_seed_edges")
class SeedEdgesExcluder(gb.MiniBatchTransformer):
    """Removes a batch's seed edges from its subgraphs, as the stage of later releases does."""

    def __init__(
        self,
        datapipe: Any,
        include_reverse_edges: bool = False,
        reverse_etypes_mapping: dict[str, str] | None = None,
        asynchronous: bool = False,
    ) -> None:
        options = {"include_reverse_edges": include_reverse_edges, "reverse_etypes_mapping": reverse_etypes_mapping}
        super().__init__(datapipe, functools.partial(gb.exclude_seed_edges, **options))


@adds(MISSING, "dgl.graphbolt:BasicFeatureStore.__getitem__")
def get_feature(store: Any, key: tuple[str, str | None, str]) -> Any:
    """Gives the feature under (domain, type, name), as in later releases."""
    return store._features[key]


@adds(MISSING, "dgl.graphbolt:BasicFeatureStore.__setitem__")
def set_feature(store: Any, key: tuple[str, str | None, str], feature: Any) -> None:
    """Stores a feature under (domain, type, name), as in later releases."""
    store._features[key] = feature


@adds(MISSING, "dgl.graphbolt:BasicFeatureStore.__contains__")
def has_feature(store: Any, key: tuple[str, str | None, str]) -> bool:
    """Tells whether there is a feature under (domain, type, name), as in later releases."""
    return key in store._features


@adds(MISSING, "dgl.graphbolt:BasicFeatureStore.count")
def count_in_store(store: Any, domain: str, type_name: str | None, feature_name: str) -> Any:
    """Gives a feature's number of rows, as in later releases."""
    return store[domain, type_name, feature_name].count()


@adds(MISSING, "dgl.graphbolt:TorchBasedFeature.count")
def count_rows(feature: Any) -> int:
    """Gives the number of rows, as in later releases."""
    return len(feature._tensor)


@adds(MISSING, "dgl.graphbolt:GPUCachedFeature.count")
def count_cached_rows(feature: Any) -> Any:
    """Gives the number of rows, as in later releases."""
    return feature._fallback_feature.count()


@adds(MISSING, "dgl.graphbolt:Feature.read_async")
def read_async(feature: Any, ids: Tensor) -> Iterator[Any]:
    """Yields a future of the rows, as in later releases. It reads them in its one stage."""
    future = torch.futures.Future[Tensor]()
    future.set_result(feature.read(ids))
    yield future


@adds(MISSING, "dgl.graphbolt:Feature.read_async_num_stages")
def read_async_num_stages(feature: Any, ids_device: torch.device) -> int:
    """Tells how often to advance `read_async`, as in later releases."""
    return 1


@adds(MISSING, "dgl.graphbolt:FusedCSCSamplingGraph.is_pinned")
def is_pinned(graph: Any) -> bool:
    """Tells whether the graph is pinned, as in later releases."""
    return bool(graph.indices.is_pinned())


@adds(MISSING, "dgl.graphbolt:FusedCSCSamplingGraph.add_node_attribute")
def add_node_attribute(graph: Any, name: str, tensor: Tensor) -> None:
    """Adds a value for each node, as in later releases."""
    graph.node_attributes = {**(graph.node_attributes or {}), name: tensor}


@adds(MISSING, "dgl.graphbolt:FusedCSCSamplingGraph.add_edge_attribute")
def add_edge_attribute(graph: Any, name: str, tensor: Tensor) -> None:
    """Adds a value for each edge, as in later releases."""
    graph.edge_attributes = {**(graph.edge_attributes or {}), name: tensor}


def _edge_index(csc: Any) -> Tensor:
    destinations = gb.expand_indptr(csc.indptr, torch.int64, output_size=len(csc.indices))
    return torch.stack([csc.indices.long(), destinations])


@adds(MISSING, "dgl.graphbolt:SampledSubgraph.to_pyg")
def to_pyg(subgraph: Any, x: Any) -> tuple[Any, Any, Any]:
    """Gives what a PyG layer takes, from the sources' features x: (x, the destinations' x), edge_index and size.

    In a heterogeneous subgraph, each is a dict by type. Only later releases have this method.
    """
    cscs = subgraph.sampled_csc
    if isinstance(x, Tensor):
        destinations = len(cscs.indptr) - 1
        return (x, x[:destinations]), _edge_index(cscs), (len(x), destinations)
    ends = {etype: gb.etype_str_to_tuple(etype)[::2] for etype in cscs}
    x_destinations = {dst: x[dst][: len(cscs[etype].indptr) - 1] for etype, (_, dst) in ends.items()}
    sizes = {etype: (len(x[src]), len(x_destinations[dst])) for etype, (src, dst) in ends.items()}
    return (x, x_destinations), {etype: _edge_index(csc) for etype, csc in cscs.items()}, sizes


@replaces(MISSING, "dgl.graphbolt:MiniBatch.to_pyg_data")
def to_pyg_data(stock: Any, batch: Any) -> Any:
    """Gives the batch as PyG's Data, with `n_id`, `batch_size` and int64 edges, as in later releases."""
    data = stock(batch)
    seeds = next((ids for ids in (batch.seeds, batch.seed_nodes, batch.node_pairs) if ids is not None), None)
    seeds = next(iter(seeds.values())) if isinstance(seeds, dict) else seeds
    data.n_id = batch.node_ids()
    data.batch_size = None if seeds is None else len(seeds[0] if isinstance(seeds, tuple) else seeds)
    data.edge_index = None if data.edge_index is None else data.edge_index.long()
    return data
