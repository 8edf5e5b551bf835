"""Samples hop by hop, by sample_rows and relabel, as the kernel would. It waits in each, and names a bad value."""

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.checks import as_fanout
from dgl_hip_ops.primitives.common.keys import derive_key
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.coo_to_csr import expand_rows
from dgl_hip_ops.primitives.pick import Picks, without_edges
from dgl_hip_ops.primitives.relabel import number_ids
from dgl_hip_ops.primitives.sample_hops.arguments import HopRule, Relations, Sample
from dgl_hip_ops.primitives.sample_weighted import sample


def _pick(graph: Relations, relation: int, rows: Tensor, rule: HopRule, hop: int) -> Picks:
    indices, hops = graph.indices[relation], len(rule.fanouts) // len(graph.indptr)
    csc = Csr(graph.indptr[relation], indices, graph.edge_ids[relation], len(indices))
    fanout = as_fanout("fanout", rule.fanouts[relation * hops + hop], rule.replace, len(rows))
    key = derive_key(derive_key(rule.seed, rule.first_call + hop), relation)
    picks = sample(csc, rows, rule.weights[relation], fanout, rule.replace, key, "nodes")
    return without_edges(picks, rule.excluded[relation])


def sample_hops(graph: Relations, seeds: list[Tensor | None], rule: HopRule) -> Sample:
    """Samples one hop after another. The package's `sample_hops` describes the arguments."""
    hops, no_ids = len(rule.fanouts) // len(graph.indptr), graph.indptr[0].new_empty(0)
    nodes = [no_ids if ids is None else ids for ids in seeds]
    counts, expanded = [[len(ids) for ids in nodes]], [0] * len(nodes)
    rows, cols, edge_ids = ([no_ids] * len(rule.fanouts) for _ in range(3))
    earlier: list[Tensor] = []
    for hop in range(hops):
        if not rule.expand_once:
            earlier[:0] = nodes if hop else map(Tensor.clone, nodes)
        found = [_pick(graph, number, nodes[t][expanded[t] :], rule, hop) for number, t in enumerate(graph.dst_type)]
        for node_type, limit in enumerate(graph.num_nodes):
            relations = [number for number, source in enumerate(graph.src_type) if source == node_type]
            parts = [found[number].cols for number in relations]
            nodes[node_type], local, _ = number_ids(nodes[node_type], torch.cat([no_ids, *parts]), limit, "nodes")
            for number, ids in zip(relations, local.split_with_sizes([len(part) for part in parts]), strict=True):
                cols[number * hops + hop] = ids
        for number, picks in enumerate(found):
            by_row = picks.offsets.to(no_ids.dtype)
            if rule.expand_once:
                by_row = expand_rows(by_row, len(picks.cols)) + expanded[graph.dst_type[number]]
            rows[number * hops + hop], edge_ids[number * hops + hop] = by_row, picks.edge_ids
        expanded = counts[-1] if rule.expand_once else expanded
        counts.append([len(ids) for ids in nodes])
    return Sample(nodes, torch.tensor(counts, device="cpu"), rows, cols, edge_ids, earlier)
