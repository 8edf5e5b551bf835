"""Samples hop by hop, by sample_rows and relabel, as the kernel would. It waits in each, and names a bad value."""

import itertools

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.primitives.common.checks import as_fanout
from dgl_hip_ops.primitives.common.keys import derive_key
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.coo_to_csr import expand_rows
from dgl_hip_ops.primitives.pick import Picks, ragged, without_edges
from dgl_hip_ops.primitives.relabel import number_ids
from dgl_hip_ops.primitives.sample_hops.arguments import HopRule, Relations, Sample, Subgraph, SubgraphRule
from dgl_hip_ops.primitives.sample_weighted import sample
from dgl_hip_ops.primitives.time_windows import Timing, rows_until, time_windows
from dgl_hip_ops.primitives.validate import check_ranges

_ENTRIES_A_BISECTION = 8  # torch reads about so many entries of whole rows in the time of one


def _pick(
    graph: Relations,
    relation: int,
    rows: Tensor,
    rule: HopRule,
    hop: int,
    subgraph: SubgraphRule | None = None,
    owners: Tensor | None = None,
) -> Picks:
    indices, hops = graph.indices[relation], len(rule.fanouts) // len(graph.indptr)
    csc = Csr(graph.indptr[relation], indices, graph.edge_ids[relation], len(indices))
    fanout = as_fanout("fanout", rule.fanouts[relation * hops + hop], rule.replace, len(rows))
    if subgraph and (times := subgraph.times[relation]) is not None:
        assert subgraph.seed_times is not None and owners is not None
        timing = Timing(times, subgraph.times_by_source, True, fanout if subgraph.latest else -1)
        csc, rows = rows_until(csc, rows, subgraph.seed_times.index_select(0, owners), timing)
    key = derive_key(derive_key(rule.seed, rule.first_call + hop), relation)
    picks = sample(csc, rows, rule.weights[relation], fanout, rule.replace, key, "nodes")
    return without_edges(picks, rule.excluded[relation])


def _parts_of_rows(graph: Relations, rows: Tensor, relations: list[int]) -> Tensor:
    """(n, relations + 1): where each relation's entries start in (n,) rows of a shared CSC, and where the rows end."""
    assert graph.entry_types is not None
    csc, inner = Csr(graph.indptr[0], graph.indices[0], None, len(graph.entry_types)), len(relations) - 1
    begins, ends = (csc.indptr.index_select(0, at)[:, None] for at in (rows, rows + 1))
    limits, degrees = rows.new_tensor(relations[1:], dtype=torch.int64), (ends - begins).flatten().long()
    if degrees.sum() < _ENTRIES_A_BISECTION * len(rows) * inner:
        _, groups, places = ragged(degrees)
        types = graph.entry_types.index_select(0, begins[groups, 0] + places).long()
        parts = groups * len(relations) + torch.bucketize(types, limits, right=True)
        sizes = parts.bincount(minlength=len(rows) * len(relations)).view(len(rows), -1)
        return torch.cat([begins, sizes], 1).cumsum(1).to(rows.dtype)
    timing = Timing(graph.entry_types, False, False, -1)
    cuts = time_windows(csc, rows.repeat_interleave(inner), limits.repeat(len(rows)), timing)[1::2]
    return torch.cat([begins, cuts.view(len(rows), inner), ends], 1)


def _pick_from_shared(graph: Relations, nodes: list[Tensor], rule: HopRule, hop: int) -> list[Picks]:
    """Each relation's picks from a CSC that all share, for the (n,) nodes of each type."""
    assert graph.entry_types is not None
    check_ranges([("nodes", ids, limit) for ids, limit in zip(nodes, graph.num_nodes, strict=True)])
    first_ids, found = graph.first_ids(), dict[int, Picks]()
    for node_type, relations in graph.by_destination().items():
        parts = _parts_of_rows(graph, nodes[node_type] + first_ids[node_type], relations)
        firsts = torch.arange(0, parts.numel(), parts.shape[1], dtype=parts.dtype, device=parts.device)
        by_part = graph._replace(indptr=[parts.flatten()] * len(graph.indptr)) if len(parts) else graph
        found |= {number: _pick(by_part, number, firsts + at, rule, hop) for at, number in enumerate(relations)}
    if torch.cat(
        [graph.entry_types.index_select(0, picks.edge_ids).long() != number for number, picks in found.items()]
    ).any():
        raise InputError("the types of each node's edges must ascend")
    return [found[at]._replace(cols=found[at].cols - first_ids[source]) for at, source in enumerate(graph.src_type)]


