"""Stands in for pyg_lib.sampler."""

from collections.abc import Callable
from typing import Any

from dgl_hip_ops.extensions.pyg_lib.graphs import random_walk
from dgl_hip_ops.extensions.pyg_lib.left_out import missing_from
from dgl_hip_ops.extensions.pyg_lib.neighbor_sampling import hetero_neighbor_sample, hetero_operator, neighbor_sample

__all__ = ["hetero_neighbor_sample", "neighbor_sample", "random_walk"]

# What PyG calls as torch.ops.pyg.NAME. These are plain functions, since no compiler reaches a sampler.
OPERATORS: dict[str, Callable[..., Any]] = {
    "neighbor_sample": neighbor_sample,
    "hetero_neighbor_sample": hetero_operator,
}
__getattr__ = missing_from("pyg_lib.sampler")
