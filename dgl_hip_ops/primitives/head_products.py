"""Products of each head's features with that head's matrix. They are differentiable to any order."""

from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.examples import features
from dgl_hip_ops.primitives.common.library import register
from dgl_hip_ops.runtime import tuning_of


def _new_product(rows: Tensor, matrices: Tensor) -> Tensor:
    return rows.new_empty((*rows.shape[:2], matrices.shape[2]))


@register(fake=_new_product, examples=lambda: [(features(9, 2, 5).requires_grad_(), features(2, 5, 3))])
def head_product(rows: Tensor, matrices: Tensor, /) -> Tensor:
    """Multiplies (n, heads, D1) by (heads, D1, D2), head by head, to a contiguous (n, heads, D2)."""
    out = _new_product(rows, matrices)
    torch.bmm(rows.transpose(0, 1), matrices, out=out.transpose(0, 1))
    return out


def _outer(rows: Tensor, others: Tensor) -> Tensor:
    return torch.bmm(rows.permute(1, 2, 0), others.transpose(0, 1))


@register(
    fake=lambda rows, others: rows.new_empty((*rows.shape[1:], others.shape[2])),
    examples=lambda: [(features(700, 2, 5).requires_grad_(), features(700, 2, 3))],
)
def head_outer(rows: Tensor, others: Tensor, /) -> Tensor:
    """(heads, D1, D2): for each head, its (n, D1) rows transposed, times its (n, D2) others.

    A batched product is never split along n, which would leave most of the GPU idle. So the rows are dealt out to
    parts, which count as further heads.
    """
    tuning, (count, heads, _) = tuning_of(rows.device), rows.shape
    if (parts := min(count // tuning.rows_an_outer_part, tuning.outer_parts // heads)) < 2:
        return _outer(rows, others)
    dealt = count - count % parts
    by_part = _outer(*[x[:dealt].reshape(-1, parts * heads, x.shape[2]) for x in (rows, others)])
    total = by_part.unflatten(0, (parts, heads)).sum(0)
    return total.baddbmm_(rows[dealt:].permute(1, 2, 0), others[dealt:].transpose(0, 1)) if dealt < count else total


def _setup_context(ctx: Any, out: Tensor, left: Tensor, right: Tensor) -> None:
    ctx.save_for_backward(left if ctx.needs_input_grad[1] else None, right if ctx.needs_input_grad[0] else None)


def _product_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
    rows, matrices = ctx.saved_tensors
    return (
        None if matrices is None else head_product(gradient, matrices.mT),
        None if rows is None else head_outer(gradient, rows).mT,
    )


def _outer_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
    rows, others = ctx.saved_tensors
    return (
        None if others is None else head_product(others, gradient.mT),
        None if rows is None else head_product(rows, gradient),
    )


head_product.register_autograd(_setup_context, _product_backward)
head_outer.register_autograd(_setup_context, _outer_backward)
