"""Rewrites torch functions that would count the spare rows, wait or upload, with others that do not.

Each takes the padding, the function and its arguments. It returns None where the function itself will do.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.fusion.deferred import real
from dgl_hip_ops.primitives.batch_norm import masked_batch_norm
from dgl_hip_ops.primitives.common.precision import root, wide_dtype
from dgl_hip_ops.primitives.coo_to_csr import expand_rows
from dgl_hip_ops.primitives.segment_reduce import known_totals, segment_offsets
from dgl_hip_ops.replay.arithmetic import with_real_size
from dgl_hip_ops.replay.axes import is_prefix, length_of
from dgl_hip_ops.replay.padding import Padding
from dgl_hip_ops.replay.rules.graphs import batch_sizes
from dgl_hip_ops.replay.sizes import size
from dgl_hip_ops.torch_compat import tree_leaves

REWRITES: dict[str, Callable[..., Any]] = {}


def _rewrites(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        REWRITES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def _padded_dims(padding: Padding, x: Tensor, dim: Any) -> list[int]:
    """The dimensions that a reduction's argument names, if one of them is padded."""
    dims = range(x.ndim) if dim in (None, (), []) else dim if isinstance(dim, Sequence) else [dim]
    return list(dims) if x.ndim and any([x.shape[at] in padding.axes for at in dims]) else []


def _count(padding: Padding, x: Tensor, dims: list[int]) -> str:
    return " * ".join([length_of(padding.axis(x.shape[dim])) for dim in dims])


def _divided(padding: Padding, total: Tensor, expression: str) -> Tensor:
    return with_real_size(padding, torch.div, (total, size(expression, padding)))


@_rewrites("mean")
def _mean(padding: Padding, _: Any, input: Tensor, dim: Any = None, keepdim: bool = False, **rest: Any) -> Any:
    dims, dtype = _padded_dims(padding, input, rest.pop("axis", dim)), rest.pop("dtype", None) or input.dtype
    keepdim = rest.pop("keepdims", keepdim)
    if not dims or rest or not dtype.is_floating_point:
        return None
    total = input.sum(dims, keepdim, dtype=torch.promote_types(dtype, torch.float32))
    return _divided(padding, total, _count(padding, input, dims)).to(dtype)


@_rewrites("var std var_mean std_mean")
def _spread(
    padding: Padding,
    func: Any,
    input: Tensor,
    dim: Any = None,
    unbiased: Any = None,
    keepdim: bool = False,
    **rest: Any,
) -> Any:
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (rest.pop("axis", dim), unbiased)
    correction = rest.pop("correction", unbiased)
    if not (dims := _padded_dims(padding, input, dim)) or rest or not input.is_floating_point():
        return None
    values = input.to(wide_dtype(input))
    mean = _mean(padding, func, values, dims, True)
    samples = f"max({_count(padding, input, dims)} - {1 if correction is None else correction + 0}, 0)"
    result = _divided(padding, (values - mean).square().sum(dims, keepdim), samples)
    if func.__name__.startswith("std"):
        result = root(result)
    result = result.to(input.dtype)
    return (result, mean.view(result.shape).to(input.dtype)) if func.__name__.endswith("mean") else result


@_rewrites(
    "mse_loss l1_loss smooth_l1_loss huber_loss soft_margin_loss binary_cross_entropy binary_cross_entropy_with_logits "
    "kl_div cosine_embedding_loss margin_ranking_loss hinge_embedding_loss triplet_margin_loss poisson_nll_loss "
    "cross_entropy"
)
def _loss(padding: Padding, func: Any, input: Tensor, target: Tensor, *args: Any, **options: Any) -> Any:
    """Reduces the losses of the real rows. Classes that are given by number have a rule instead."""
    reduction, name = options.get("reduction", "none"), func.__name__
    is_legacy = (options.get("size_average"), options.get("reduce")) != (None, None)
    is_weighted = options.get("weight") is not None and "cross_entropy" not in name
    has_classes = name == "cross_entropy" and not target.is_floating_point()
    if reduction == "none" or is_legacy or is_weighted or has_classes or not padding.dims(input):
        return None
    losses = func(input, target, *args, **options | {"reduction": "none"})
    if reduction == "batchmean":
        return _divided(padding, losses.sum(), _count(padding, input, [0]))
    return losses.sum() if reduction == "sum" else _mean(padding, func, losses)


