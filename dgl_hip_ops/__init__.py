"""Importing this makes DGL and PyTorch Geometric sample and train on AMD and NVIDIA GPUs.

It imports none of torch, DGL and PyG, and does no GPU work: each library is patched once it has been imported.
"""

import importlib
from typing import Any

from dgl_hip_ops.round_trips import fallbacks
from dgl_hip_ops.switch import disable, enable

__all__ = ["capture", "disable", "enable", "fallbacks", "fuse"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name == "fuse":
        return importlib.import_module(f"{__name__}.fusion.scope").fuse
    if name in ("ops", "pyg"):
        return importlib.import_module(f"{__name__}.{name}")
    if name == "capture":
        return importlib.import_module(f"{__name__}.replay.captured").capture
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


enable()
