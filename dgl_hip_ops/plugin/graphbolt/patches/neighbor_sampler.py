"""The stages `sample_neighbor` and `sample_layer_neighbor`.

Stock chains two stages a hop, and each waits for the GPU. Here one stage samples all hops.
"""

from collections.abc import Sequence
from typing import Any

import dgl.graphbolt as gb
import torch
from torch import Tensor

from dgl_hip_ops.features.rows import LIMITS
from dgl_hip_ops.patching import FAST_PATH, MISSING, replaces
from dgl_hip_ops.plugin.graphbolt.csc_graph import CscGraph
from dgl_hip_ops.plugin.graphbolt.errors import raises_runtime_errors
from dgl_hip_ops.plugin.graphbolt.patches.blocks import known_csc
from dgl_hip_ops.primitives.common.keys import era, next_key
from dgl_hip_ops.primitives.common.noise import Noise
from dgl_hip_ops.sampling.hops import HopEdges, Hops, nodes_by_hop
from dgl_hip_ops.sampling.typed_csc import hops


class LaborNoise:
    """LABOR's random numbers. They may last through a batch's hops, and fade into the next over several batches."""

    def __init__(self, layer_dependency: bool = False, batch_dependency: int = 1) -> None:
        if batch_dependency < 1:
            raise ValueError(f"batch_dependency must be at least 1, but is {batch_dependency}")
        self.layer_dependency, self.period = layer_dependency, batch_dependency
        self.batches, self.keys, self.era = 0, list[int](), era()

    def of_next_batch(self, hop_count: int) -> list[Noise]:
        if self.era != era():
            self.batches, self.keys, self.era = 0, [], era()
        step = self.batches % self.period
        if not step:
            self.keys = [self.keys[1] if self.keys and self.period > 1 else next_key(), next_key()]
        self.batches += 1
        keys = self.keys if step else self.keys[:1]
        shifts = [0] * hop_count if self.layer_dependency else range(hop_count)
        return [Noise(keys[0] ^ shift, keys[-1] ^ shift, step / self.period) for shift in shifts]


class SampleHops:
    """Fills in a batch's subgraphs and input nodes. `fanouts` has a tensor for each hop, the seeds' hop first."""

    @raises_runtime_errors
    def __init__(
        self, graph: Any, fanouts: Sequence[Tensor], replace: bool, prob_name: str | None, noise: LaborNoise | None
    ) -> None:
        for fanout in fanouts:
            graph._check_sampler_arguments(None, fanout, prob_name)
        self.graph, self.replace, self.prob_name, self.noise = graph, bool(replace), prob_name, noise
        self.fanouts = tuple(tuple(map(int, fanout)) for fanout in fanouts)
        _ = graph._c_csc_graph.topology.census  # now, so that forked workers need not each check the graph

    @raises_runtime_errors
    def __call__(self, batch: Any) -> Any:
        native: CscGraph = self.graph._c_csc_graph
        topology, indices = native.topology, native.fields["indices"]
        seeds = seeds_by_type(batch._seed_nodes, schema.node_types if (schema := topology.schema) else None)
        given = [ids for ids in seeds if ids is not None]
        for ids in given:
            if ids.dtype is not indices.dtype or ids.dim() != 1:
                self.graph._check_sampler_arguments(ids, torch.tensor([-1]), None)  # raises stock's own error
        device = topology.device_for(given[0] if given else indices)
        weights = native.edge_attribute(self.prob_name, device) if self.prob_name else None
        noises = self.noise.of_next_batch(len(self.fanouts)) if self.noise else None
        found = hops.sample(topology, device, seeds, hops.Request(self.fanouts, self.replace, weights, noises))
        batch.sampled_subgraphs = self._subgraphs(found, native, device)
        batch.input_nodes = batch.sampled_subgraphs[0].original_row_node_ids
        return batch

    def _subgraphs(self, found: Hops, native: CscGraph, device: torch.device) -> list[Any]:
        """The gb.SampledSubgraphImpl of each hop, the outermost first."""
        fields, schema = native.fields, native.topology.schema
        node_types, edge_types, endpoints = schema[:3] if schema else ([], [], ((0, 0),))

        def keyed(names: list[str], values: Sequence[Any]) -> Any:
            return dict(zip(names, values, strict=True)) if schema else values[0]

        has_original_ids = gb.ORIGINAL_EDGE_ID in (fields["edge_attributes"] or ())
        original_ids = native.edge_attribute(gb.ORIGINAL_EDGE_ID, device) if has_original_ids else None
        found = _with_dtypes(found, fields["indices"].dtype, fields["csc_indptr"].dtype)
        nodes, counts = nodes_by_hop(found), found.node_counts
        layers = [keyed(node_types, of_hop) for of_hop in nodes]
        for ids, limit in zip(nodes[-1], schema.counts if schema else [native.num_nodes()], strict=True):
            LIMITS.put(ids, limit)
        subgraphs = []
        for hop, (edges, fanouts) in enumerate(zip(found.edges, self.fanouts, strict=True)):
            max_degree = None if -1 in fanouts else max(fanouts)
            cscs = [
                known_csc(indptr, cols, counts[hop + 1][source], counts[hop][destination], max_degree)
                for (indptr, cols, _), (source, destination) in zip(edges, endpoints, strict=True)
            ]
            subgraph = object.__new__(gb.SampledSubgraphImpl)  # its constructor would check every name again
            edge_ids = [part.edge_ids for part in edges]
            if original_ids is not None:
                edge_ids = [original_ids.index_select(0, places) for places in edge_ids]
            subgraph.sampled_csc, subgraph.original_edge_ids = keyed(edge_types, cscs), keyed(edge_types, edge_ids)
            subgraph.original_column_node_ids, subgraph.original_row_node_ids = layers[hop : hop + 2]
            subgraphs.append(subgraph)
        return subgraphs[::-1]


