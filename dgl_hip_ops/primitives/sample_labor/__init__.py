"""Layer-neighbour sampling (LABOR; Balin and Catalyurek, NeurIPS 2023).

All seeds share one random number for each neighbour, so they tend to pick the same ones. A seed keeps an edge with
the chance min(1, scale * priority), where its scale gives the variance of `fanout` uniform picks. The priority starts
as the edge's weight, and each round of importance sampling tunes it to keep fewer nodes.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.examples import EDGES, NODES, skewed_csr
from dgl_hip_ops.primitives.common.library import register, unknown_size
from dgl_hip_ops.primitives.common.noise import Noise
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.sample_labor import launch, reference
from dgl_hip_ops.primitives.sample_labor.definitions import LaborPicks
from dgl_hip_ops.primitives.sample_rows import naming_bad_values


def _fake(
    csr: Csr, rows: Tensor, weights: Tensor | None, num_cols: int, fanout: int, rounds: int, _: Noise
) -> LaborPicks:
    size = unknown_size()
    importances = rows.new_empty(size if rounds or weights is not None else 0, dtype=torch.float64)
    return LaborPicks(rows.new_empty(size), rows.new_empty(size), rows.new_empty(size), importances)


def _examples() -> Iterator[tuple[Any, ...]]:
    yield skewed_csr(), torch.arange(100), None, NODES, 5, 0, Noise(1, 2, 0.3)
    yield skewed_csr(), torch.arange(100), torch.randint(3, (EDGES,)).float(), 1 << 40, 5, 2, Noise(1, 1, 0.0)


@register(fake=_fake, examples=_examples, replayable=False)
def sample_labor(
    csr: Csr, rows: Tensor, weights: Tensor | None, num_cols: int, fanout: int, rounds: int, noise: Noise, /
) -> LaborPicks:
    """Picks about `fanout` (1 or more) entries from each of (n,) rows, by (nnz,) weights, checked as it visits them.

    Negative `rounds` means until the expected number of nodes stops falling. It waits once, and once more for each
    round after the first.
    """
    with naming_bad_values("nodes", csr, rows, weights):
        sample = backend(rows.device, launch.sample_labor, reference.sample_labor)
        return sample(csr, rows, weights, num_cols, fanout, rounds, noise)
