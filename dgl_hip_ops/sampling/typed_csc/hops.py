"""Samples several hops from a typed CSC, with nodes numbered within their types."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.primitives.common.noise import Noise
from dgl_hip_ops.primitives.common.sparse import DST
from dgl_hip_ops.primitives.relabel import number_ids
from dgl_hip_ops.primitives.validate import check_ranges
from dgl_hip_ops.sampling.hops import Fanouts, HopEdges, Hops, sample_hops
from dgl_hip_ops.sampling.neighbors import PerType, Rule
from dgl_hip_ops.sampling.typed_csc import picking
from dgl_hip_ops.sampling.typed_csc.topology import Schema, Topology


def prepare(topology: Topology, device: torch.device, fanouts: Fanouts, is_labor: bool) -> Graph:
    """The form of the graph that `sample` takes for these fanouts. It is built once."""
    by_type = topology.schema and not is_labor and _counts_by_type(fanouts, topology.schema)
    return topology.by_relation(device) if by_type else topology.homogeneous(device)


def sample(
    topology: Topology,
    device: torch.device,
    seeds: PerType,
    fanouts: Fanouts,
    replace: bool,
    weights: Tensor | None,
    noises: Sequence[Noise] | None,
) -> Hops:
    """Samples hops from `seeds`, by node type. A hop has one fanout for each edge type, or one for all together.

    `weights` is (edges,), and `noises`, one a hop, ask for LABOR. Edge ids are positions in the graph's CSC.
    """
    schema, graph = topology.schema, prepare(topology, device, fanouts, bool(noises))
    seeds = [None if ids is None or not ids.numel() else ids.to(device, graph.id_dtype).contiguous() for ids in seeds]
    if schema and not noises and _counts_by_type(fanouts, schema):
        by_type = tuple([of_hop * (len(schema.endpoints) // len(of_hop)) for of_hop in fanouts])
        return _fused(graph, seeds, by_type, replace, weights)
    nodes = _numbered_together(seeds, schema) if schema else seeds[0]
    if not noises and all(len(of_hop) == 1 for of_hop in fanouts):
        hops = _fused(graph, [nodes], fanouts, replace, weights)
    else:
        hops = _hop_by_hop(topology, graph.no_ids() if nodes is None else nodes, fanouts, replace, weights, noises)
    return _split_by_type(hops, topology, schema) if schema else hops


def _counts_by_type(fanouts: Fanouts, schema: Schema) -> bool:
    """Whether edge types can be sampled apart, which is unless several into one node type compete for a fanout."""
    share_a_destination = len({destination for _, destination in schema.endpoints}) < len(schema.endpoints)
    return not (share_a_destination and any(len(of_hop) == 1 and of_hop[0] > 0 for of_hop in fanouts))


def _fused(graph: Graph, seeds: PerType, fanouts: Fanouts, replace: bool, weights: Tensor | None) -> Hops:
    relations = len(graph.relations)
    return sample_hops(graph, seeds, fanouts, Rule(DST, replace, [weights] * relations, [None] * relations))


def _hop_by_hop(
    topology: Topology,
    nodes: Tensor,
    fanouts: Fanouts,
    replace: bool,
    weights: Tensor | None,
    noises: Sequence[Noise] | None,
) -> Hops:
    csc, types = topology.csc(nodes.device), topology.field("type_per_edge", nodes.device)
    counts, edges = [[len(nodes)]], []
    for hop, of_hop in enumerate(fanouts):
        picks = picking.sample(csc, nodes, of_hop, replace, types, weights, noises[hop] if noises else None)
        nodes, cols, *_ = number_ids(nodes, picks.cols, len(csc.indptr) - 1, "nodes")
        counts.append([len(nodes)])
        edges.append([HopEdges(picks.offsets, cols, picks.edge_ids)])
    return Hops([nodes], counts, edges)


def _numbered_together(seeds: PerType, schema: Schema) -> Tensor | None:
    given = {node_type: ids for node_type, ids in enumerate(seeds) if ids is not None}
    check_ranges([(f"nodes of type {schema.node_types[t]}", ids, schema.counts[t]) for t, ids in given.items()])
    return torch.cat([ids + schema.offsets[node_type] for node_type, ids in given.items()]) if given else None


def _split_by_type(hops: Hops, topology: Topology, schema: Schema) -> Hops:
    """Splits a sample of the homogeneous graph by type, with one wait. Nodes and edges keep their order in each."""
    (nodes,), types, relations = hops.nodes, len(schema.counts), len(schema.endpoints)
    offsets, type_per_edge = (topology.field(name, nodes.device) for name in ("node_type_offset", "type_per_edge"))
    assert offsets is not None and type_per_edge is not None
    steps = torch.arange(max(len(nodes), types, relations) + 1, device=nodes.device)

    node_types, order = torch.bucketize(nodes, offsets[1:], right=True).sort(stable=True)
    # Sorted by type and then by position. So bisection finds how many nodes of a type each hop has.
    keys, stride = node_types * len(steps) + order, len(steps)
    wanted = [t * stride + count for (count,) in ([0], *hops.node_counts) for t in range(types)]
    bounds = [torch.searchsorted(keys, keys.new_tensor(wanted))]
    local = torch.empty_like(order).scatter_(0, order, steps[: len(nodes)] - bounds[0][node_types])
    nodes = nodes[order].sub_(offsets[node_types])

    sorted_edges = []
    for ((indptr, cols, edge_ids),) in hops.edges:
        edge_types, order = type_per_edge[edge_ids].sort(stable=True)
        rows = local[: len(indptr) - 1].repeat_interleave(indptr.diff(), output_size=len(cols))
        sorted_edges.append((rows[order], local[cols[order]], edge_ids[order]))
        bounds.append(torch.searchsorted(edge_types.long(), steps[: relations + 1]))

    found = iter(torch.cat(bounds).tolist())
    starts = [next(found) for _ in range(types)]
    counts = [[next(found) - start for start in starts] for _ in hops.node_counts]
    edges = []
    for of_hop, destinations in zip(sorted_edges, counts, strict=False):
        sizes = [next(found) for _ in range(relations + 1)][1:-1]
        by_type = zip(*(ids.tensor_split(sizes) for ids in of_hop), schema.endpoints, strict=True)
        edges.append(
            [
                HopEdges(torch.searchsorted(rows, steps[: destinations[dst] + 1]), cols, edge_ids)
                for rows, cols, edge_ids, (_, dst) in by_type
            ]
        )
    return Hops(list(nodes.split(counts[-1])), counts, edges)
