"""Declares the patches of PyTorch Geometric. Importing this does it, once PyG has been imported."""

from dgl_hip_ops import patching
from dgl_hip_ops.replay.install import add_library

add_library("dgl_hip_ops.pyg.capture")
patching.load("dgl_hip_ops.pyg.patches")
