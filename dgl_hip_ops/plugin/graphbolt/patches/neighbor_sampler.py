"""The stages `sample_neighbor` and `sample_layer_neighbor`.

Stock chains two stages a hop, and each waits for the GPU. Here one stage samples all hops, with one wait.
"""

from collections.abc import Sequence
from typing import Any

import dgl.graphbolt as gb
import torch
from torch import Tensor

from dgl_hip_ops.graph.graph import Ends
from dgl_hip_ops.graph.hops import sample_hops
from dgl_hip_ops.graph.labor import Noise
from dgl_hip_ops.graph.neighbors import Rule
from dgl_hip_ops.layouts import Hops
from dgl_hip_ops.ops.adjacency import DST
from dgl_hip_ops.plugin.graphbolt import sampling
from dgl_hip_ops.plugin.graphbolt.errors import raises_runtime_errors
from dgl_hip_ops.plugin.graphbolt.patches import replaces
from dgl_hip_ops.plugin.graphbolt.patches.blocks import known_csc
from dgl_hip_ops.plugin.pinned import on_device


def _by_id(type_to_id: dict[str, int]) -> list[str]:
    return sorted(type_to_id, key=type_to_id.__getitem__)


class SampleHops:
    """Fills in a batch's subgraphs and input nodes. `fanouts` has a tensor for each hop, the seeds' hop first."""

    def __init__(self, graph: Any, fanouts: Sequence[Tensor], replace: bool, prob_name: str | None) -> None:
        for fanout in fanouts:
            graph._check_sampler_arguments(None, fanout, prob_name)
        self.graph, self.replace, self.prob_name = graph, bool(replace), prob_name
        self.is_typed = graph.type_per_edge is not None
        self.node_types = _by_id(graph.node_type_to_id) if self.is_typed else []
        self.edge_types = _by_id(graph.edge_type_to_id) if self.is_typed else []
        triples = map(gb.etype_str_to_tuple, self.edge_types)
        self.ends: Ends = tuple((self.node_types.index(src), self.node_types.index(dst)) for src, _, dst in triples)
        relations = max(len(self.ends), 1)
        self.fanouts = tuple(tuple(fanout.expand(relations).tolist()) for fanout in fanouts)
        # One fanout counts over all of a node's edge types together, and the fused sampler counts by type.
        types_compete = len({destination for _, destination in self.ends}) < len(self.ends)
        self.counts_by_type = not (types_compete and any(len(fanout) == 1 and fanout > 0 for fanout in fanouts))

    @raises_runtime_errors
    def __call__(self, batch: Any) -> Any:
        native = self.graph._c_csc_graph
        fields, seeds = native.fields, self._seeds_by_type(batch._seed_nodes)
        device = native.topology.device_for(next((ids for ids in seeds if ids is not None), fields["indices"]))
        if self.is_typed:
            types = (fields["node_type_offset"], fields["type_per_edge"], self.ends, self.edge_types)
            graph = native.topology.by_relation(device, *types)
        else:
            graph = native.topology.homogeneous(device)
        seeds = [ids.to(graph.like).contiguous() if ids is not None and ids.shape[0] else None for ids in seeds]
        relations = len(graph.relations)
        rule = Rule(DST, self.replace, [native.edge_weights(self.prob_name, device)] * relations, [None] * relations)
        sampling.seed_worker()
        self._fill_in(batch, sample_hops(graph, seeds, self.fanouts, rule), fields)
        return batch

    def _seeds_by_type(self, given: Any) -> list[Tensor | None]:
        if isinstance(given, dict) != self.is_typed or (self.is_typed and given.keys() - self.node_types):
            expected = f"a dict with keys among {self.node_types}" if self.is_typed else "a tensor"
            found = f"have the keys {list(given)}" if isinstance(given, dict) else "are a tensor"
            raise RuntimeError(f"the seeds of this graph must be {expected}, but {found}")
        seeds = list(map(given.get, self.node_types)) if self.is_typed else [given]
        dtype = self.graph._c_csc_graph.fields["indices"].dtype
        for ids in seeds:
            if ids is not None and (ids.dtype is not dtype or ids.dim() != 1):
                self.graph._check_sampler_arguments(ids, torch.tensor([-1]), None)  # raises stock's own error
        return seeds

    def _fill_in(self, batch: Any, hops: Hops, fields: dict[str, Any]) -> None:
        def keyed(names: list[str], values: list[Any]) -> Any:
            return dict(zip(names, values, strict=True)) if self.is_typed else values[0]

        edge_dtype, node_dtype = fields["csc_indptr"].dtype, fields["indices"].dtype
        original_ids = (fields["edge_attributes"] or {}).get(gb.ORIGINAL_EDGE_ID)
        if original_ids is not None:
            if len(original_ids) != len(fields["indices"]):
                raise RuntimeError(f"there are {len(fields['indices'])} edges, but {len(original_ids)} original ids")
            original_ids = on_device(original_ids, hops.nodes[0].device)
        found = [ids.to(node_dtype) for ids in hops.nodes]
        nodes = [[ids[:count] for ids, count in zip(found, counts, strict=True)] for counts in hops.node_counts[:-1]]
        layers = [keyed(self.node_types, of_layer) for of_layer in (*nodes, found)]

        batch.input_nodes, batch.sampled_subgraphs = layers[-1], []
        for hop, (edges, fanouts) in enumerate(zip(hops.edges, self.fanouts, strict=True)):
            sources = hops.node_counts[hop + 1]
            cscs = [
                known_csc(indptr.to(edge_dtype), cols.to(node_dtype), sources[source], fanout)
                for (indptr, cols, _), (source, _), fanout in zip(edges, self.ends or [(0, 0)], fanouts, strict=True)
            ]
            edge_ids = None
            if original_ids is not None:
                edge_ids = keyed(self.edge_types, [original_ids.index_select(0, part.edge_ids) for part in edges])
            subgraph = gb.SampledSubgraphImpl(keyed(self.edge_types, cscs), layers[hop], layers[hop + 1], edge_ids)
            batch.sampled_subgraphs.insert(0, subgraph)


