"""Stands in for pyg_lib.sampler."""

from collections.abc import Callable
from typing import Any

from dgl_hip_ops.extensions.pyg_lib.left_out import left_out, missing_from

# What PyG calls as torch.ops.pyg.NAME. These are plain functions, since no compiler reaches a sampler.
OPERATORS: dict[str, Callable[..., Any]] = {
    "neighbor_sample": left_out("neighbor_sample"),
    "hetero_neighbor_sample": left_out("hetero_neighbor_sample"),
}
__getattr__ = missing_from("pyg_lib.sampler")
