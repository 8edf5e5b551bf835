"""Patches torch: the start of a backward pass, the calls of TorchScript and, for `run --capture`, Module.__call__.

The installer of each graph library imports this, so they are declared once.
"""

import importlib

from dgl_hip_ops.errors import is_set
from dgl_hip_ops.patching import FAST_PATH, sets, wraps
from dgl_hip_ops.primitives.common import engine
from dgl_hip_ops.replay.libraries import LIBRARY_MODULES
from dgl_hip_ops.torch_compat import AUTOGRAD_THREAD, ENGINE_ENTRY, has, hide_from_dynamo


def add_library(module: str) -> None:
    """Lets captured models take a library's graphs. The module has its GraphLibrary, and is imported when needed."""
    LIBRARY_MODULES.append(module)


importlib.import_module("dgl_hip_ops.fusion.torchscript")

if has(AUTOGRAD_THREAD):
    sets(FAST_PATH, ENGINE_ENTRY, hide_from_dynamo(engine.run_backward), engine.run_backward.__doc__)

if is_set("DGL_HIP_OPS_CAPTURE"):
    capturing = importlib.import_module(f"{__package__}.capture_all").capturing
    wraps(FAST_PATH, "torch.nn:Module.__call__", capturing, capturing.__doc__)
