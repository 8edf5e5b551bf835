"""Random walks along a sequence of relations."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.operators.common.backend import backend
from dgl_hip_ops.operators.common.examples import EDGES, skewed_csr, skewed_ids
from dgl_hip_ops.operators.common.launching import C_TYPES, upload
from dgl_hip_ops.operators.common.library import register
from dgl_hip_ops.operators.common.random import below, derive, unit
from dgl_hip_ops.operators.offsets import running_sum


class Steps(NamedTuple):
    """For each step of a walk: its CSR, its weights, and the chance of stopping before it."""

    indptr: list[Tensor]
    indices: list[Tensor]
    edge_ids: list[Tensor | None]
    cumulative_weights: list[Tensor | None]  # (nnz + 1,) integers; see pickers.cumulative_weights
    stop: list[float]


def _new_walks(steps: Steps, starts: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    walks, length = starts.shape[0], len(steps.stop)
    return starts.new_empty((walks, length + 1)), starts.new_empty((walks, length))


def _reference(steps: Steps, starts: Tensor, key: int) -> tuple[Tensor, Tensor]:
    nodes, edges = (ids.fill_(-1) for ids in _new_walks(steps, starts))
    nodes[:, 0] = at = starts
    walks = torch.arange(len(starts), device=starts.device)
    for number, (indptr, indices, edge_ids, weights, stop) in enumerate(zip(*steps, strict=True)):
        counters = torch.arange(2 * number, 2 * number + 2, device=starts.device)
        pick_bits, stop_bits = derive(derive(key, walks), counters[:, None])
        low, high = indptr[at].long(), indptr[at + 1].long()
        if weights is not None:
            low, high = weights[low], weights[high]
        going = (low < high) & (unit(stop_bits) >= stop)
        walks, entries = walks[going], (low + below(pick_bits, high - low))[going]
        if weights is not None:
            entries = torch.searchsorted(weights, entries, right=True) - 1
        nodes[walks, number + 1] = at = indices[entries]
        edges[walks, number] = entries.to(edges.dtype) if edge_ids is None else edge_ids[entries]
    return nodes, edges


def _launch(steps: Steps, starts: Tensor, key: int) -> tuple[Tensor, Tensor]:
    driver = runtime.driver(starts.device)
    program = driver.program("random_walk", driver.tuning.walk_block, index_t=C_TYPES[starts.dtype])
    packed = [program.Step(**dict(zip(Steps._fields, step, strict=True))) for step in zip(*steps, strict=True)]
    table, (nodes, edges) = upload(packed, starts.device), _new_walks(steps, starts)
    walks, length = edges.shape
    args = program.WalkArgs(steps=table, starts=starts, length=length, walks=walks, key=key, nodes=nodes, edges=edges)
    program.launch("random_walk", program.blocks_for(walks), args)
    return nodes, edges


def _examples() -> Iterator[tuple[Any, ...]]:
    weights = running_sum(torch.randint(3, (EDGES,)))
    indptr, indices, edge_ids, *_ = skewed_csr()
    yield Steps([indptr] * 4, [indices] * 4, [edge_ids] * 4, [weights, None] * 2, [0.1] * 4), skewed_ids(100), 7


@register(fake=_new_walks, examples=_examples, replayable=False)
def random_walk(steps: Steps, starts: Tensor, key: int, /) -> tuple[Tensor, Tensor]:
    """The (n, steps + 1) nodes and (n, steps) edges of walks from (n,) starts, padded with -1."""
    return backend(starts.device, _launch, _reference)(steps, starts, key)
