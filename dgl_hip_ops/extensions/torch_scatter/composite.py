"""Statistics of the values that share an index, each made of several reductions."""

import math

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.extensions.torch_scatter.scatter import add_up, average, count_up
from dgl_hip_ops.extensions.torch_scatter.utils import broadcast, checked_size, resized, widened


def _below_peaks(src: Tensor, index: Tensor, dim: int, size: int) -> tuple[Tensor, Tensor]:
    """The values less their group's peak, and the peaks. Those have no gradient, since they cancel."""
    if not src.is_floating_point():
        raise InputError("src must hold floating-point numbers")
    values = widened(src)
    peaks = values.new_zeros(resized(src, dim, size))
    peaks.scatter_reduce_(dim, index, values.detach(), "amax", include_self=False).nan_to_num_(0.0, 0.0, 0.0)
    return values - peaks.gather(dim, index), peaks


def scatter_softmax(src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None) -> Tensor:
    """The softmax within each group."""
    size, index = checked_size(src, index, dim, None, dim_size), broadcast(index.long(), src, dim)
    weights = _below_peaks(src, index, dim, size)[0].exp()
    return (weights / add_up(weights, index, dim, None, size).gather(dim, index)).to(src.dtype)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of the softmax within each group."""
    size, index = checked_size(src, index, dim, None, dim_size), broadcast(index.long(), src, dim)
    scores = _below_peaks(src, index, dim, size)[0]
    return (scores - (add_up(scores.exp(), index, dim, None, size) + eps).log().gather(dim, index)).to(src.dtype)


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
    scores, peaks = _below_peaks(src, index, dim, size)
    sums = add_up(scores.exp(), index, dim, None, size)
    logarithms = (sums + eps).log() + peaks
    if out is None:
        return logarithms.masked_fill(sums == 0, 0).to(src.dtype)
    return out.copy_(torch.logaddexp(logarithms.masked_fill(sums == 0, -math.inf), out.clone()))


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Each group's standard deviation. As in torch_scatter, the squares add up in `out`, and 1e-6 joins the count."""
    size, values = checked_size(src, index, dim, out, dim_size), widened(src) / 1
    deviations = values - average(values, index, dim, None, size, "floor").gather(
        dim, broadcast(index.long(), src, dim)
    )
    squares = add_up(deviations.square(), index, dim, None, size)
    counts = (count_up(src, index, dim, size) - int(unbiased)).clamp(min=1).to(squares.dtype) + 1e-6
    result = ((squares if out is None else out.add_(squares)) / counts).sqrt()
    return result.to(src.dtype) if src.is_floating_point() else result
