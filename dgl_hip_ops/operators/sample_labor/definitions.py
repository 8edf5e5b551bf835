"""What LABOR's launcher and reference share."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.operators.common.keys import derive_key
from dgl_hip_ops.operators.common.random import derive, unit

_MAX_ROUNDS = 200
_LEAST_GAIN = 1e-4


class Noise(NamedTuple):
    """A random number for each node. They move smoothly from one seed's to the other's as `blend` goes from 0 to 1."""

    first_seed: int
    last_seed: int
    blend: float

    def keys(self) -> tuple[int, int]:
        """For `derive`."""
        return derive_key(self.first_seed, 0), derive_key(self.last_seed, 0)

    def shares(self) -> tuple[float, float]:
        """The factors of the two seeds' normal variates."""
        return math.cos(math.pi / 2 * self.blend), math.sin(math.pi / 2 * self.blend)

    def of(self, nodes: Tensor) -> Tensor:
        """Doubles in [0, 1) for (n,) nodes."""
        draws = [unit(derive(key, nodes.long())) for key in dict.fromkeys(self.keys())]
        if len(draws) == 1:
            return draws[0]
        first, last = (share * torch.special.ndtri(draw) for share, draw in zip(self.shares(), draws, strict=True))
        blended: Tensor = torch.special.ndtr(first + last)
        return blended


class LaborPicks(NamedTuple):
    positions: Tensor  # of each pick's row among the seeds, ascending
    cols: Tensor
    edge_ids: Tensor
    importances: Tensor  # in float64, with a mean of 1 for each seed; empty without weights and rounds


def run_rounds(rounds: int, one_round: Callable[[], Tensor]) -> None:
    """Importance sampling. `one_round` returns the nodes' priorities; it stops when they keep no fewer nodes."""
    expected = math.inf
    for left in reversed(range(_MAX_ROUNDS if rounds < 0 else min(rounds, _MAX_ROUNDS))):
        priorities = one_round()
        if not left:
            return
        previous, expected = expected, float(priorities.clamp(max=1).sum(dtype=torch.float64))
        if not expected < previous * (1 - _LEAST_GAIN):
            return
