"""A linear map whose result is held in a wider type than the layer's, so that it can still cancel with others."""

from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.batched import taking_batches
from dgl_hip_ops.primitives.common.library import lean_apply
from dgl_hip_ops.versions import release

_HAS_OUT_DTYPE = not torch.version.hip or release(torch.__version__) >= (2, 10)


class _WideProduct(torch.autograd.Function):
    """It saves its operands as they are, and widens them again in the backward pass."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, is_read: Tensor | None, centre: Tensor | None) -> Tensor:
        ctx.save_for_backward(values, weight, is_read, centre)
        rows = (values if centre is None else values - centre).flatten(0, -2)
        if rows.itemsize == 2 and rows.is_cuda and _HAS_OUT_DTYPE:
            return torch.mm(rows, weight.T, out_dtype=torch.float32)
        wide = torch.promote_types(rows.dtype, torch.float32)
        return torch.mm(rows.to(wide), weight.T.to(wide))

    @staticmethod
    @taking_batches
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (values, weight, is_read, centre), of_values, of_weight = ctx.saved_tensors, None, None
        # On the edges it is narrow, as the whole layer's is. On the nodes it is a sum of those, which might overflow.
        gradient = gradient.to(weight.dtype) if is_read is None else gradient
        if ctx.needs_input_grad[1]:
            rows = values if is_read is None else values.where(is_read, 0)
            rows = rows.to(gradient.dtype) if centre is None else rows - centre
            of_weight = gradient.T @ rows.flatten(0, -2)
            del rows
        if ctx.needs_input_grad[0]:
            of_values = (gradient @ weight.to(gradient.dtype)).to(values.dtype).view(values.shape)
            of_values = of_values if is_read is None else of_values.where(is_read, 0)
        return of_values, of_weight, None, None


_wide_product = lean_apply(_WideProduct)


def wide_product(values: Tensor, weight: Tensor, is_read: Tensor | None = None, centre: Tensor | None = None) -> Tensor:
    """Maps (rows, *F) values by the weight, in at least float32. Given a float64 centre, it maps their offsets from it.

    For a node table, `is_read` marks the rows that an edge reads. The others' gradient is 0, which must not meet a NaN.
    """
    product: Tensor = _wide_product(values.to(weight.dtype) if centre is None else values, weight, is_read, centre)
    return product.view(*values.shape[:-1], -1)
