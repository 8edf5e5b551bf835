"""Samples the several hops of NeighborSampler, LaborSampler and ShaDowKHopSampler on a GPU."""

import copy
from typing import Any

import dgl
from torch import Tensor
from torch.utils.data import get_worker_info

from dgl_hip_ops.graph.graph import Graph, PerType
from dgl_hip_ops.patching import CORRECTION, FAST_PATH, edits, replaces
from dgl_hip_ops.plugin.bridge import arguments, results
from dgl_hip_ops.plugin.bridge.arrays import handed_out
from dgl_hip_ops.plugin.bridge.pinned import graph_for
from dgl_hip_ops.primitives.common.keys import derive_key, era, next_key, process_key
from dgl_hip_ops.primitives.common.noise import Noise
from dgl_hip_ops.primitives.common.sparse import DST
from dgl_hip_ops.sampling import blocks, hops, labor
from dgl_hip_ops.sampling.neighbors import Rule


def _samples_as_dgl_does(g: Any, method: str = "sample_neighbors") -> bool:
    """Whether g is no block and has DGL's own sampling method. A subclass's own method must be called."""
    return getattr(getattr(g, method), "__func__", None) is getattr(dgl.DGLGraph, method) and not g.is_block


def _rule(g: Any, graph: Graph, replace: bool, prob: Any, exclude_eids: Any) -> Rule:
    return Rule(DST, replace, arguments.weights_by_type(g, graph, prob), arguments.exclusions(g, graph, exclude_eids))


def _request(
    sampler: Any, g: Any, graph: Graph, seeds: Any, exclude_eids: Any
) -> tuple[PerType, hops.Fanouts, Rule, bool]:
    """The arguments of `sample_hops` that follow the graph."""
    fanouts = tuple([arguments.fanouts_by_type(g, "fanout", fanout) for fanout in reversed(sampler.fanouts)])
    rule = _rule(g, graph, bool(sampler.replace), sampler.prob, exclude_eids)
    return arguments.seeds_by_type(g, graph, seeds), fanouts, rule, getattr(sampler, "fused", True)


def _graph_for_hops(sampler: Any, g: Any, seeds: Any) -> Graph | None:
    """The graph in which all of a NeighborSampler's hops can be sampled at once. None leaves them to DGL."""
    graph = graph_for(g, seeds)
    return graph if graph and sampler.edge_dir == "in" and len(sampler.fanouts) and _samples_as_dgl_does(g) else None


def next_input_nodes(sampler: Any, g: Any, seeds: Any) -> list[Tensor] | None:
    """The input nodes by type that a NeighborSampler finds if it draws next. It takes no draw. None with weights."""
    if sampler.prob is not None or (graph := _graph_for_hops(sampler, g, seeds)) is None:
        return None
    return hops.next_nodes(graph, *_request(sampler, g, graph, seeds, None))


@replaces(FAST_PATH, "dgl.dataloading.shadow:ShaDowKHopSampler.sample")
def sample_shadow(stock: Any, sampler: Any, g: Any, seed_nodes: Any, exclude_eids: Any) -> Any:
    """Finds the nodes of all hops at once, and then their subgraph.

    DGL makes a frontier and a block for each hop, only to learn the nodes.
    """
    graph = graph_for(g, seed_nodes)
    if graph is None or sampler.output_device is not None or not len(sampler.fanouts) or not _samples_as_dgl_does(g):
        return stock(sampler, g, seed_nodes, exclude_eids)
    nodes = hops.sample_hops(graph, *_request(sampler, g, graph, seed_nodes, exclude_eids)).nodes
    last_step = copy.copy(sampler)
    last_step.fanouts = []
    input_nodes = nodes[0] if len(nodes) == 1 else dict(zip(g.ntypes, nodes, strict=True))
    return input_nodes, seed_nodes, stock(last_step, g, input_nodes, exclude_eids)[2]


@replaces(FAST_PATH, "dgl.dataloading.neighbor_sampler:NeighborSampler.sample_blocks")
def sample_blocks(stock: Any, sampler: Any, g: Any, seed_nodes: Any, exclude_eids: Any) -> Any:
    """Samples all hops with one wait. DGL goes hop by hop, with several waits and a frontier graph for each."""
    if (graph := _graph_for_hops(sampler, g, seed_nodes)) is None:
        return stock(sampler, g, seed_nodes, exclude_eids)
    seeds, fanouts, rule, is_fused = _request(sampler, g, graph, seed_nodes, exclude_eids)
    found = hops.sample_hops(graph, seeds, fanouts, rule, is_fused)
    nodes = hops.nodes_by_hop(found)
    made = [
        results.block(
            g,
            hops.block_of(graph, found, hop, fanouts[hop]),
            nodes[hop + 1],
            [ids.data for ids in nodes[hop]],  # as in DGL, the next block's sources, but another tensor object
            [part.edge_ids for part in found.edges[hop]],
        )
        for hop in reversed(range(len(fanouts)))
    ]
    if sampler.output_device is not None:
        made = [block.to(sampler.output_device) for block in made]
        return made[0].srcdata[dgl.NID], seed_nodes, made
    return found.nodes[0] if len(found.nodes) == 1 else dict(zip(g.ntypes, found.nodes, strict=True)), seed_nodes, made


