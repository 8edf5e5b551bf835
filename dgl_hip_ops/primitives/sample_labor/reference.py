"""LABOR in torch."""

import torch
from torch import Tensor

from dgl_hip_ops.errors import BadValuesError
from dgl_hip_ops.primitives.common.checks import are_weights
from dgl_hip_ops.primitives.common.noise import Noise
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.sample_labor.definitions import LaborPicks, run_rounds
from dgl_hip_ops.primitives.sample_rows import whole_rows

_LEAST_PRIORITY = 1e-30  # as in the kernel


class _Neighborhoods:
    """Every edge of the seeds, each with a priority, and a scale for each seed."""

    def __init__(self, degrees: Tensor, cols: Tensor, weights: Tensor, fanout: int) -> None:
        self.degrees, self.cols, self.weights, self.fanout = degrees.double(), cols, weights, fanout
        self.seed_of = torch.repeat_interleave(degrees, output_size=len(cols))
        self.priorities, self.scales = weights, fanout / self.by_seed(weights)
        self._fit_scales()

    def by_seed(self, values: Tensor, reducer: str = "sum") -> Tensor:
        return torch.zeros_like(self.degrees).scatter_reduce_(0, self.seed_of, values, reducer)

    def asked(self) -> Tensor:
        return (self.scales[self.seed_of] * self.priorities).where(self.weights > 0, 0)

    def _fit_scales(self) -> None:
        squares, is_live = self.weights.square(), self.weights > 0
        target = self.by_seed(self.weights).square() * (1 / self.fanout - 1 / self.degrees) + self.by_seed(squares)
        keeps_all = self.scales.maximum(self.by_seed((1 / self.priorities).where(is_live, 0), "amax"))
        self.scales = torch.zeros_like(target)
        while True:
            is_certain = self.asked() >= 1
            still_open = self.by_seed((squares / self.priorities).where(is_live & ~is_certain, 0))
            following = still_open / (target - self.by_seed(squares.where(is_certain, 0)))
            grows = (following > self.scales) & (self.degrees > self.fanout)
            if not bool(grows.any()):
                break
            self.scales = following.where(grows, self.scales)
        self.scales = self.scales.where(self.degrees > self.fanout, keeps_all)

    def one_round(self) -> Tensor:
        nodes, node_of = self.cols.unique(return_inverse=True)
        asked = self.asked().float().clamp(min=_LEAST_PRIORITY)
        by_node = asked.new_zeros(len(nodes)).scatter_reduce_(0, node_of, asked, "amax")
        self.priorities = by_node[node_of].double()
        self._fit_scales()
        return by_node


def sample_labor(
    csr: Csr, rows: Tensor, weights: Tensor | None, num_cols: int, fanout: int, rounds: int, noise: Noise
) -> LaborPicks:
    """Samples by LABOR in torch. The package's `sample_labor` describes the arguments."""
    every = whole_rows(csr, rows, "nodes")
    found = torch.ones_like(every.cols, dtype=torch.float64) if weights is None else weights[every.edge_ids].double()
    if not are_weights(found).all():
        raise BadValuesError
    near = _Neighborhoods(every.offsets.diff(), every.cols, found, fanout)
    run_rounds(rounds, near.one_round)
    chances = near.asked().clamp(max=1)
    is_kept = noise.of(every.cols) < chances
    raw = (found / chances).where(is_kept, 0)
    importances = raw * (near.by_seed(is_kept.double()) / near.by_seed(raw))[near.seed_of]
    at = is_kept.nonzero().flatten()
    importances = importances[at if rounds or weights is not None else at[:0]]
    return LaborPicks(near.seed_of[at].to(rows.dtype), every.cols[at], every.edge_ids[at], importances)
