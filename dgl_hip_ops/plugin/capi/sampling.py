"""Neighbour and LABOR sampling, random walks and negative sampling."""

from typing import Any

from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph import labor, neighbors, queries, subgraphs, walks
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.graph.neighbors import Rule
from dgl_hip_ops.graph.subgraphs import Subgraph
from dgl_hip_ops.operators.common.keys import next_key
from dgl_hip_ops.operators.common.noise import Noise
from dgl_hip_ops.operators.common.sparse import DST, SRC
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
    edges, importances = labor.sample_labors(
        graph, _present(nodes, "nodes", graph, 0), fanouts.tolist(), rule, rounds, noise, by_position=False
    )
    return [subgraphs.of_edges(graph, edges), *importances]


@handles("DGLSamplingRandomWalk", "DGLSamplingRandomWalkWithRestart", "DGLSamplingRandomWalkWithStepwiseRestart")
def random_walk(
    graph: Graph, starts: Tensor, metapath: Tensor, weights: list[Tensor], restart: Tensor | float = 0.0
) -> tuple[Tensor, ...]:
    """For a program that imported DGL's random_walk by name before the plugin was on."""
    checked = arguments.walk_weights(graph, weights)
    return walks.random_walks(graph, graph.as_ids("nodes", starts), metapath.tolist(), checked, restart, True)


@handles("DGLSamplingSelectPinSageNeighbors")
def most_visited(visits: Tensor, seeds: Tensor, visits_a_seed: int, k: int) -> tuple[Tensor, ...]:
    if visits_a_seed < 1 or k < 0:
        raise InputError(f"a seed needs a traversal and 0 or more neighbors, but has {visits_a_seed} and {k}")
    owners, nodes, counts = walks.most_visited(visits.reshape(-1, visits_a_seed), k)
    return nodes, seeds[::visits_a_seed][owners], counts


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
