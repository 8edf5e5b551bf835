"""Drawing negative pairs of nodes."""

from typing import Any

import dgl
import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph import queries
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.patching import CORRECTION, FAST_PATH, replaces
from dgl_hip_ops.plugin.bridge.arguments import device_graph, has_sorted_types
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.plugin.bridge.router import handles
from dgl_hip_ops.primitives.common.keys import next_key
from dgl_hip_ops.primitives.common.sparse import DST, SRC
from dgl_hip_ops.primitives.sample_non_edges import Draws, sample_non_edges


@handles("DGLGlobalUniformNegativeSampling")
def negative_pairs(
    graph: Graph, etype: int, count: int, trials: int, exclude_self_loops: bool, replace: bool, redundancy: float
) -> tuple[Tensor, Tensor]:
    """Draws pairs of nodes that are no edges."""
    if count < 0:
        raise InputError(f"num_samples must not be negative, but is {count}")
    sizes = graph.relations[etype].sizes
    tries = max(int(count * (1 + redundancy)), count) * trials if sizes[SRC] * sizes[DST] else 0
    draws = Draws(tries, count, not exclude_self_loops, bool(replace), next_key())
    return sample_non_edges(queries.ascending_csr(graph, etype), sizes[DST], draws)


@replaces(CORRECTION, "dgl.dataloading.negative_sampler:GlobalUniform._generate")
def non_edges_for_batch(stock: Any, sampler: Any, g: Any, eids: Tensor, canonical_etype: Any) -> Any:
    """Draws a batch's negative pairs onto its device. For a pinned graph DGL leaves them on the host."""
    return tuple(ids.to(eids.device) for ids in stock(sampler, g, eids, canonical_etype))


def _are_ids_of(graph: Graph, ids: Any) -> bool:
    return isinstance(ids, Tensor) and (ids.dim(), ids.dtype, ids.device) == (1, graph.id_dtype, graph.device)


@replaces(FAST_PATH, "dgl.dataloading.base:EdgePredictionSampler._build_neg_graph")
def uniform_negatives(stock: Any, sampler: Any, g: Any, seed_edges: Any) -> Any:
    """Makes the graph of a batch's uniform negatives without a wait. DGL checks the edges again, and what it drew."""
    graph, negatives = device_graph(g), sampler.negative_sampler
    is_typed, is_uniform = type(seed_edges) is dict, type(negatives) is dgl.dataloading.negative_sampler.Uniform
    by_type = seed_edges if is_typed else {None: seed_edges}
    is_plain = is_uniform and type(g) is dgl.DGLGraph and has_sorted_types(g) and by_type
    if graph is None or not is_plain or not all([_are_ids_of(graph, ids) for ids in by_type.values()]):
        return stock(sampler, g, seed_edges)
    pairs = [(graph.no_ids(), graph.no_ids())] * len(graph.relations)
    for name, ids in by_type.items():
        relation = graph.relations[etype := g.get_etype_id(name)]
        src = queries.find_edges(relation, ids, checks=False).src.repeat_interleave(negatives.k)
        pairs[etype] = src, torch.randint(relation.num_nodes(DST), src.shape, dtype=ids.dtype, device=ids.device)
    return dgl.DGLGraph(DeviceIndex(Graph.from_coos(graph.endpoints, graph.num_nodes, pairs)), g.ntypes, g.etypes)
