"""The log-sum-exp of the values that share an index."""

import math

import torch
from torch import Tensor

from dgl_hip_ops.extensions.torch_scatter.composite.softmax import below_peaks
from dgl_hip_ops.extensions.torch_scatter.scatter import add_up
from dgl_hip_ops.extensions.torch_scatter.utils import broadcast, checked_size


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """The logarithm of each group's sum of exponentials, `out` included. Where that sum is 0 it gives 0, or `out`."""
    size, index = checked_size(src, index, dim, out, dim_size), broadcast(index.long(), src, dim)
    scores, peaks = below_peaks(src, index, dim, size)
    sums = add_up(scores.exp(), index, dim, None, size)
    logarithms = (sums + eps).log() + peaks
    if out is None:
        return logarithms.masked_fill(sums == 0, 0).to(src.dtype)
    return out.copy_(torch.logaddexp(logarithms.masked_fill(sums == 0, -math.inf), out.clone()))
