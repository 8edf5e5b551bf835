"""Tells PyG which of the stand-ins to use. It was imported without them, or before them.

A flag is turned on only where PyG would otherwise raise, so a program that runs without extensions runs as it did.
"""

import importlib

from dgl_hip_ops import extension_finder
from dgl_hip_ops.patching import FAST_PATH, MISSING, edits, sets

_FLAGS = {
    "typing": ("WITH_PYG_LIB", "WITH_EDGE_TIME_NEIGHBOR_SAMPLE", "WITH_WEIGHTED_NEIGHBOR_SAMPLE"),
    "testing.decorators": ("WITH_PYG_LIB",),
}

if extension_finder.stands_in("pyg_lib"):
    importlib.import_module("pyg_lib")  # which fills torch.ops.pyg
    for _module, _flags in _FLAGS.items():
        for _flag in _flags:
            sets(MISSING, f"torch_geometric.{_module}:{_flag}", True, "Is on, since the stand-in has what it promises.")
    edits(
        FAST_PATH,
        "torch_geometric.nn.to_hetero_module:ToHeteroLinear.dict_forward",
        "Multiplies each type's rows where they lie, as without pyg-lib. With it, PyG joins and splits them.",
        {"not torch_geometric.typing.WITH_PYG_LIB": "self.hetero_module.bias is not None"},
    )
