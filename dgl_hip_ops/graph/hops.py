"""Several hops of neighbour sampling, fused where that is possible, and the blocks they make."""

from collections.abc import Sequence

from torch import Tensor

from dgl_hip_ops import gpu
from dgl_hip_ops.errors import BadValuesError
from dgl_hip_ops.graph.blocks import block_ends
from dgl_hip_ops.graph.graph import Graph, joined, split_like
from dgl_hip_ops.graph.neighbors import PerType, Rule, pick_neighbors, require_side
from dgl_hip_ops.keys import derive
from dgl_hip_ops.layouts import Compressed, HopEdges, Hops, Link
from dgl_hip_ops.ops.adjacency import DST, SRC, Adjacency
from dgl_hip_ops.ops.backend import backend, has_kernels
from dgl_hip_ops.ops.random import take_calls
from dgl_hip_ops.ops.sample_rows import kernels_take_weights
from dgl_hip_ops.ops.to_block import relabel

Fanouts = tuple[tuple[int, ...], ...]  # [hop][relation], the seeds' hop first


def _hop_by_hop(
    graph: Graph, seeds: PerType, fanouts: Fanouts, rule: Rule, expand_once: bool, calls: tuple[int, int]
) -> Hops:
    nodes = [graph.no_ids() if ids is None else ids for ids in seeds]
    counts, done = [[len(ids) for ids in nodes]], [0] * len(nodes)
    edges: list[list[HopEdges]] = []
    for hop, of_hop in enumerate(fanouts):
        rows = [ids[start:] for ids, start in zip(nodes, done, strict=True)]
        found = pick_neighbors(graph, rows, of_hop, rule, derive(calls[0], calls[1] + hop))
        local: dict[int, Tensor] = {}
        for node_type, limit in enumerate(graph.counts):
            etypes = [etype for etype, pair in enumerate(graph.ends) if pair[SRC] == node_type]
            cols = [found[etype].cols for etype in etypes]
            labels = relabel("nodes", limit, nodes[node_type], joined(cols, graph.like))
            nodes[node_type] = labels.nodes
            local.update(zip(etypes, split_like(labels.ids, cols), strict=True))
        edges.append([])
        for etype, picks in enumerate(found):
            by_row = picks.offsets.to(graph.like.dtype)
            if expand_once:
                by_row = backend(by_row.device).expand_rows(by_row, len(picks.cols)) + done[graph.ends[etype][DST]]
            edges[-1].append(HopEdges(by_row, local[etype], picks.edge_ids))
        done = counts[-1] if expand_once else done
        counts.append([len(ids) for ids in nodes])
    return Hops(nodes, counts, edges)


def _exclusion(graph: Graph, excluded: PerType) -> Tensor | None:
    """As the kernel takes them. Clamping keeps ids that are out of range from meeting real ones."""
    count = len(graph.relations)
    parts = [
        ids.long() if count == 1 else ids.long().clamp(-1, graph.relations[etype].num_edges) * count + etype
        for etype, ids in enumerate(excluded)
        if ids is not None
    ]
    return joined(parts, graph.like).sort().values if parts else None


def _fused(
    graph: Graph, seeds: PerType, fanouts: Fanouts, rule: Rule, expand_once: bool, calls: tuple[int, int]
) -> Hops | None:
    def build() -> gpu.HopSampler:
        links = [
            Link(relation.bounded_matrix(DST), pair[DST], pair[SRC])
            for relation, pair in zip(graph.relations, graph.ends, strict=True)
        ]
        return gpu.HopSampler(links, graph.counts)

    weighted = {etype: weights for etype, weights in enumerate(rule.weights) if weights is not None}
    if weighted and (
        len({weights.dtype for weights in weighted.values()}) > 1
        or not all(kernels_take_weights(weights, hop[etype]) for etype, weights in weighted.items() for hop in fanouts)
    ):
        return None
    excluded = _exclusion(graph, rule.excluded)
    try:
        return graph.cached("hops", build).sample(
            seeds, fanouts, rule.replace, expand_once, rule.weights, excluded, calls
        )
    except BadValuesError:
        return None  # going hop by hop meets the same value, and names it


def sample_hops(
    graph: Graph,
    seeds: PerType,
    fanouts: Fanouts,
    rule: Rule,
    expand_once: bool = False,
    fused: bool = True,
    calls: tuple[int, int] | None = None,
) -> Hops:
    """Along in-edges. Fused or not, the result is the same. Each copy of a seed gets its own sample."""
    require_side(graph, DST)
    calls = calls or take_calls(len(fanouts))
    hops = None
    if fused and fanouts and has_kernels(graph.like.device):
        hops = _fused(graph, seeds, fanouts, rule, expand_once, calls)
    return hops or _hop_by_hop(graph, seeds, fanouts, rule, expand_once, calls)


def block_of(graph: Graph, hops: Hops, hop: int, fanouts: Sequence[int]) -> Graph:
    """Born as a CSC whose edge ids are its positions."""
    counts = hops.node_counts[hop + 1] + hops.node_counts[hop]
    ends, relations = block_ends(graph.ends, len(graph.counts)), []
    for (source, destination), (indptr, cols, _), fanout in zip(ends, hops.edges[hop], fanouts, strict=True):
        matrix = Compressed(indptr, cols, None, cols.shape[0], fanout if fanout >= 0 else None)
        relations.append(Adjacency.from_compressed(DST, matrix, counts[source], counts[destination]))
    return Graph(ends, counts, relations)
