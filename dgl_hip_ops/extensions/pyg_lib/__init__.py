"""Stands in for pyg-lib."""

from dgl_hip_ops.extensions.pyg_lib import ops, partition, sampler
from dgl_hip_ops.extensions.pyg_lib.left_out import missing_from

__all__ = ["ops", "partition", "sampler"]
__version__ = "0.8.0"  # the release whose interface this follows
__getattr__ = missing_from("pyg_lib")
