"""A greedy matching of nodes with their neighbours, for coarsening a graph."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.examples import EDGES, features, skewed_csr
from dgl_hip_ops.primitives.common.keys import derive_key
from dgl_hip_ops.primitives.common.launching import C_TYPES, ceil_log2
from dgl_hip_ops.primitives.common.library import register
from dgl_hip_ops.primitives.common.random import derive
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.coo_to_csr import expand_rows

_SIGN = -(2**63)  # flipping it orders int64 as the kernel orders u64


def _is_largest(values: Tensor, groups: Tensor, count: int) -> Tensor:
    return values == values.new_zeros(count).scatter_reduce_(0, groups, values, "amax", include_self=False)[groups]


def _reference(csr: Csr, weights: Tensor | None, key: int) -> Tensor:
    count, src, dst = len(csr.indptr) - 1, expand_rows(csr.indptr, csr.nnz).long(), csr.indices.long()
    labels, entries = csr.indptr.new_full((count,), -1), torch.arange(csr.nnz, device=src.device)
    by_entry = torch.zeros_like(src) if weights is None else weights if csr.edge_ids is None else weights[csr.edge_ids]
    ties, entries = derive(derive_key(key, 0), entries) ^ _SIGN, entries[(src != dst) & (by_entry >= 0)]
    number = 0
    while len(entries := entries[(labels[src[entries]] < 0) & (labels[dst[entries]] < 0)]):
        chosen, number = entries[_is_largest(by_entry[entries], src[entries], count)], number + 1
        chosen = chosen[_is_largest(ties[chosen], src[chosen], count)]
        ends = torch.stack([src[chosen], dst[chosen]])
        priorities = derive(derive_key(key, number), ends[0]) ^ _SIGN
        matched = ends[:, _is_largest(priorities.repeat(2), ends.flatten(), count).view(2, -1).all(0)]
        labels[matched] = matched.amin(0).to(labels.dtype)
    return labels


def _launch(csr: Csr, weights: Tensor | None, key: int) -> Tensor:
    driver, count = runtime.driver(csr.indptr.device), csr.indptr.shape[0] - 1
    program, rounds = driver.program("neighbor_matching", index_t=C_TYPES[csr.indptr.dtype]), itertools.count(1)
    filling = max(csr.nnz // 4, driver.properties.resident_threads) // max(count, 1)  # the rows, or else the device
    lanes = min(1 << ceil_log2(filling), driver.properties.wave)
    labels, choices = csr.indptr.new_full((count,), -1), csr.indptr.new_empty(count)
    claims = csr.indptr.new_zeros((2, count), dtype=torch.int64).unbind()
    while True:
        has_proposals = csr.indptr.new_zeros(1)
        for left, number in zip(reversed(range(driver.tuning.matching_rounds_a_wait)), rounds, strict=False):
            args = program.RoundArgs(
                indptr=csr.indptr,
                indices=csr.indices,
                edge_ids=csr.edge_ids,
                weights=weights,
                num_nodes=count,
                lanes=lanes,
                tie_key=derive_key(key, 0),
                round_key=derive_key(key, number),
                labels=labels,
                choices=choices,
                claims=claims[number % 2],
                next_claims=claims[1 - number % 2],
                has_proposals=None if left else has_proposals,
            )
            program.launch("propose", program.blocks_for(count * lanes), args)
            program.launch("accept_proposals", program.blocks_for(count), args)
        if not has_proposals.item():
            return labels


def _examples() -> Iterator[tuple[Any, ...]]:
    yield skewed_csr(), features(EDGES, dtype=torch.float64), 7


@register(fake=lambda csr, *_: csr.indptr.new_empty(csr.indptr.shape[0] - 1), examples=_examples, replayable=False)
def neighbor_matching(csr: Csr, weights: Tensor | None, key: int, /) -> Tensor:
    """Pairs the nodes of a square matrix. Gives (rows,): the lower id of each node's pair, or its own if it is alone.

    In each pair, one node took its heaviest free neighbour. `weights` is (nnz,) in float64, by edge id. Loops, and
    edges whose weight is negative or NaN, are left out. No other edge joins two nodes that have no partner.
    """
    labels = backend(csr.indptr.device, _launch, _reference)(csr, weights, key)
    return labels.where(labels >= 0, torch.arange(labels.shape[0], dtype=labels.dtype, device=labels.device))
