"""Names and arguments from GraphBolt 2.2 to 2.4, which today's tutorials use."""

import functools
from typing import Any

import dgl.graphbolt as gb
import torch
from torch import Tensor
from torch.utils.data import functional_datapipe

from dgl_hip_ops.plugin.graphbolt.patches import adds, replaces

# These tell stock how to schedule its work, and never change a result.
_SAMPLER_HINTS = ("asynchronous", "gpu_cache_threshold", "num_gpu_cached_edges", "overlap_fetch")
_HINTS = {gb.CopyTo: ("non_blocking",), gb.LayerNeighborSampler: _SAMPLER_HINTS, gb.NeighborSampler: _SAMPLER_HINTS}


def _without_hints(hints: tuple[str, ...], stock: Any, *args: Any, **options: Any) -> None:
    stock(*args, **{name: value for name, value in options.items() if name not in hints})


for _stage, _hints in _HINTS.items():
    replaces(_stage, "__init__")(functools.partial(_without_hints, _hints))

gb.HeteroItemSet = gb.ItemSetDict
# The archives whose item sets are named `seeds`.
gb.BuiltinDataset._large_datasets += [f"{name}-seeds" for name in gb.BuiltinDataset._large_datasets]
gb.BuiltinDataset._all_datasets += [f"{name}-seeds" for name in gb.BuiltinDataset._all_datasets]


@replaces(gb.OnDiskDataset, "_init_all_nodes_set")
def all_nodes_set(stock: Any, dataset: Any, graph: Any) -> Any:
    """Its items are named `seeds` if the data set's own are."""
    nodes = stock(dataset, graph)
    item_sets = [items for task in dataset._tasks for items in (task.train_set, task.validation_set, task.test_set)]
    if nodes is not None and any(items is not None and "seeds" in items.names for items in item_sets):
        for items in (nodes, *getattr(nodes, "_itemsets", {}).values()):
            items._names = ("seeds",)
    return nodes


@adds(gb)
@functional_datapipe("exclude_seed_edges")
class SeedEdgesExcluder(gb.MiniBatchTransformer):
    """The stage that removes a batch's seed edges from its subgraphs."""

    def __init__(
        self,
        datapipe: Any,
        include_reverse_edges: bool = False,
        reverse_etypes_mapping: dict[str, str] | None = None,
        asynchronous: bool = False,
    ) -> None:
        options = {"include_reverse_edges": include_reverse_edges, "reverse_etypes_mapping": reverse_etypes_mapping}
        super().__init__(datapipe, functools.partial(gb.exclude_seed_edges, **options))


@adds(gb.BasicFeatureStore, "__getitem__")
def get_feature(store: Any, key: tuple[str, str | None, str]) -> Any:
    return store._features[key]


@adds(gb.BasicFeatureStore, "__setitem__")
def set_feature(store: Any, key: tuple[str, str | None, str], feature: Any) -> None:
    store._features[key] = feature


@adds(gb.BasicFeatureStore, "__contains__")
def has_feature(store: Any, key: tuple[str, str | None, str]) -> bool:
    return key in store._features


@adds(gb.FusedCSCSamplingGraph)
def is_pinned(graph: Any) -> bool:
    return bool(graph.indices.is_pinned())


@adds(gb.FusedCSCSamplingGraph)
def add_node_attribute(graph: Any, name: str, tensor: Tensor) -> None:
    graph.node_attributes = {**(graph.node_attributes or {}), name: tensor}


@adds(gb.FusedCSCSamplingGraph)
def add_edge_attribute(graph: Any, name: str, tensor: Tensor) -> None:
    graph.edge_attributes = {**(graph.edge_attributes or {}), name: tensor}


def _edge_index(csc: Any) -> Tensor:
    destinations = gb.expand_indptr(csc.indptr, torch.int64, output_size=len(csc.indices))
    return torch.stack([csc.indices.long(), destinations])


@adds(gb.SampledSubgraph)
def to_pyg(subgraph: Any, x: Any) -> tuple[Any, Any, Any]:
    """What a PyG layer takes, given the sources' features: (x, the destinations' x), edge_index and size.

    In a heterogeneous subgraph, each is a dict by type.
    """
    cscs = subgraph.sampled_csc
    if isinstance(x, Tensor):
        destinations = len(cscs.indptr) - 1
        return (x, x[:destinations]), _edge_index(cscs), (len(x), destinations)
    ends = {etype: gb.etype_str_to_tuple(etype)[::2] for etype in cscs}
    x_destinations = {dst: x[dst][: len(cscs[etype].indptr) - 1] for etype, (_, dst) in ends.items()}
    sizes = {etype: (len(x[src]), len(x_destinations[dst])) for etype, (src, dst) in ends.items()}
    return (x, x_destinations), {etype: _edge_index(csc) for etype, csc in cscs.items()}, sizes
