"""The degrees of a CSR's rows."""

from collections.abc import Iterator

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.examples import NODES, features, skewed_csr
from dgl_hip_ops.primitives.common.launching import C_TYPES
from dgl_hip_ops.primitives.common.library import register


def _launch_degrees(indptr: Tensor) -> Tensor:
    program = runtime.driver(indptr.device).program("degrees", index_t=C_TYPES[indptr.dtype], scalar_t="float")
    rows = indptr.shape[0] - 1
    out = indptr.new_empty(rows)
    program.launch("degrees", program.blocks_for(rows), program.DegreesArgs(indptr=indptr, num_rows=rows, out=out))
    return out


@register(fake=lambda indptr: indptr.new_empty(indptr.shape[0] - 1), examples=lambda: [(skewed_csr().indptr,)])
def degrees(indptr: Tensor, /) -> Tensor:
    """The (rows,) degrees of a CSR, from its (rows + 1,) indptr."""
    return backend(indptr.device, _launch_degrees, torch.diff)(indptr)


def _reference_divide(values: Tensor, indptr: Tensor) -> Tensor:
    """Divides each row by its degree, in torch. Half types cannot hold a degree, so they are divided in float32."""
    divisors = indptr.diff().clamp_(min=1).view(-1, *[1] * (values.dim() - 1))
    return values / divisors if values.element_size() > 2 else (values / divisors.float()).to(values.dtype)


def _launch_divide(values: Tensor, indptr: Tensor) -> Tensor:
    driver, rows, count = runtime.driver(indptr.device), values.shape[0], values.numel()
    program = driver.program("degrees", index_t=C_TYPES[indptr.dtype], scalar_t=C_TYPES[values.dtype])
    out = torch.empty_like(values)
    args = program.DivideArgs(indptr=indptr, num_rows=rows, width=count // rows, values=values, out=out)
    program.launch("divide_by_degrees", program.blocks_for(count // driver.tuning.divide_items + 1), args)
    return out


def _examples() -> Iterator[tuple[Tensor, Tensor]]:
    yield features(NODES, 3).requires_grad_(), skewed_csr().indptr


@register(fake=lambda values, _: values.new_empty(values.shape), examples=_examples)
def divide_by_degrees(values: Tensor, indptr: Tensor, /) -> Tensor:
    """Divides each row of (rows, *F) by its degree, or by 1 for 0. That turns a mean's gradient into a sum's."""
    if not values.numel():
        return values.new_empty(values.shape)
    return backend(indptr.device, _launch_divide, _reference_divide)(values.contiguous(), indptr)


divide_by_degrees.register_autograd(
    lambda ctx, out, values, indptr: setattr(ctx, "indptr", indptr),
    lambda ctx, gradient: (divide_by_degrees(gradient, ctx.indptr),),
)
