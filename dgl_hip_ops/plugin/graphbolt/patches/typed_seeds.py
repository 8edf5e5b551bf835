"""Checks typed seeds on their way to the graph's own methods, which sample one hop at a time."""

from typing import Any

import dgl
import dgl.graphbolt as gb

from dgl_hip_ops.patching import CORRECTION, FAST_PATH, edits, replaces
from dgl_hip_ops.plugin.graphbolt.patches.neighbor_sampler import seeds_by_type
from dgl_hip_ops.primitives.common.checks import as_ids
from dgl_hip_ops.primitives.validate import check_ranges


@replaces(CORRECTION, "dgl.graphbolt:FusedCSCSamplingGraph._convert_to_homogeneous_nodes")
def number_together(stock: Any, graph: Any, nodes: dict[str, Any], timestamps: Any = None) -> Any:
    """Checks typed seeds and their count of times. Stock takes a node beyond its type's range for another type's."""
    seeds_by_type(nodes, list(graph.node_type_to_id or ()))
    counts = graph.num_nodes
    for name, ids in nodes.items():
        if len(ids):
            check_ranges([(f"nodes of type {name}", as_ids("nodes", ids), counts[name])])
        if timestamps is not None and len(timestamps[name]) != len(ids):
            raise RuntimeError(f"there are {len(ids)} seeds of type {name}, but {len(timestamps[name])} timestamps")
    return stock(graph, nodes, timestamps)


@replaces(CORRECTION, "dgl.graphbolt:NeighborSampler._prepare")
def prepare(stock: Any, node_type_to_id: Any, batch: Any) -> Any:
    """Raises for seeds of an unknown type, which stock drops."""
    if isinstance(batch._seed_nodes, dict):
        seeds_by_type(batch._seed_nodes, list(node_type_to_id or ()))
    return stock(node_type_to_id, batch)


def _with_every_type(graph: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Gives each node type of the graph that is left out an empty tensor."""
    return dict.fromkeys(graph.node_type_to_id, next(iter(given.values()))[:0]) | given


@replaces(CORRECTION, "dgl.graphbolt:InSubgraphSampler.sample_subgraphs")
def sample_in_subgraph(stock: Any, stage: Any, seeds: Any, times: Any) -> Any:
    """Takes the in-edges of the seeds. If those lack a node type, stock's result fails to give `blocks`."""
    if isinstance(seeds, dict):
        seeds_by_type(seeds, list(stage.graph.node_type_to_id or ()))
        seeds = _with_every_type(stage.graph, seeds)
    return stock(stage, seeds, times)


edits(
    CORRECTION,
    "dgl.graphbolt:FusedCSCSamplingGraph.in_subgraph",
    "Gives each copy of a repeated node its in-edges, as the other samplers do. Stock refuses them.",
    {"assert len(torch.unique(nodes))": "assert True or len(torch.unique(nodes))"},
)


@replaces(FAST_PATH, "dgl.graphbolt:TemporalNeighborSampler.__init__")
def make_temporal_sampler(stock: Any, stage: Any, datapipe: Any, graph: Any, *options: Any) -> None:
    """Sorts a host's graph by time at once, so that forked workers share one copy."""
    stock(stage, datapipe, graph, *options)
    if graph.indices.is_cpu:
        graph._c_csc_graph.by_time(graph.indices[:0], stage.node_timestamp_attr_name, stage.edge_timestamp_attr_name)


@replaces(CORRECTION, "dgl.graphbolt:TemporalNeighborSampler.sample_subgraphs")
def sample_earlier(stock: Any, stage: Any, seeds: Any, times: Any) -> Any:
    """Samples by time. Stock needs int64 seeds beside the graph, and drops those of an unknown type, where we raise."""
    graph = stage.graph
    if not graph.indices.is_cpu:
        seeds, times = dgl.utils.recursive_apply([seeds, times], gb.base.apply_to, graph.indices.device)
    if isinstance(seeds, dict) and times is not None:
        seeds_by_type(seeds, list(graph.node_type_to_id or ()))
        seeds, times = _with_every_type(graph, seeds), _with_every_type(graph, times)
    return stock(stage, seeds, times)