@_rewrites("batch_norm")
def _batch_norm(padding: Padding, func: Any, x: Tensor, *statistics: Any, **options: Any) -> Any:
    if not (dims := padding.dims(x)) or "training" not in options:
        return None
    if not options["training"] or 1 in dims:
        return _without_vendor_library(padding, func, x, *statistics, **options)
    others = [0, *range(2, x.ndim)]
    padding.require(f"{_count(padding, x, others)} > 1", "normalises a batch of one row")
    x, (weight, bias, momentum, eps) = real(x, func), map(options.__getitem__, ("weight", "bias", "momentum", "eps"))
    padding.take_up([x])
    if len(dims) > 1 or not is_prefix(axis := padding.axes[x.shape[dims[0]]]):
        return _without_vendor_library(padding, func, x, *statistics, **options)  # for which there is no rule
    count, rows_first = padding.number(length_of(axis)), x.transpose(0, dims[0]) if dims[0] else x
    result = masked_batch_norm(rows_first, count, statistics[0], statistics[1], weight, bias, momentum, eps)
    return result.transpose(0, dims[0]).contiguous() if dims[0] else result


@_rewrites("lstm gru rnn_tanh rnn_relu")
def _without_vendor_library(padding: Padding, func: Any, x: Tensor, *args: Any, **options: Any) -> Any:
    """Calls the function without cuDNN and MIOpen, which keep state that no rule can see."""
    if not padding.dims(x):
        return None
    was_enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        return func(x, *args, **options)
    finally:
        torch.backends.cudnn.enabled = was_enabled


@_rewrites("det linalg_det")
def _volume(padding: Padding, _: Any, x: Tensor | None = None, **rest: Any) -> Any:
    """Gives the determinants of 3 x 3 matrices by a triple product. torch's gradient may wait for the GPU."""
    if x is None or rest or x.shape[-2:] != (3, 3) or x.dtype not in (torch.float32, torch.float64):
        return None
    first, second, third = x.unbind(-2)
    return (first * torch.linalg.cross(second, third)).sum(-1)


@_rewrites("repeat_interleave")
def _repeat_for_each_graph(
    padding: Padding, _: Any, input: Tensor, repeats: Any = None, dim: Any = None, **rest: Any
) -> Any:
    """Repeats rows by lengths whose sum is known, such as a batch's sizes, without a wait."""
    lengths = input if repeats is None else repeats
    if not isinstance(lengths, Tensor) or lengths.is_cpu or lengths.ndim != 1:
        return None
    lengths, total = batch_sizes(padding, lengths) or (
        lengths,
        None if padding.dims(lengths) else known_totals.get(lengths),
    )
    values = input.flatten() if dim is None else input
    if total is None or rest.get("output_size") not in (None, total) or values.shape[dim or 0] != len(lengths):
        return None
    owners = expand_rows(segment_offsets(lengths, total), total)
    padding.noted(owners)["ids"] = owners.shape, len(lengths)
    return owners.to(input.dtype) if repeats is None else values.index_select(dim or 0, owners)


@_rewrites("tensor as_tensor asarray new_tensor")
def _constant(padding: Padding, func: Any, *args: Any, **options: Any) -> Any:
    """Makes the tensor on the host and then moves it, since no mode sees torch's own upload."""
    like = args[0] if func.__name__ == "new_tensor" else None
    device = options.get("device") or (torch.get_default_device() if like is None else like.device)
    if not args or any([isinstance(x, Tensor) for x in tree_leaves(args[like is not None :])]):
        return None
    made = func(*args, **options | {"device": "cpu"})
    return made.detach().to(device).requires_grad_(made.requires_grad)


@_rewrites("__getitem__ __setitem__")
def _index_by_lists(padding: Padding, func: Any, x: Tensor, index: Any, *values: Any) -> Any:
    """Turns each list in an index into a host tensor, since no mode sees torch upload a list."""
    parts = index if type(index) is tuple else (index,)
    is_list = [
        type(part) in (list, range) and len(part) > 0 and all([type(at) is int for at in part]) for part in parts
    ]
    if any(is_list):
        parts = tuple(
            [torch.tensor(part, device="cpu") if flag else part for part, flag in zip(parts, is_list, strict=True)]
        )
        result = func(x, parts, *values)
        return x if values else result
    return None
