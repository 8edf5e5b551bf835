"""Declares the patches of PyTorch Geometric. Importing this does it, once PyG has been imported."""

from dgl_hip_ops import patching

patching.load("dgl_hip_ops.pyg.patches")
