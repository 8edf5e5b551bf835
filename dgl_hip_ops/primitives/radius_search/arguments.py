"""What a radius search takes, and the grid that it lays over the points."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.launching import ceil_log2

AXES, FARTHEST = 3, 2.0**40  # as in the kernel


class Clouds(NamedTuple):
    points: Tensor  # (n, D) in float32 or float64, contiguous
    sizes: list[int]


def grid_for(among: Clouds, bound: float) -> tuple[float, int]:
    """The width of a cell, with room for the rounding of distances, and the bits of its key for each axis."""
    width = 1.001 * math.sqrt(max(bound, torch.finfo(among.points.dtype).tiny))
    return width, (63 - ceil_log2(len(among.sizes))) // AXES
