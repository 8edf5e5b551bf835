"""Neighbour and LABOR sampling, random walks and negative sampling."""

from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph import labor, neighbors, queries, walks
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.graph.neighbors import Rule
from dgl_hip_ops.graph.subgraphs import Subgraph
from dgl_hip_ops.operators.common.keys import next_key
from dgl_hip_ops.operators.common.sparse import DST, SRC
from dgl_hip_ops.operators.sample_labor.definitions import Noise
from dgl_hip_ops.operators.sample_non_edges import Draws, sample_non_edges
from dgl_hip_ops.plugin import arguments
from dgl_hip_ops.plugin.registry import handles


def _present(arrays: list[Tensor], name: str, graph: Graph, count: int) -> list[Tensor | None]:
    """DGL passes an empty array, of any type, for "none"."""
    return [graph.as_ids(name, ids) if len(ids) else None for ids in arrays] or [None] * count


def _rule(graph: Graph, edge_dir: str, replace: bool, weights: list[Tensor], excluded: list[Tensor]) -> Rule:
    exclusions = _present(excluded, "exclude_edges", graph, len(graph.relations))
    return Rule(arguments.side_of(edge_dir), bool(replace), arguments.checked_weights(graph, weights), exclusions)


@handles("DGLSampleNeighbors")
def sample_from_arrays(
    graph: Graph,
    nodes: list[Tensor],
    fanouts: Tensor,
    edge_dir: str,
    weights: list[Tensor],
    excluded: list[Tensor],
    replace: bool,
) -> Subgraph:
    """For a program that imported DGL's sample_neighbors by name before the plugin was on."""
    return neighbors.sample_neighbors(
        graph, _present(nodes, "nodes", graph, 0), fanouts.tolist(), _rule(graph, edge_dir, replace, weights, excluded)
    )


@handles("DGLSampleLabors")
def sample_labors(
    graph: Graph,
    nodes: list[Tensor],
    fanouts: Tensor,
    edge_dir: str,
    weights: list[Tensor],
    excluded: list[Tensor],
    rounds: int,
    seeds: Tensor,
    blend: float,
    _: object,
) -> list[Any]:
    given = seeds.flatten().tolist() or [next_key()]
    noise = Noise(given[0], given[-1], blend)
    rule = _rule(graph, edge_dir, False, weights, excluded)
    part, importances = labor.sample_labors(
        graph, _present(nodes, "nodes", graph, 0), fanouts.tolist(), rule, rounds, noise
    )
    return [part, *importances]


@handles("DGLSamplingRandomWalk", "DGLSamplingRandomWalkWithRestart", "DGLSamplingRandomWalkWithStepwiseRestart")
def random_walk(
    graph: Graph, starts: Tensor, metapath: Tensor, weights: list[Tensor], restart: Tensor | float = 0.0
) -> tuple[Tensor, ...]:
    path = metapath.tolist()
    if shapes := [tuple(part.shape) for part in weights if part.dim() != 1]:
        raise InputError(f"prob must be one-dimensional for a random walk, but has shape {shapes[0]}")
    stops = restart.flatten().tolist() if isinstance(restart, Tensor) else [restart] * len(path)
    if wrong := [stop for stop in stops if not 0 <= stop <= 1]:
        raise InputError(f"restart_prob must be from 0 to 1, but is {wrong[0]}")
    found = walks.random_walks(
        graph, graph.as_ids("nodes", starts), path, arguments.checked_weights(graph, weights), stops
    )
    return *found, torch.tensor(walks.node_types_along(graph, path)).to(graph.device, graph.id_dtype)


@handles("DGLGlobalUniformNegativeSampling")
def negative_pairs(
    graph: Graph, etype: int, count: int, trials: int, exclude_self_loops: bool, replace: bool, redundancy: float
) -> tuple[Tensor, Tensor]:
    if count < 0:
        raise InputError(f"num_samples must not be negative, but is {count}")
    sizes = graph.relations[etype].sizes
    tries = max(int(count * (1 + redundancy)), count) * trials if sizes[SRC] * sizes[DST] else 0
    draws = Draws(tries, count, not exclude_self_loops, bool(replace), next_key())
    return sample_non_edges(queries.ascending_csr(graph, etype), sizes[DST], draws)
