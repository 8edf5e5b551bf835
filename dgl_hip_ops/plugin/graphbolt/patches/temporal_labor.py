"""Temporal sampling by LABOR, which only later releases have."""

import functools
from typing import Any

import dgl.graphbolt as gb
from torch import Tensor
from torch.utils.data import functional_datapipe

from dgl_hip_ops.patching import MISSING, adds


@adds(MISSING, "dgl.graphbolt:FusedCSCSamplingGraph.temporal_sample_layer_neighbors")
def temporal_sample_layer_neighbors(
    graph: Any,
    seeds: Any,
    seeds_timestamp: Any,
    fanouts: Tensor,
    replace: bool = False,
    *,
    probs_name: str | None = None,
    node_timestamp_attr_name: str | None = None,
    edge_timestamp_attr_name: str | None = None,
) -> Any:
    """Picks by LABOR among the edges and neighbours that are earlier than their seed, as in later releases."""
    if isinstance(seeds, dict):
        seeds, seeds_timestamp = graph._convert_to_homogeneous_nodes(seeds, seeds_timestamp)
    graph._check_sampler_arguments(seeds, fanouts, probs_name)
    names = probs_name, node_timestamp_attr_name, edge_timestamp_attr_name
    sample = graph._c_csc_graph.temporal_sample_neighbors(
        seeds, seeds_timestamp, fanouts.tolist(), replace, True, True, *names
    )
    return graph._convert_to_sampled_subgraph(sample)


@adds(MISSING, "dgl.graphbolt:TemporalLayerNeighborSampler")
@functional_datapipe("temporal_sample_layer_neighbor")
class TemporalLayerNeighborSampler(gb.TemporalNeighborSampler):
    """Samples by time and by LABOR, as the stage of later releases does."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.sampler = functools.partial(_sample_hop, self.graph)


def _sample_hop(graph: Any, *args: Any) -> Any:
    """Takes the arguments of `temporal_sample_neighbors`."""
    *leading, weights, node_times, edge_times = args
    return graph.temporal_sample_layer_neighbors(
        *leading, probs_name=weights, node_timestamp_attr_name=node_times, edge_timestamp_attr_name=edge_times
    )
