"""Several hops of neighbour sampling over every relation, fused so that the host waits once."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.backend import has_kernels
from dgl_hip_ops.primitives.common.examples import EDGES, NODES, skewed_csr, skewed_ids
from dgl_hip_ops.primitives.common.library import register, unknown_size
from dgl_hip_ops.primitives.sample_hops import launch, reference
from dgl_hip_ops.primitives.sample_hops.arguments import HopRule, Relations, Sample, Subgraph, SubgraphRule


def _fake_arrays(graph: Relations, *counts: int) -> list[list[Tensor]]:
    return [[graph.indptr[0].new_empty(unknown_size()) for _ in range(count)] for count in counts]


def _fake(graph: Relations, seeds: list[Tensor | None], rule: HopRule) -> Sample:
    jobs = len(rule.fanouts)
    counts = torch.empty((jobs // len(graph.indptr) + 1, len(seeds)), dtype=torch.int64, device="cpu")
    nodes, *others = _fake_arrays(graph, len(seeds), jobs, jobs, jobs, (len(counts) - 1) * len(seeds))
    return Sample(nodes, counts, *others)


def _examples() -> Iterator[tuple[Any, ...]]:
    csc, seeds = skewed_csr(), skewed_ids(100)
    graph = Relations([csc.indptr], [csc.indices], [csc.edge_ids], [EDGES], [EDGES], [0], [0], [NODES])
    yield graph, [seeds], HopRule([6, 4], False, [None], [seeds], 7, 0)
    yield graph, [seeds], HopRule([6, 4], False, [torch.randint(3, (EDGES,)).float()], [None], 7, 0)
    types = (torch.arange(EDGES) // (EDGES // 2 + 1)).byte()
    shared = Relations(
        [csc.indptr] * 2, [csc.indices.int()] * 2, [None] * 2, [EDGES] * 2, [EDGES] * 2, [0, 0], [0, 0], [NODES], types
    )
    yield shared, [seeds], HopRule([6, 4, 2, 3], False, [None] * 2, [None] * 2, 7, 0)


@register(fake=_fake, examples=_examples, replayable=False)
def sample_hops(graph: Relations, seeds: list[Tensor | None], rule: HopRule, /) -> Sample:
    """Samples in-edges from (n,) seeds of each type. Each copy of a seed gets its own sample.

    The picks are those of sample_rows and sample_weighted, and the numbering is that of relabel.
    """
    fused = launch.sample_hops(graph, seeds, rule) if rule.fanouts and has_kernels(graph.indptr[0].device) else None
    return fused or reference.sample_hops(graph, seeds, rule)


def _fake_subgraph(graph: Relations, seeds: list[Tensor | None], rule: HopRule, subgraph: SubgraphRule) -> Subgraph:
    jobs, relations = len(rule.fanouts), len(graph.indptr)
    nodes, owners, src, dst, edge_ids = _fake_arrays(graph, len(seeds), len(subgraph.first_owners), *[relations] * 3)
    counts = torch.empty((jobs // relations + 1) * len(seeds) + jobs, dtype=torch.int64, device="cpu")
    return Subgraph(nodes, owners, src, dst, edge_ids, counts)


def _subgraph_examples() -> Iterator[tuple[Any, ...]]:
    uniform, weighted, _ = _examples()
    yield *weighted, SubgraphRule([], None, [None], False, False)
    yield *uniform, SubgraphRule([0], skewed_ids(100), [torch.arange(EDGES) // 20], False, False)


@register(fake=_fake_subgraph, examples=_subgraph_examples, replayable=False)
def sample_subgraph(graph: Relations, seeds: list[Tensor | None], rule: HopRule, subgraph: SubgraphRule, /) -> Subgraph:
    """Samples as `sample_hops` does, but a hop starts only from the nodes that the last one found.

    In a disjoint sample no two seeds share a node. An entry with a time must then be no later than its seed.
    """
    is_fused = rule.fanouts and has_kernels(graph.indptr[0].device)
    fused = launch.sample_subgraph(graph, seeds, rule, subgraph) if is_fused else None
    return fused or reference.sample_subgraph(graph, seeds, rule, subgraph)
