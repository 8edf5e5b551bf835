"""Random walks, and what is made of their traces."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.graph import Graph, PerType
from dgl_hip_ops.graph.queries import ascending_csr
from dgl_hip_ops.primitives.common.checks import check_weights
from dgl_hip_ops.primitives.common.keys import next_key
from dgl_hip_ops.primitives.common.sparse import DST, SRC
from dgl_hip_ops.primitives.random_walk import node2vec_walk, random_walk
from dgl_hip_ops.primitives.random_walk.arguments import Relations, Traces, Walks
from dgl_hip_ops.primitives.validate import check_ranges
from dgl_hip_ops.runtime.streams import to_device


def _node_types(graph: Graph, metapath: Sequence[int]) -> list[int]:
    """The type of each node that a walk visits, the start included."""
    types = [graph.endpoints[metapath[0]][SRC] if metapath else 0]
    for step, etype in enumerate(metapath):
        if graph.endpoints[etype][SRC] != types[-1]:
            raise InputError(f"step {step} of the metapath does not start at the node type where the one before ends")
        types.append(graph.endpoints[etype][DST])
    return types


def _check_chances(chances: Sequence[float]) -> None:
    if wrong := [chance for chance in chances if not 0 <= chance <= 1]:
        raise InputError(f"restart_prob must be from 0 to 1, but is {wrong[0]}")


def _stops(restart: Tensor | float, length: int, device: torch.device) -> Tensor | None:
    if not isinstance(restart, Tensor):
        _check_chances([restart])
        return torch.full((length,), restart, dtype=torch.float64, device=device) if restart else None
    if restart.numel() < length:
        raise InputError(f"restart_prob must have a value for each of {length} steps, but has {restart.numel()}")
    return to_device(restart.detach().flatten(), device, torch.float64).contiguous()


def _check(traces: Traces, starts: Tensor, relations: Relations, stops: Tensor | None = None) -> None:
    """Waits for the walks, a call's only wait. If they met bad input, it finds out which and raises."""
    if not traces.failed.item():
        return
    check_ranges([("nodes", starts, relations.indptr[0].shape[0] - 1)])
    _check_chances([] if stops is None else stops.tolist())
    for weights in relations.weights:
        if weights is not None:
            check_weights("a weight", weights)
    raise InputError("the weights of a node's edges must have a sum that float64 can hold")


def random_walks(
    graph: Graph, starts: Tensor, metapath: Sequence[int], weights: PerType, restart: Tensor | float, with_edges: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Walks along a metapath: (n, steps + 1) nodes and (n, steps) edges, padded with -1, and (steps + 1,) node types.

    `restart` is the chance of ending before a step: one for all, or one for each.
    """
    length, used = len(metapath), list(dict.fromkeys(metapath))
    types = _node_types(graph, metapath) if len(graph.num_nodes) > 1 else None
    stops = _stops(restart, length, graph.device)
    if not length:
        check_ranges([("nodes", starts, graph.num_nodes[0])])
        return starts[:, None].clone(), starts.new_empty((starts.shape[0], 0)), starts.new_zeros(1)
    csrs = [graph.relations[etype].csr(SRC) for etype in used]
    relations = Relations(
        [csr.indptr for csr in csrs],
        [csr.indices for csr in csrs],
        [csr.edge_ids for csr in csrs],
        [weights[etype] for etype in used],
    )
    traces = random_walk(Walks(starts, length, with_edges, next_key()), relations, [*map(used.index, metapath)], stops)
    if types is None:  # made while the walks run
        visited = starts.new_zeros(length + 1)
    else:
        visited = to_device(torch.tensor(types, dtype=starts.dtype, device="cpu"), graph.device)
    _check(traces, starts, relations, stops)
    return traces.nodes, traces.edges, visited


def node2vec_biases(p: float, q: float, length: int) -> list[float]:
    """Checks node2vec's arguments, and returns the biases of a step back, near and away. The largest is 1."""
    if not (p > 0 and q > 0 and length >= 0):
        raise InputError(f"p and q must be positive and walk_length at least 0, but they are {p}, {q} and {length}")
    return [max(min(p, 1.0, q) / divisor, math.ulp(0.0) ** 0.5) for divisor in (p, 1.0, q)]  # no walk may get stuck


def node2vec_walks(
    graph: Graph, starts: Tensor, p: float, q: float, length: int, weights: Tensor | None, with_edges: bool
) -> tuple[Tensor, Tensor]:
    """node2vec's (n, length + 1) nodes and (n, length) edges, padded with -1. Biases are 1 / p back and 1 / q away."""
    if graph.endpoints != ((0, 0),):
        raise InputError("node2vec_random_walk needs a homogeneous graph")
    biases, csr = node2vec_biases(p, q, length), ascending_csr(graph, 0)
    relation = Relations([csr.indptr], [csr.indices], [csr.edge_ids], [weights])
    traces = node2vec_walk(Walks(starts, length, with_edges, next_key()), relation, biases)
    _check(traces, starts, relation)
    return traces.nodes, traces.edges


def most_visited(visits: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The k most frequent nodes in each row of (n, m), where -1 is none: their rows, ids and counts. It waits once.

    As in DGL, a row's nodes descend by count and then by id.
    """
    (rows, width), nodes = visits.shape, visits.sort().values
    places = torch.arange(width, device=visits.device)
    is_first = nodes.diff(prepend=nodes.new_full((rows, 1), -1)) > 0
    counts = torch.searchsorted(nodes, nodes, right=True).sub_(places).mul_(is_first)
    best = places.add(counts, alpha=width).topk(min(k, width))
    owners, ranks = (best.values >= width).nonzero(as_tuple=True)
    chosen = best.indices[owners, ranks]
    return owners, nodes[owners, chosen], counts[owners, chosen].to(visits.dtype)


def pack_traces(traces: Tensor, types: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Joins (n, m) traces up to their first -1, and their (m,) types likewise. Also gives (n,) lengths and offsets."""
    is_kept = (traces == -1).cumsum(1) == 0
    kept, lengths = is_kept.nonzero(as_tuple=True), is_kept.sum(1)
    return traces[kept], types.expand_as(traces)[kept], lengths, lengths.cumsum(0) - lengths
