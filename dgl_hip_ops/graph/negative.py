"""Pairs of nodes that are not edges."""

import torch
from torch import Tensor

from dgl_hip_ops.formats.adjacency import Adjacency
from dgl_hip_ops.graph import queries
from dgl_hip_ops.operators.common.keys import derive_key, next_key
from dgl_hip_ops.operators.common.random import below, derive
from dgl_hip_ops.operators.common.sparse import DST, SRC
from dgl_hip_ops.operators.relabel import number_ids


def sample_non_edges(
    relation: Adjacency, count: int, trials: int, exclude_self_loops: bool, replace: bool, redundancy: float
) -> tuple[Tensor, Tensor]:
    """Up to (count,) sources and destinations. Uniform, by rejection, so a nearly complete graph may give fewer."""
    key, num_src, num_dst = next_key(), relation.num_nodes(SRC), relation.num_nodes(DST)
    draws = torch.arange(
        max(int(count * (1 + redundancy)), count) * trials if num_src * num_dst else 0, device=relation.device
    )
    src, dst = (
        below(derive(derive_key(key, side), draws), draws.new_full((), relation.num_nodes(side))) for side in (SRC, DST)
    )
    kept = ~queries.has_edges_between(relation, src, dst)
    if exclude_self_loops:
        kept &= src != dst
    pairs = relation.pair_keys(src, dst)[kept]
    if not replace:
        pairs = number_ids(pairs[:0], pairs, num_src * num_dst, "pairs").nodes
    pairs, width = pairs[:count], max(num_dst, 1)
    return (pairs // width).to(relation.id_dtype), (pairs % width).to(relation.id_dtype)