def _with_dtypes(found: Hops, node_dtype: torch.dtype, indptr_dtype: torch.dtype) -> Hops:
    """Casts the hops to the graph's two types of id, since the samplers may have used others."""
    first = found.edges[0][0]
    if found.nodes[0].dtype is first.cols.dtype is node_dtype and first.rows.dtype is indptr_dtype:
        return found
    edges = [
        [HopEdges(indptr.to(indptr_dtype), cols.to(node_dtype), ids.to(indptr_dtype)) for indptr, cols, ids in of_hop]
        for of_hop in found.edges
    ]
    return Hops([ids.to(node_dtype) for ids in found.nodes], found.node_counts, edges)


def seeds_by_type(seeds: Any, node_types: list[str] | None) -> list[Tensor | None]:
    """The seeds of each node type. Raises unless they are a dict by some of those types, or a tensor if untyped."""
    if isinstance(seeds, dict) != bool(node_types) or (node_types and seeds.keys() - node_types):
        expected = f"a dict with keys among {node_types}" if node_types else "a tensor"
        found = f"have the keys {list(seeds)}" if isinstance(seeds, dict) else "are a tensor"
        raise RuntimeError(f"the seeds of this graph must be {expected}, but {found}")
    return list(map(seeds.get, node_types)) if node_types else [seeds]


@replaces(FAST_PATH, "dgl.graphbolt:NeighborSampler.sampling_stages")
def sampling_stages(
    stock: Any,
    stage: Any,
    datapipe: Any,
    graph: Any,
    fanouts: Sequence[Any],
    replace: bool,
    prob_name: str | None,
    deduplicate: bool,
    sampler: Any,
) -> Any:
    """Samples all hops in one stage. Stock chains two stages a hop, and each waits for the GPU.

    A user's own sampler, and sampling without deduplication, keep stock's stages.
    """
    stage.graph, method = graph, getattr(sampler, "__func__", None)
    is_labor = method is gb.FusedCSCSamplingGraph.sample_layer_neighbors
    if not (deduplicate and len(fanouts) and (is_labor or method is gb.FusedCSCSamplingGraph.sample_neighbors)):
        return stock(stage, datapipe, graph, fanouts, replace, prob_name, deduplicate, sampler)
    by_hop = [fanout if isinstance(fanout, Tensor) else torch.tensor([int(fanout)]) for fanout in reversed(fanouts)]
    noise = vars(stage).get("noise", LaborNoise()) if is_labor and not replace else None
    return datapipe.transform(SampleHops(sampler.__self__, by_hop, replace, prob_name, noise))


@replaces(MISSING, "dgl.graphbolt:LayerNeighborSampler.__init__")
def make_layer_sampler(
    stock: Any, stage: Any, *args: Any, layer_dependency: bool = False, batch_dependency: int = 1, **options: Any
) -> None:
    """Accepts `layer_dependency` and `batch_dependency`, which later releases added."""
    stage.noise = LaborNoise(layer_dependency, batch_dependency)
    stock(stage, *args, **options)
