"""Samples several hops from a typed CSC, with nodes numbered within their types."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.primitives.common.checks import narrow_ids
from dgl_hip_ops.primitives.common.noise import Noise
from dgl_hip_ops.primitives.common.sparse import DST
from dgl_hip_ops.primitives.relabel import number_ids
from dgl_hip_ops.primitives.sample_hops.arguments import Relations
from dgl_hip_ops.primitives.validate import check_ranges
from dgl_hip_ops.sampling.hops import Fanouts, HopEdges, Hops, hops_of
from dgl_hip_ops.sampling.neighbors import PerType, Rule
from dgl_hip_ops.sampling.typed_csc import picking
from dgl_hip_ops.sampling.typed_csc.schema import Schema, misfits
from dgl_hip_ops.sampling.typed_csc.topology import Topology


class Request(NamedTuple):
    """How to sample. A hop has one fanout for each edge type, or one for all together."""

    fanouts: Fanouts
    replace: bool
    weights: Tensor | None  # (edges,)
    noises: Sequence[Noise] | None  # one a hop, which ask for LABOR


def sample(topology: Topology, device: torch.device, seeds: PerType, request: Request) -> Hops:
    """Samples hops from `seeds`, by node type. Edge ids are positions in the graph's CSC."""
    with contextlib.suppress(InputError):
        return _sample(topology, device, seeds, request)
    topology.check_again()  # the cause may be a write that torch did not count
    return _sample(topology, device, seeds, request)


def _sample(topology: Topology, device: torch.device, seeds: PerType, request: Request) -> Hops:
    schema, census, dtype = topology.schema, topology.census, topology.id_dtype
    seeds = [
        None if ids is None or not ids.numel() else narrow_ids("nodes", ids, dtype).to(device).contiguous()
        for ids in seeds
    ]
    if schema and census and census.types_ascend and not request.noises and _counts_by_type(request.fanouts, schema):
        by_type = tuple([of_hop * (len(schema.endpoints) // len(of_hop)) for of_hop in request.fanouts])
        return _fused(topology.by_relation(device), seeds, request._replace(fanouts=by_type))
    nodes = _numbered_together(seeds, schema) if schema else seeds[0]
    if not request.noises and all(len(of_hop) == 1 for of_hop in request.fanouts):
        hops = _fused(topology.homogeneous(device), [nodes], request)
    else:
        hops = _hop_by_hop(topology, torch.empty(0, dtype=dtype, device=device) if nodes is None else nodes, request)
    return _split_by_type(hops, topology, schema) if schema else hops


def _counts_by_type(fanouts: Fanouts, schema: Schema) -> bool:
    """Whether edge types can be sampled apart, which is unless several into one node type compete for a fanout."""
    share_a_destination = len({destination for _, destination in schema.endpoints}) < len(schema.endpoints)
    return not (share_a_destination and any(len(of_hop) == 1 and of_hop[0] > 0 for of_hop in fanouts))


def _fused(graph: Relations, seeds: PerType, request: Request) -> Hops:
    relations = len(graph.indptr)
    rule = Rule(DST, request.replace, [request.weights] * relations, [None] * relations)
    return hops_of(graph, seeds, request.fanouts, rule)


def _hop_by_hop(topology: Topology, nodes: Tensor, request: Request) -> Hops:
    fanouts, replace, weights, noises = request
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
    steps = torch.arange(max(len(nodes), types, relations) + 1, device=nodes.device)

    type_of = torch.bucketize(nodes, offsets[1:], right=True)
    node_types, order = type_of.sort(stable=True)
    # Sorted by type and then by position. So bisection finds how many nodes of a type each hop has.
    keys, stride = node_types * len(steps) + order, len(steps)
    wanted = [t * stride + count for (count,) in ([0], *hops.node_counts) for t in range(types)]
    bounds = [torch.searchsorted(keys, keys.new_tensor(wanted))]
    local = torch.empty_like(order).scatter_(0, order, steps[: len(nodes)] - bounds[0][node_types])
    nodes = nodes[order].sub_(offsets[node_types])

    sorted_edges, ends = [], []
    for ((indptr, cols, edge_ids),) in hops.edges:
        edge_types, order = type_per_edge[edge_ids].sort(stable=True)
        rows, cols = torch.repeat_interleave(indptr.diff(), output_size=len(cols))[order], cols[order]
        sorted_edges.append((local[rows], local[cols], edge_ids[order]))
        ends.append((edge_types, cols, rows))
        bounds.append(torch.searchsorted(edge_types.long(), steps[: relations + 1]))

    edge_types, cols, rows = map(torch.cat, zip(*ends, strict=True))
    wrong = misfits(schema, edge_types, type_of[cols], type_of[rows]).sum(0, keepdim=True)
    if next(found := iter(torch.cat([wrong, *bounds]).tolist())):
        raise InputError("an edge joins other node types than its own type names")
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
