"""A linear map whose result is held in a wider type than the layer's, so that it can still cancel with others."""

import functools
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.batched import taking_batches
from dgl_hip_ops.primitives.common.library import lean_apply
from dgl_hip_ops.primitives.degrees import degrees
from dgl_hip_ops.versions import release

_HAS_OUT_DTYPE = not torch.version.hip or release(torch.__version__) >= (2, 10)


class _WideProduct(torch.autograd.Function):
    """It saves its operands as they are, and widens them again in the backward pass."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, centre: Tensor | None, *offsets: Tensor) -> Tensor:
        ctx.save_for_backward(values, weight, centre, *offsets)
        rows = (values if centre is None else values - centre).flatten(0, -2)
        if rows.itemsize == 2 and rows.is_cuda and _HAS_OUT_DTYPE:
            return torch.mm(rows, weight.T, out_dtype=torch.float32)
        return torch.mm(rows.float(), weight.T.float()) if rows.itemsize == 2 else torch.mm(rows, weight.T)

    @staticmethod
    @taking_batches
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (values, weight, centre, *offsets), of_values, of_weight, is_read = ctx.saved_tensors, None, None, None
        if offsets:
            is_read = functools.reduce(torch.maximum, map(degrees, offsets)).bool().view(-1, *[1] * (values.dim() - 1))
        else:  # On the edges it is narrow, as the whole layer's is. On the nodes it is a sum, which might overflow.
            gradient = gradient.to(weight.dtype)
        if ctx.needs_input_grad[1]:
            rows = values if is_read is None else values.where(is_read, 0)
            rows = rows.to(gradient.dtype) if centre is None else rows - centre
            of_weight = gradient.T @ rows.flatten(0, -2)
            del rows
        if ctx.needs_input_grad[0]:
            of_values = (gradient @ weight.to(gradient.dtype)).to(values.dtype).view(values.shape)
            of_values = of_values if is_read is None else of_values.where(is_read, 0)
        return of_values, of_weight, None, *[None] * len(offsets)


_wide_product = lean_apply(_WideProduct)


def wide_product(values: Tensor, weight: Tensor, offsets: list[Tensor], centre: Tensor | None = None) -> Tensor:
    """Maps (rows, *F) values by the weight, in at least float32. Given a float64 centre, it maps what differs from it.

    For a node table, `offsets` has the indptr of each side that reads it. The gradient of a row that no edge reads is
    0, which must not meet a NaN.
    """
    product: Tensor = _wide_product(values.to(weight.dtype) if centre is None else values, weight, centre, *offsets)
    return product if values.dim() == 2 else product.view(*values.shape[:-1], -1)
