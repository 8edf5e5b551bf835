"""Reductions over the ranges between offsets, along their last axis. If `out` is given, it is overwritten.

Offsets need not cover the axis. What lies before the first and after the last makes two spare segments.
"""

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.extensions.checks import check_id_tensor, check_offsets, check_once
from dgl_hip_ops.extensions.torch_scatter.scatter import add_up, average, select
from dgl_hip_ops.extensions.torch_scatter.segment_coo import take
from dgl_hip_ops.extensions.torch_scatter.utils import aligned, delivered, resized, widened
from dgl_hip_ops.primitives.common.backend import has_kernels
from dgl_hip_ops.primitives.common.library import is_plain_eager, is_plain_tensor
from dgl_hip_ops.primitives.segment_reduce import known_totals, segment_reduce


@torch.jit.unused
def _check_indptr(indptr: Tensor, beside: Tensor, length: int) -> None:
    check_id_tensor("indptr", indptr, beside)
    if not 0 < indptr.dim() <= beside.dim():
        raise InputError(f"indptr must have from 1 to the {beside.dim()} axes of src, but has {indptr.dim()}")
    check_once(check_offsets, "indptr", indptr, length)


def _segments(indptr: Tensor, beside: Tensor, length: int) -> Tensor:
    """The segment of each of `length` positions, counting the spare one in front."""
    if not torch.jit.is_scripting():
        _check_indptr(indptr, beside, length)
    positions = torch.arange(length, dtype=indptr.dtype, device=indptr.device).expand(resized(indptr, -1, length))
    return torch.searchsorted(indptr.contiguous(), positions.contiguous(), right=True)


def _without_spares(result: Tensor, indptr: Tensor) -> Tensor:
    return result.narrow(indptr.dim() - 1, 1, max(indptr.size(-1) - 1, 0)).contiguous()


@torch.jit.unused
def _by_kernel(src: Tensor, indptr: Tensor, reduce: str) -> Tensor | None:
    """The sums or means by our kernel, which adds in a fixed order. None unless all floats share one row of offsets."""
    if not (is_plain_eager() and is_plain_tensor(src) and src.is_floating_point() and has_kernels(src.device)):
        return None
    dim = indptr.dim() - 1
    _check_indptr(indptr, src, rows := src.size(min(dim, src.dim() - 1)))
    if indptr.numel() != indptr.size(dim) or not src.numel():
        return None
    offsets = indptr.flatten().long().clamp(0, rows)
    lengths = offsets.diff(prepend=offsets.new_zeros(1), append=offsets.new_full((1,), rows))
    known_totals.put(lengths, rows)
    return segment_reduce(src.movedim(dim, 0), lengths, reduce)[0].movedim(0, dim)


def _total(src: Tensor, indptr: Tensor, out: Tensor | None, reduce: str) -> Tensor:
    result: Tensor | None = None
    if not torch.jit.is_scripting():
        result = _by_kernel(src, indptr, reduce)
    if result is None:
        dim, size = indptr.dim() - 1, indptr.size(-1) + 1
        index = _segments(indptr, src, src.size(dim))
        if reduce == "sum":
            result = add_up(widened(src), index, dim, None, size).to(src.dtype)
        else:
            result = average(src, index, dim, None, size, "trunc")
    return delivered(_without_spares(result, indptr), out)


def _extreme(src: Tensor, indptr: Tensor, out: Tensor | None, reduce: str) -> tuple[Tensor, Tensor]:
    dim = indptr.dim() - 1
    values, positions = select(src, _segments(indptr, src, src.size(dim)), dim, None, indptr.size(dim) + 1, reduce)
    return delivered(_without_spares(values, indptr), out), _without_spares(positions, indptr)


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Each segment's sum."""
    return _total(src, indptr, out, "sum")


segment_add_csr = segment_sum_csr


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Each segment's mean, which is 0 for an empty one. That of integers is rounded towards 0."""
    return _total(src, indptr, out, "mean")


def segment_min_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Each segment's least value and its position, as `scatter_min` gives them."""
    return _extreme(src, indptr, out, "amin")


def segment_max_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Each segment's greatest value and its position, as `scatter_max` gives them."""
    return _extreme(src, indptr, out, "amax")


def segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum") -> Tensor:
    """Each segment's "sum" (or "add"), "mean", "min" or "max"."""
    if reduce in ("sum", "add", "mean"):
        return _total(src, indptr, out, "mean" if reduce == "mean" else "sum")
    if reduce in ("min", "max"):
        return _extreme(src, indptr, out, "a" + reduce)[0]
    raise InputError(f"reduce must be 'sum', 'add', 'mean', 'min' or 'max', but is '{reduce}'")


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Each segment's value, at every position of its range. Other positions are 0, or stay as they are in `out`."""
    dim = indptr.dim() - 1
    if src.size(dim) != max(indptr.size(dim) - 1, 0):
        raise InputError(f"indptr must have one offset more than the {src.size(dim)} segments, not {indptr.size(dim)}")
    length = (int(indptr.max()) if indptr.numel() > 0 else 0) if out is None else out.size(dim)
    index, spare = _segments(indptr, src, length), src.new_zeros(resized(src, dim, 1))
    values = take(torch.cat([spare, src, spare], dim), index)
    if out is None:
        return values
    return out.copy_(torch.where(aligned((index > 0) & (index <= src.size(dim)), out, dim), values, out))
