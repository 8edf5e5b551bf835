"""Several hops of neighbour sampling over every relation, fused so that the host waits once."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.backend import has_kernels
from dgl_hip_ops.primitives.common.examples import EDGES, NODES, skewed_csr, skewed_ids
from dgl_hip_ops.primitives.common.library import register, unknown_size
from dgl_hip_ops.primitives.sample_hops import launch, reference
from dgl_hip_ops.primitives.sample_hops.arguments import HopRule, Relations, Sample


def _fake(graph: Relations, seeds: list[Tensor | None], rule: HopRule) -> Sample:
    def arrays(count: int) -> list[Tensor]:
        return [graph.indptr[0].new_empty(unknown_size()) for _ in range(count)]

    jobs = len(rule.fanouts)
    counts = torch.empty((jobs // len(graph.indptr) + 1, len(seeds)), dtype=torch.int64, device="cpu")
    earlier = 0 if rule.expand_once else (len(counts) - 1) * len(seeds)
    return Sample(arrays(len(seeds)), counts, arrays(jobs), arrays(jobs), arrays(jobs), arrays(earlier))


def _examples() -> Iterator[tuple[Any, ...]]:
    csc, seeds = skewed_csr(), skewed_ids(100)
    graph = Relations([csc.indptr], [csc.indices], [csc.edge_ids], [EDGES], [0], [0], [NODES])
    yield graph, [seeds], HopRule([6, 4], False, False, [None], [seeds], 7, 0)
    yield graph, [seeds], HopRule([6, 4], False, True, [torch.randint(3, (EDGES,)).float()], [None], 7, 0)


@register(fake=_fake, examples=_examples, replayable=False)
def sample_hops(graph: Relations, seeds: list[Tensor | None], rule: HopRule, /) -> Sample:
    """Samples in-edges from (n,) seeds of each type. Each copy of a seed gets its own sample.

    The picks are those of sample_rows and sample_weighted, and the numbering is that of relabel.
    """
    fused = launch.sample_hops(graph, seeds, rule) if rule.fanouts and has_kernels(graph.indptr[0].device) else None
    return fused or reference.sample_hops(graph, seeds, rule)
