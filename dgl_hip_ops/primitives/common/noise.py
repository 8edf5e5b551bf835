"""LABOR's random numbers: shared_noise.cuh in torch."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.keys import derive_key
from dgl_hip_ops.primitives.common.random import derive, unit


class Noise(NamedTuple):
    """A random number for each node. They move smoothly from one seed's to the other's as `blend` goes from 0 to 1."""

    first_seed: int
    last_seed: int
    blend: float

    def fields(self) -> dict[str, float]:
        """The fields of the kernels' Noise struct."""
        angle = math.pi / 2 * self.blend
        keys = {"first_key": derive_key(self.first_seed, 0), "last_key": derive_key(self.last_seed, 0)}
        return {**keys, "first_share": math.cos(angle), "last_share": math.sin(angle)}

    def of(self, nodes: Tensor) -> Tensor:
        """The numbers of (n,) nodes, as doubles in [0, 1)."""
        first_key, last_key, first_share, last_share = self.fields().values()
        first = unit(derive(int(first_key), nodes.long()))
        if first_key == last_key:
            return first
        last, normal = unit(derive(int(last_key), nodes.long())), torch.special.ndtri
        blended: Tensor = torch.special.ndtr(first_share * normal(first) + last_share * normal(last))
        return blended
