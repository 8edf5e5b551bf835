"""The softmax over the values that share an index."""

from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.extensions.torch_scatter.scatter import add_up
from dgl_hip_ops.extensions.torch_scatter.utils import broadcast, checked_size, resized, widened


def below_peaks(src: Tensor, index: Tensor, dim: int, size: int) -> tuple[Tensor, Tensor]:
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
    weights = below_peaks(src, index, dim, size)[0].exp()
    return (weights / add_up(weights, index, dim, None, size).gather(dim, index)).to(src.dtype)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of the softmax within each group."""
    size, index = checked_size(src, index, dim, None, dim_size), broadcast(index.long(), src, dim)
    scores = below_peaks(src, index, dim, size)[0]
    return (scores - (add_up(scores.exp(), index, dim, None, size) + eps).log().gather(dim, index)).to(src.dtype)
