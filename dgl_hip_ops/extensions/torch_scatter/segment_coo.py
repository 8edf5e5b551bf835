"""Reductions by a sorted index, along its last axis. If `out` is given, its values take part."""

from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.extensions.torch_scatter.scatter import add_up, average, scatter_max, scatter_min
from dgl_hip_ops.extensions.torch_scatter.utils import aligned, checked_size, delivered, gathered, resized, widened


def segment_sum_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """Each segment's sum."""
    dim = index.dim() - 1
    sums = add_up(widened(src), index, dim, None, checked_size(src, index, dim, out, dim_size))
    return sums.to(src.dtype) if out is None else out.add_(sums)


segment_add_coo = segment_sum_coo


def segment_mean_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """Each segment's mean, which is 0 for an empty one. That of integers is rounded towards 0."""
    dim = index.dim() - 1
    return average(src, index, dim, out, checked_size(src, index, dim, out, dim_size), "trunc")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Each segment's least value and its position, as `scatter_min` gives them."""
    return scatter_min(src, index, index.dim() - 1, out, dim_size)


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Each segment's greatest value and its position, as `scatter_max` gives them."""
    return scatter_max(src, index, index.dim() - 1, out, dim_size)


def segment_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """Each segment's "sum" (or "add"), "mean", "min" or "max"."""
    if reduce in ("sum", "add"):
        return segment_sum_coo(src, index, out, dim_size)
    if reduce == "mean":
        return segment_mean_coo(src, index, out, dim_size)
    if reduce == "min":
        return segment_min_coo(src, index, out, dim_size)[0]
    if reduce == "max":
        return segment_max_coo(src, index, out, dim_size)[0]
    raise InputError(f"reduce must be 'sum', 'add', 'mean', 'min' or 'max', but is '{reduce}'")


def take(src: Tensor, index: Tensor) -> Tensor:
    """The values at a checked index, along its last axis."""
    dim = index.dim() - 1
    if index.numel() == index.size(dim):
        return src.index_select(dim, index.flatten())
    return gathered(src, dim, aligned(index.long(), src, dim).expand(resized(src, dim, index.size(dim))))


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Each segment's value, at every position that the index gives to that segment."""
    checked_size(src, index, index.dim() - 1, src, None)
    return delivered(take(src, index), out)
