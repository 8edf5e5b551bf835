"""Compiles, caches and launches the kernels. The only importer of CuPy, and only on first use."""

from dgl_hip_ops.runtime.interface import Driver, Program, Properties
from dgl_hip_ops.runtime.registry import driver, find_driver, set_driver, tuning_of, why_no_driver
from dgl_hip_ops.runtime.tuning import Tuning

__all__ = [
    "Driver",
    "Program",
    "Properties",
    "Tuning",
    "driver",
    "find_driver",
    "set_driver",
    "tuning_of",
    "why_no_driver",
]
