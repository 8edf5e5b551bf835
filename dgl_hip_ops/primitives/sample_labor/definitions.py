"""What LABOR's launcher and reference share."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

_MAX_ROUNDS = 200
_LEAST_GAIN = 1e-4


class LaborPicks(NamedTuple):
    positions: Tensor  # of each pick's row among the seeds, ascending
    cols: Tensor
    edge_ids: Tensor
    importances: Tensor  # in float64, with a mean of 1 for each seed; empty without weights and rounds


def run_rounds(rounds: int, one_round: Callable[[], Tensor]) -> None:
    """Runs rounds of importance sampling until they keep no fewer nodes. `one_round` returns the nodes' priorities."""
    expected = math.inf
    for left in reversed(range(_MAX_ROUNDS if rounds < 0 else min(rounds, _MAX_ROUNDS))):
        priorities = one_round()
        if not left:
            return
        previous, expected = expected, float(priorities.clamp(max=1).sum(dtype=torch.float64))
        if not expected < previous * (1 - _LEAST_GAIN):
            return