def _number(nodes: list[Tensor], limits: list[int], src_type: list[int], found: list[Tensor]) -> list[Tensor]:
    """The numbers of the nodes that each relation found. New ones are appended to `nodes`, by type."""
    numbered = found.copy()
    for node_type, limit in enumerate(limits):
        relations = [number for number, source in enumerate(src_type) if source == node_type]
        parts = [found[number] for number in relations]
        every = torch.cat([nodes[node_type][:0], *parts])
        nodes[node_type], local, _ = number_ids(nodes[node_type], every, limit, "nodes")
        for number, ids in zip(relations, local.split_with_sizes([len(part) for part in parts]), strict=True):
            numbered[number] = ids
    return numbered


def sample_hops(graph: Relations, seeds: list[Tensor | None], rule: HopRule) -> Sample:
    """Samples one hop after another. The package's `sample_hops` describes the arguments."""
    hops, no_ids = len(rule.fanouts) // len(graph.indptr), graph.indptr[0].new_empty(0)
    nodes = [no_ids if ids is None else ids for ids in seeds]
    counts = [[len(ids) for ids in nodes]]
    rows, cols, edge_ids = ([no_ids] * len(rule.fanouts) for _ in range(3))
    earlier: list[Tensor] = []
    for hop in range(hops):
        earlier[:0] = nodes if hop else map(Tensor.clone, nodes)
        if graph.entry_types is None:
            found = [_pick(graph, number, nodes[t], rule, hop) for number, t in enumerate(graph.dst_type)]
        else:
            found = _pick_from_shared(graph, nodes, rule, hop)
        rows[hop::hops] = [picks.offsets.to(no_ids.dtype) for picks in found]
        cols[hop::hops] = _number(nodes, graph.num_nodes, graph.src_type, [picks.cols for picks in found])
        edge_ids[hop::hops] = [picks.edge_ids for picks in found]
        counts.append([len(ids) for ids in nodes])
    return Sample(nodes, torch.tensor(counts, device="cpu"), rows, cols, edge_ids, earlier)


def sample_subgraph(graph: Relations, seeds: list[Tensor | None], rule: HopRule, subgraph: SubgraphRule) -> Subgraph:
    """Samples one hop after another. The package's `sample_subgraph` describes the arguments."""
    hops, no_ids = len(rule.fanouts) // len(graph.indptr), graph.indptr[0].new_empty(0)
    nodes = [no_ids if ids is None else ids for ids in seeds]
    check_ranges([("nodes", ids, limit) for ids, limit in zip(nodes, graph.num_nodes, strict=True)])
    counts, expanded = [[len(ids) for ids in nodes]], [0] * len(nodes)

    # A node of a disjoint sample is numbered by the key owner * span + id.
    spans, is_disjoint = [max(count, 1) for count in graph.num_nodes], bool(subgraph.first_owners)
    limits = [span * sum(counts[0]) for span in spans] if is_disjoint else graph.num_nodes
    for t, first in enumerate(subgraph.first_owners):
        nodes[t] = torch.arange(first, first + len(nodes[t]), device=no_ids.device) * spans[t] + nodes[t]

    src, dst, edge_ids = ([[no_ids] for _ in graph.indptr] for _ in range(3))
    for hop in range(hops):
        found: list[Tensor] = []
        for number, (source, t) in enumerate(zip(graph.src_type, graph.dst_type, strict=True)):
            rows = nodes[t][expanded[t] :]
            if not len(rows) or not rule.fanouts[number * hops + hop]:  # as for most of a graph's many relations
                for parts in (found, dst[number], edge_ids[number]):
                    parts.append(no_ids)
                continue
            owners, rows = (rows // spans[t], (rows % spans[t]).to(no_ids.dtype)) if is_disjoint else (None, rows)
            picks = _pick(graph, number, rows, rule, hop, subgraph, owners)
            places = expand_rows(picks.offsets.to(no_ids.dtype), len(picks.cols))
            if owners is not None:
                check_ranges([("an edge", picks.cols, graph.num_nodes[source])])  # or it would be another owner's
            found.append(picks.cols if owners is None else owners.index_select(0, places) * spans[source] + picks.cols)
            dst[number].append(places + expanded[t])
            edge_ids[number].append(picks.edge_ids)
        for parts, ids in zip(src, _number(nodes, limits, graph.src_type, found), strict=True):
            parts.append(ids.to(no_ids.dtype))
        expanded = counts[-1]
        counts.append([len(ids) for ids in nodes])

    by_owner = [(keys // span).to(no_ids.dtype) for keys, span in zip(nodes, spans, strict=True) if is_disjoint]
    nodes = [(keys % span).to(no_ids.dtype) if is_disjoint else keys for keys, span in zip(nodes, spans, strict=True)]
    sizes = [*itertools.chain(*counts), *[len(ids) for parts in dst for ids in parts[1:]]]
    src_ids, dst_ids, edges = (list(map(torch.cat, arrays)) for arrays in (src, dst, edge_ids))
    return Subgraph(nodes, by_owner, src_ids, dst_ids, edges, torch.tensor(sizes, device="cpu"))
