"""Supplies dgl.utils.Filter on a GPU. It excludes edges from a sample, and is just the tensor of their ids."""

import torch
from torch import Tensor

from dgl_hip_ops.plugin.bridge.router import handles


@handles("DGLFilterCreateFromSet")
def make_filter(ids: Tensor) -> Tensor:
    """Makes a filter, which is just the tensor of its ids."""
    return ids


def _filter(invert: bool, ids: Tensor, test: Tensor) -> Tensor:
    return torch.isin(test, ids, invert=invert).nonzero().flatten().to(test.dtype)


@handles("DGLFilterFindIncludedIndices")
def included(ids: Tensor, test: Tensor) -> Tensor:
    """Finds the positions of the ids that a filter holds."""
    return _filter(False, ids, test)


@handles("DGLFilterFindExcludedIndices")
def excluded(ids: Tensor, test: Tensor) -> Tensor:
    """Finds the positions of the ids that a filter lacks."""
    return _filter(True, ids, test)
