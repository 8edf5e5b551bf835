"""Stands in for pyg_lib.partition."""

from dgl_hip_ops.extensions.pyg_lib.left_out import missing_from

__getattr__ = missing_from("pyg_lib.partition")
