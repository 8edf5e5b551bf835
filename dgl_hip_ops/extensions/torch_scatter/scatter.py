"""Reductions of the values that share an index, along one axis. If `out` is given, its values take part."""

import math

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.extensions.torch_scatter.utils import (
    aligned,
    broadcast,
    checked_size,
    delivered,
    gathered,
    resized,
    widened,
)


def add_up(src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int) -> Tensor:
    """The sums of `size` groups, for an index that has been checked."""
    sums = src.new_zeros(resized(src, dim, size)) if out is None else out
    return sums.scatter_add_(dim, broadcast(index.long(), src, dim), src)


def count_up(src: Tensor, index: Tensor, dim: int, size: int) -> Tensor:
    """The int64 sizes of the groups. They broadcast against the sums."""
    index = aligned(index, src, dim)
    index = index.expand(resized(index, dim, src.size(dim)))
    return add_up(torch.ones_like(index, dtype=torch.int64), index, dim, None, size)


def divided(sums: Tensor, counts: Tensor, rounding: str) -> Tensor:
    """The means, or the sums where nothing was counted. Integers are rounded."""
    counts = counts.clamp(min=1)
    return sums / counts if sums.is_floating_point() or sums.is_complex() else sums.div(counts, rounding_mode=rounding)


def average(src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int, rounding: str) -> Tensor:
    """The means of `size` groups, for an index that has been checked."""
    sums = add_up(widened(src), index, dim, None, size)
    means = divided(sums if out is None else sums + out, count_up(src, index, dim, size), rounding)
    return delivered(means.to(src.dtype), out)


def select(src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int, reduce: str) -> tuple[Tensor, Tensor]:
    """Each group's "amax" or "amin" and its first position, which alone takes the gradient. The index is checked.

    As in torch_scatter, NaN and the infinity that loses never win. With no winner, the position is the axis' length.
    """
    shape, length, index = resized(src, dim, size), src.size(dim), broadcast(index.long(), src, dim)
    if length == 0:
        return add_up(src, index, dim, out, size), index.new_zeros(shape)
    keys, loser = src.detach(), -math.inf if reduce == "amax" else math.inf
    if src.is_floating_point():
        keys = keys.nan_to_num(loser, math.inf, -math.inf)
    best = keys.new_zeros(shape) if out is None else out.detach().clone()
    best.scatter_reduce_(dim, index, keys, reduce, include_self=out is not None)
    if src.is_floating_point():
        best.masked_fill_(best == loser, math.nan)  # which equals nothing
    positions = aligned(torch.arange(length, device=src.device), src, dim)
    candidates = torch.where(keys == best.gather(dim, index), positions, length)
    winners = index.new_full(shape, length).scatter_reduce_(dim, index, candidates, "amin")
    values = gathered(src, dim, winners.clamp(max=length - 1))
    return delivered(torch.where(winners < length, values, values.new_zeros(()) if out is None else out), out), winners


def scatter_sum(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Each group's sum."""
    return add_up(src, index, dim, out, checked_size(src, index, dim, out, dim_size))


scatter_add = scatter_sum


def scatter_mul(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Each group's product, which is 1 for an empty one."""
    shape = resized(src, dim, checked_size(src, index, dim, out, dim_size))
    first = src.new_ones(shape) if out is None else out.clone()  # the gradient reads it after `out` has changed
    products = first.scatter_reduce(dim, broadcast(index.long(), src, dim), src, "prod")
    return products.clone() if out is None else out.copy_(products)  # the caller may change it in place


def scatter_mean(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Each group's mean, which is 0 for an empty one. That of integers is rounded down."""
    return average(src, index, dim, out, checked_size(src, index, dim, out, dim_size), "floor")


def scatter_min(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Each group's least value and its position. For an empty one they are 0 and `src.size(dim)`."""
    return select(src, index, dim, out, checked_size(src, index, dim, out, dim_size), "amin")


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Each group's greatest value and its position. For an empty one they are 0 and `src.size(dim)`."""
    return select(src, index, dim, out, checked_size(src, index, dim, out, dim_size), "amax")


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Each group's "sum" (or "add"), "mul", "mean", "min" or "max"."""
    if reduce in ("sum", "add"):
        return scatter_sum(src, index, dim, out, dim_size)
    if reduce == "mul":
        return scatter_mul(src, index, dim, out, dim_size)
    if reduce == "mean":
        return scatter_mean(src, index, dim, out, dim_size)
    if reduce in ("min", "max"):
        return select(src, index, dim, out, checked_size(src, index, dim, out, dim_size), "a" + reduce)[0]
    raise InputError(f"reduce must be 'sum', 'add', 'mul', 'mean', 'min' or 'max', but is '{reduce}'")
