"""The only importer of PyTorch Geometric: its patches, and a loader that samples on the GPU. It does not need DGL."""

import torch_geometric  # noqa: F401 (first, since importing it installs the modules of this package)

from dgl_hip_ops.pyg.neighbor_loader import NeighborLoader

__all__ = ["NeighborLoader"]
