"""A product of 16-bit values that is not rounded to 16 bits, so that it can still cancel with others."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dgl_hip_ops.primitives.common.library import lean_apply
from dgl_hip_ops.versions import release

_HAS_OUT_DTYPE = not torch.version.hip or release(torch.__version__) >= (2, 10)


class _FromHalves(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, gradient_dtype: torch.dtype) -> Tensor:
        ctx.save_for_backward(values, weight)
        ctx.gradient_dtype = gradient_dtype
        if values.is_cuda and _HAS_OUT_DTYPE:
            return torch.mm(values, weight.T, out_dtype=torch.float32)
        return torch.mm(values.float(), weight.T.float())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gradient, (values, weight) = gradient.to(ctx.gradient_dtype), ctx.saved_tensors
        of_values = gradient @ weight.to(gradient.dtype) if ctx.needs_input_grad[0] else None
        of_weight = gradient.T @ values.to(gradient.dtype) if ctx.needs_input_grad[1] else None
        return of_values, of_weight, None


_from_halves = lean_apply(_FromHalves)


def wide_product(values: Tensor, weight: Tensor, is_on_edges: bool) -> Tensor:
    """The linear map of (rows, *F) values in the weight's type, with a result of at least float32.

    On the edges its gradient is narrow, as the whole layer's is. On the nodes that is a sum, which might overflow.
    """
    values = values.to(weight.dtype)
    if weight.itemsize > 2:
        return functional.linear(values, weight)
    product: Tensor = _from_halves(values.flatten(0, -2), weight, weight.dtype if is_on_edges else torch.float32)
    return product.view(*values.shape[:-1], -1)
