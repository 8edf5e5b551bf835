"""Several hops of neighbour sampling, and the blocks that they make."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.graph import Graph, PerType
from dgl_hip_ops.primitives import sample_hops as fused_sampler
from dgl_hip_ops.primitives.common.keys import take_calls
from dgl_hip_ops.primitives.common.sparse import DST, SRC, Csr
from dgl_hip_ops.primitives.sample_hops import reference
from dgl_hip_ops.primitives.sample_hops.arguments import HopRule, Relations
from dgl_hip_ops.runtime.streams import Shared
from dgl_hip_ops.sampling.blocks import block_endpoints
from dgl_hip_ops.sampling.neighbors import Rule, require_side

Fanouts = tuple[tuple[int, ...], ...]  # [hop][relation], the seeds' hop first


class HopEdges(NamedTuple):
    """What one hop picked from one relation, with nodes numbered as the sample numbers them."""

    rows: Tensor  # an indptr
    cols: Tensor
    edge_ids: Tensor


class Hops(NamedTuple):
    """A sample of several hops. Each hop's nodes are a prefix of the next one's."""

    nodes: list[Tensor]  # [type]
    node_counts: list[list[int]]  # [hop][type], the seeds first
    edges: list[list[HopEdges]]  # [hop][relation]
    earlier_nodes: Sequence[Tensor] = ()  # as the sampler's


def nodes_by_hop(hops: Hops) -> list[Sequence[Tensor]]:
    """The sample's nodes as [hop][type], the seeds first. No two share memory, so a caller may change or keep any."""
    types, counts = len(hops.nodes), hops.node_counts[:-1]
    earlier = hops.earlier_nodes or [
        ids[:n].clone() for of_hop in counts[::-1] for ids, n in zip(hops.nodes, of_hop, strict=True)
    ]
    return [*[earlier[end - types : end] for end in range(len(earlier), 0, -types)], hops.nodes]


def as_relations(graph: Graph) -> Relations:
    """The graph as the sampler takes it. It may wait once, for the maximum degrees."""
    if graph.for_sampler is None or graph.is_volatile():
        cscs = [relation.csr(DST) for relation in graph.relations]
        made = Relations(
            [csc.indptr for csc in cscs],
            [csc.indices for csc in cscs],
            [csc.edge_ids for csc in cscs],
            [csc.nnz for csc in cscs],
            [relation.max_degree(DST) for relation in graph.relations],
            [pair[SRC] for pair in graph.endpoints],
            [pair[DST] for pair in graph.endpoints],
            list(graph.num_nodes),
        )
        graph.for_sampler = Shared(made, graph.device)
    return graph.for_sampler.get()


def sample_hops(graph: Graph, seeds: PerType, fanouts: Fanouts, rule: Rule, fused: bool = True) -> Hops:
    """Samples hops along in-edges, from (n,) seeds of each type. Fused or not, the result is the same."""
    require_side(graph, DST)
    return hops_of(as_relations(graph), seeds, fanouts, rule, fused)


def next_nodes(graph: Graph, seeds: PerType, fanouts: Fanouts, rule: Rule, fused: bool) -> list[Tensor]:
    """The nodes by type that `sample_hops` finds if it draws next, without weights or exclusions. It takes no draw."""
    require_side(graph, DST)
    without_ids = as_relations(graph)._replace(edge_ids=[None] * len(graph.relations))  # which are half of all reads
    return hops_of(without_ids, seeds, fanouts, rule, fused, take_calls(0)).nodes


def hops_of(
    graph: Relations,
    seeds: PerType,
    fanouts: Fanouts,
    rule: Rule,
    fused: bool = True,
    calls: tuple[int, int] | None = None,
) -> Hops:
    """`sample_hops` for a graph as the sampler takes it. Given `calls`, it draws those and takes none."""
    hops, by_job = len(fanouts), [fanout for of_relation in zip(*fanouts, strict=True) for fanout in of_relation]
    hop_rule = HopRule(by_job, rule.replace, list(rule.weights), list(rule.excluded), *calls or take_calls(hops))
    found = (fused_sampler.sample_hops if fused else reference.sample_hops)(graph, list(seeds), hop_rule)
    edges = list(map(HopEdges, found.rows, found.cols, found.edge_ids))
    return Hops(found.nodes, found.node_counts.tolist(), [edges[hop::hops] for hop in range(hops)], found.earlier_nodes)


def block_of(graph: Graph, hops: Hops, hop: int, fanouts: Sequence[int]) -> Graph:
    """The block of one hop, as a CSC whose edge ids are its positions."""
    num_nodes = hops.node_counts[hop + 1] + hops.node_counts[hop]
    endpoints = block_endpoints(graph.endpoints, len(graph.num_nodes))
    cscs = [
        Csr(indptr, cols, None, cols.numel(), fanout if fanout >= 0 else None)
        for (indptr, cols, _), fanout in zip(hops.edges[hop], fanouts, strict=True)
    ]
    relations = Adjacency.from_csrs(DST, cscs, endpoints, num_nodes, stands_in=True)
    return Graph(endpoints, num_nodes, relations)
