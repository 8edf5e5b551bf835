"""Random walks on a GPU graph. Each call is one launch, or two with weights, and one wait."""

import operator
from typing import Any

from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.patching import CORRECTION, FAST_PATH, replaces
from dgl_hip_ops.plugin.bridge import arguments
from dgl_hip_ops.plugin.bridge.pinned import graph_for
from dgl_hip_ops.plugin.bridge.router import handles
from dgl_hip_ops.sampling import walks


def _weights(g: Any, graph: Graph, prob: Any) -> list[Tensor | None]:
    if prob is None:
        return [None] * len(graph.relations)
    arguments.check_has_feature(g, prob)
    return arguments.walk_weights(graph, [frame.get(prob) for frame in g._edge_frames])


@replaces(FAST_PATH, "dgl.sampling.randomwalks:random_walk")
def random_walk(
    stock: Any, g: Any, nodes: Any, *, metapath: Any, length: Any, prob: Any, restart_prob: Any, return_eids: bool
) -> Any:
    """Walks at random along a metapath.

    DGL passes seven arrays through its own array type, and walks uniformly if `prob` is misspelt.
    """
    graph = graph_for(g, nodes)
    if (
        graph is None
        or (metapath is None and (length is None or len(graph.relations) > 1 or len(graph.num_nodes) > 1))
        or not (restart_prob is None or isinstance(restart_prob, float | Tensor))
    ):  # DGL raises for a missing metapath and for such a restart_prob
        return stock(
            g, nodes, metapath=metapath, length=length, prob=prob, restart_prob=restart_prob, return_eids=return_eids
        )
    path = [0] * length if metapath is None else [g.get_etype_id(etype) for etype in metapath]
    restart = 0.0 if restart_prob is None else restart_prob
    traces, edges, types = walks.random_walks(
        graph, graph.as_ids("nodes", nodes), path, _weights(g, graph, prob), restart, bool(return_eids)
    )
    return (traces, edges, types) if return_eids else (traces, types)


@replaces(CORRECTION, "dgl.sampling.node2vec_randomwalk:node2vec_random_walk")
def node2vec_random_walk(
    stock: Any, g: Any, nodes: Any, p: float, q: float, walk_length: int, prob: Any, return_eids: bool
) -> Any:
    """Walks with node2vec's bias. DGL refuses a GPU graph."""
    if (graph := graph_for(g, nodes)) is None:
        return stock(g, nodes, p, q, walk_length, prob, return_eids)
    starts = graph.as_ids("nodes", nodes.to(graph.device) if isinstance(nodes, Tensor) else nodes)
    found = walks.node2vec_walks(
        graph, starts, float(p), float(q), operator.index(walk_length), _weights(g, graph, prob)[0], bool(return_eids)
    )
    return found if return_eids else found[0]


@replaces(CORRECTION, "dgl.sampling.randomwalks:pack_traces")
def pack_traces(stock: Any, traces: Any, types: Any) -> Any:
    """Joins walks without their padding. DGL refuses GPU tensors."""
    if not isinstance(traces, Tensor) or not isinstance(types, Tensor) or traces.is_cpu:
        return stock(traces, types)
    if traces.dim() != 2 or types.shape not in (traces.shape, traces.shape[1:]):
        raise InputError(
            f"traces must be (n, m) and types (m,), but are {tuple(traces.shape)} and {tuple(types.shape)}"
        )
    return walks.pack_traces(traces, types.to(traces.device))


@handles("DGLSamplingRandomWalk", "DGLSamplingRandomWalkWithRestart", "DGLSamplingRandomWalkWithStepwiseRestart")
def walk_from_arrays(
    graph: Graph, starts: Tensor, metapath: Tensor, weights: list[Tensor], restart: Tensor | float = 0.0
) -> tuple[Tensor, ...]:
    """Walks at random, for a program that imported `random_walk` before the plugin was on."""
    checked = arguments.walk_weights(graph, weights)
    return walks.random_walks(graph, graph.as_ids("nodes", starts), metapath.tolist(), checked, restart, True)


@handles("DGLSamplingSelectPinSageNeighbors")
def most_visited(visits: Tensor, seeds: Tensor, visits_a_seed: int, k: int) -> tuple[Tensor, ...]:
    """Picks the k nodes that each seed's walks visit most, for PinSAGE."""
    if visits_a_seed < 1 or k < 0:
        raise InputError(f"a seed needs a traversal and 0 or more neighbors, but has {visits_a_seed} and {k}")
    owners, nodes, counts = walks.most_visited(visits.reshape(-1, visits_a_seed), k)
    return nodes, seeds[::visits_a_seed][owners], counts