@replaces(gb.NeighborSampler, "sampling_stages")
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
    is_plain = getattr(sampler, "__func__", None) is gb.FusedCSCSamplingGraph.sample_neighbors
    if deduplicate and is_plain and len(fanouts):
        by_hop = [fanout if isinstance(fanout, Tensor) else torch.tensor([int(fanout)]) for fanout in fanouts]
        fused = SampleHops(sampler.__self__, by_hop[::-1], replace, prob_name)
        if fused.counts_by_type:
            return datapipe.transform(fused)
    return stock(stage, datapipe, graph, fanouts, replace, prob_name, deduplicate, sampler)


class DependentLabor:
    """One hop of LABOR whose noise lasts: through a batch's hops, and fading out over several batches."""

    def __init__(self, graph: Any, hops: int, layer_dependency: bool, batch_dependency: int) -> None:
        if batch_dependency < 1:
            raise ValueError(f"batch_dependency must be at least 1, but is {batch_dependency}")
        self.graph, self.hops, self.layer_dependency, self.period = graph, hops, layer_dependency, batch_dependency
        self.key, self.calls = 0, 0

    def __call__(self, seeds: Any, fanouts: Tensor, replace: bool, prob_name: str | None) -> Any:
        graph, (batch, hop) = self.graph, divmod(self.calls, self.hops)
        if not self.calls:
            self.key = sampling.next_key() >> 1
        self.calls += 1
        first = self.key + batch // self.period * self.hops + (0 if self.layer_dependency else hop)
        noise = Noise([first, first + self.hops], batch % self.period / self.period)
        seeds = graph._convert_to_homogeneous_nodes(seeds) if isinstance(seeds, dict) else seeds
        graph._check_sampler_arguments(seeds, fanouts, prob_name)
        has_ids = gb.ORIGINAL_EDGE_ID in (graph.edge_attributes or {})
        sample = graph._c_csc_graph.sample_neighbors(seeds, fanouts.tolist(), replace, True, has_ids, prob_name, noise)
        return graph._convert_to_sampled_subgraph(sample)


@replaces(gb.LayerNeighborSampler, "__init__")
def make_layer_sampler(
    stock: Any,
    stage: Any,
    datapipe: Any,
    graph: Any,
    fanouts: Sequence[Any],
    replace: bool = False,
    prob_name: str | None = None,
    deduplicate: bool = True,
    layer_dependency: bool = False,
    batch_dependency: int = 1,
) -> None:
    """The last two arguments are those of later releases."""
    if layer_dependency or batch_dependency != 1:
        sampler = DependentLabor(graph, len(fanouts), layer_dependency, batch_dependency)
        gb.NeighborSampler.__init__(stage, datapipe, graph, fanouts, replace, prob_name, deduplicate, sampler)
    else:
        stock(stage, datapipe, graph, fanouts, replace, prob_name, deduplicate)
