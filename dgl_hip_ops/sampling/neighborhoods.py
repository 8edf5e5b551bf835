"""Samples several hops as one graph in which each node is expanded once, as PyTorch Geometric does.

Node types and edge types go by any keys. A graph without types has one of each.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.primitives.common.checks import as_fanout, as_ids, check_choice, narrow_ids
from dgl_hip_ops.primitives.common.keys import take_calls_with_torch
from dgl_hip_ops.primitives.sample_hops import reference, sample_subgraph
from dgl_hip_ops.primitives.sample_hops.arguments import HopRule, Relations, SubgraphRule
from dgl_hip_ops.runtime.streams import to_device
from dgl_hip_ops.sampling.temporal import check_times

ByType = Mapping[Any, Tensor]


class TypedGraph(NamedTuple):
    """A graph with what its samples depend on. Where there are times, of nodes or of edges, rows ascend by them."""

    relations: Relations
    node_types: list[Any]
    edge_types: list[Any]
    weights: ByType  # by edge id
    node_times: ByType
    edge_times: ByType  # by entry


class Options(NamedTuple):
    """How to sample. A graph with times needs `disjoint`."""

    replace: bool
    disjoint: bool  # no two seeds share a node
    temporal_strategy: str  # "uniform", or "last" for the latest edges


class Neighborhoods(NamedTuple):
    """A sample, by node type or edge type. The seeds are the first nodes, and edges ascend by destination."""

    nodes: dict[Any, Tensor]
    owners: dict[Any, Tensor]  # if disjoint: the seed that each node was found from, counted on across types
    src: dict[Any, Tensor]
    dst: dict[Any, Tensor]
    edge_ids: dict[Any, Tensor]
    new_nodes: dict[Any, list[int]]  # the seeds, and then each hop's
    new_edges: dict[Any, list[int]]
    seed_times: Tensor | None  # by owner, if the graph has times


def _as_seeds(node_type: Any, ids: Tensor, graph: TypedGraph) -> Tensor:
    check_choice("the input node type", node_type, graph.node_types)
    like = graph.relations.indptr[0]
    ids = as_ids("the input nodes", ids if ids.is_floating_point() and ids.numel() else ids.long())
    return to_device(narrow_ids("the input nodes", ids, like.dtype), like.device)


def _seed_times(graph: TypedGraph, seeds: ByType, given: ByType | None) -> Tensor:
    """The int64 times of all seeds, type after type: those given, or else their own."""
    parts = []
    for node_type, ids in seeds.items():
        if (times := (given or {}).get(node_type)) is not None:
            check_times("the seeds' times", times, ids.shape[0])
            parts.append(to_device(times.long().contiguous(), ids.device))
        elif (times := graph.node_times.get(node_type)) is not None:
            parts.append(times.index_select(0, ids.clamp(0, times.shape[0] - 1)).long())  # the sampler names a bad id
        else:
            of_type = "" if node_type is None else f" of type {node_type!r}"
            raise InputError(f"the seeds{of_type} need times, such as input_time, since the nodes have none")
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _subgraph_rule(graph: TypedGraph, seeds: ByType, seed_times: ByType | None, options: Options) -> SubgraphRule:
    check_choice("temporal_strategy", options.temporal_strategy, ("uniform", "last"))
    first_owners, total = dict.fromkeys(graph.node_types if options.disjoint else (), 0), 0
    for node_type, ids in seeds.items() if options.disjoint else ():
        first_owners[node_type], total = total, total + ids.shape[0]
    if graph.node_times:
        times = [graph.node_times.get(graph.node_types[source]) for source in graph.relations.src_type]
    else:
        times = [graph.edge_times.get(edge_type) for edge_type in graph.edge_types]
    limits = _seed_times(graph, seeds, seed_times) if graph.node_times or graph.edge_times else None
    latest = options.temporal_strategy == "last"
    return SubgraphRule(list(first_owners.values()), limits, times, bool(graph.node_times), latest)


def sample_neighborhoods(
    graph: TypedGraph,
    seeds: ByType,
    seed_times: ByType | None,
    fanouts: Mapping[Any, Sequence[int]],
    options: Options,
    fused: bool = True,
) -> Neighborhoods:
    """Samples in-edges from (n,) seeds, with each edge type's fanout for each hop. torch's seed repeats the draws.

    An edge or a source with a time is picked only if that is at most the seed's. Unless `fused`, the graph's
    maximum degrees are not read.
    """
    node_types, edge_types, types = graph.node_types, graph.edge_types, len(graph.node_types)
    hops = len(fanouts[edge_types[0]])
    by_job = [as_fanout("num_neighbors", fanout) for edge_type in edge_types for fanout in fanouts[edge_type]]
    if any(len(fanouts[edge_type]) != hops for edge_type in edge_types):
        raise InputError(f"num_neighbors must have as many hops for each edge type, but is {dict(fanouts)}")
    seeds = {node_type: _as_seeds(node_type, ids, graph) for node_type, ids in seeds.items()}
    subgraph = _subgraph_rule(graph, seeds, seed_times, options)
    weights = list(map(graph.weights.get, edge_types))
    rule = HopRule(by_job, bool(options.replace), weights, [None] * len(weights), *take_calls_with_torch(hops))
    sample = sample_subgraph if fused else reference.sample_subgraph
    found = sample(graph.relations, list(map(seeds.get, node_types)), rule, subgraph)

    counts = found.counts.tolist()
    node_counts, edge_counts = [0] * types + counts[: (hops + 1) * types], counts[(hops + 1) * types :]
    return Neighborhoods(
        dict(zip(node_types, found.nodes, strict=True)),
        dict(zip(node_types, found.owners, strict=False)),
        dict(zip(edge_types, found.src, strict=True)),
        dict(zip(edge_types, found.dst, strict=True)),
        dict(zip(edge_types, found.edge_ids, strict=True)),
        {key: [new - old for old, new in pairwise(node_counts[at::types])] for at, key in enumerate(node_types)},
        {key: edge_counts[at * hops : (at + 1) * hops] for at, key in enumerate(edge_types)},
        subgraph.seed_times,
    )
