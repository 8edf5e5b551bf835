"""dgl.utils.Filter, which excludes edges from a sample. A filter is the tensor of its ids."""

import functools

import torch
from torch import Tensor

from dgl_hip_ops.plugin.registry import handles


@handles("DGLFilterCreateFromSet")
def make_filter(ids: Tensor) -> Tensor:
    return ids


def _filter(invert: bool, ids: Tensor, test: Tensor) -> Tensor:
    return torch.isin(test, ids, invert=invert).nonzero().flatten().to(test.dtype)


handles("DGLFilterFindIncludedIndices")(functools.partial(_filter, False))
handles("DGLFilterFindExcludedIndices")(functools.partial(_filter, True))