def _advance_seed(sampler: Any) -> None:
    """Calls DGL's `set_seed` on NumPy views of its two counters. On tensors it takes a tenth of a batch's time."""
    tensors = sampler.cnt, sampler.random_seed
    sampler.cnt, sampler.random_seed = [state.numpy() if state.is_cpu else state for state in tensors]
    try:
        sampler.set_seed()
    finally:
        sampler.cnt, sampler.random_seed = tensors


def _own_counters(sampler: Any) -> None:
    """Gives a LaborSampler copies of its two counters, which a spawned process shares with its parent."""
    sampler.cnt, sampler.random_seed = sampler.cnt.clone(), sampler.random_seed.clone()


def _follow_seed(sampler: Any) -> None:
    """Draws a LaborSampler's seed anew, if it drew its own before the last `dgl.seed` or in another process."""
    if vars(sampler).get("_era") not in (None, era()):
        _own_counters(sampler)
        sampler.set_seed(next_key() % 2**63)
        sampler._era = era()


def _seed_in_worker(sampler: Any) -> None:
    """Gives a worker's copy of a LaborSampler numbers of its own, unless it was seeded there or is meant to repeat."""
    if get_worker_info() and hasattr(sampler, "rng") and not vars(sampler).get("_is_seeded_in_worker"):
        _own_counters(sampler)
        if sampler.cnt[1] > 0:
            sampler.set_seed(derive_key(process_key(), int(sampler.random_seed[0])) % 2**63)


@replaces(FAST_PATH, "dgl.dataloading.labor_sampler:LaborSampler.sample_blocks")
def sample_labor_blocks(stock: Any, sampler: Any, g: Any, seed_nodes: Any, exclude_eids: Any) -> Any:
    """Samples each hop straight into a block.

    DGL makes a frontier graph for each hop, and loses the importances of a graph with several relations.
    """
    _follow_seed(sampler)
    graph = graph_for(g, seed_nodes)
    is_usual = sampler.edge_dir == "in" and sampler.output_device is None and hasattr(sampler, "cnt")  # not in DGL 1
    if graph is None or not is_usual or not len(sampler.fanouts) or not _samples_as_dgl_does(g, "sample_labors"):
        _seed_in_worker(sampler)
        return stock(sampler, g, seed_nodes, exclude_eids)
    rule, rounds, made = _rule(g, graph, False, sampler.prob, exclude_eids), sampler.importance_sampling, []
    seeds = [graph.no_ids() if ids is None else ids for ids in arguments.seeds_by_type(g, graph, seed_nodes)]
    random_seeds, (batch, period) = sampler.random_seed.tolist(), sampler.cnt.tolist()
    for hop, fanout in enumerate(reversed(sampler.fanouts)):
        shift = 0 if sampler.layer_dependency else hop
        noise = Noise(random_seeds[0] + shift, random_seeds[-1] + shift, batch % period / period if period > 1 else 0.0)
        fanouts = arguments.fanouts_by_type(g, "fanout", fanout)
        picks, importances = labor.sample_labors(graph, seeds, fanouts, rule, rounds, noise, by_position=True)
        part = blocks.block_of_picks(graph, picks, seeds)
        ids = [[*map(handed_out, found)] for found in (part.induced_nodes, seeds, part.induced_edges)]
        made.append(results.block(g, part.graph, *ids))
        for frame, values in zip(made[-1]._edge_frames, importances, strict=True):
            if values.shape[0] == frame.num_rows and (frame.num_rows or len(importances) == 1):
                frame["edge_weights"] = values
        seeds = ids[0]
    _advance_seed(sampler)
    return made[-1].srcdata[dgl.NID], seed_nodes, made[::-1]


edits(
    CORRECTION,
    "dgl.dataloading.labor_sampler:LaborSampler.set_seed",
    "Notes who chose the seed and where, so that `dgl.seed` and each worker can replace it. DGL keeps the first.",
    {
        "self.rng = default_rng(choice(": "self._era = era(); self.rng = default_rng(choice(",
        "self.rng = default_rng(random_seed)": "self.rng, self._era, self._is_seeded_in_worker ="
        " default_rng(random_seed), None, get_worker_info() is not None",
    },
    era=era,
    get_worker_info=get_worker_info,
)
