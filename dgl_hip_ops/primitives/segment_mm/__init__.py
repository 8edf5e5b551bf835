"""Products of rows with the matrix of their type, as in R-GCN and HGT. They are differentiable to any order."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.primitives.common.backend import has_kernels
from dgl_hip_ops.primitives.common.checks import check_features
from dgl_hip_ops.primitives.common.examples import features
from dgl_hip_ops.primitives.common.library import is_traced, register
from dgl_hip_ops.primitives.segment_mm import launch, reference
from dgl_hip_ops.primitives.segment_mm.grouping import group_by_type, guesses
from dgl_hip_ops.primitives.segment_reduce import segment_offsets
from dgl_hip_ops.runtime import tuning_of
from dgl_hip_ops.runtime.streams import is_capturing


def _is_worth_a_call_each(rows: Tensor, outer: int, segments: int) -> bool:
    return bool(rows.numel() * outer >= tuning_of(rows.device).product_worth_a_call * segments)


def _uses_kernels(rows: Tensor, outer: int, offsets: Tensor, order: Tensor | None) -> bool:
    """Whether our kernel multiplies. With offsets on the host torch can, and in a recording must: it cannot upload."""
    if not has_kernels(rows.device):
        return False
    if offsets.device == rows.device:
        return True
    by_torch = (segments := offsets.shape[0] - 1) <= 2 or _is_worth_a_call_each(rows, outer, segments)
    return order is None and not (by_torch or is_capturing(rows.device))


def _examples() -> Iterator[tuple[Any, ...]]:
    rows, matrices = features(200, 19).requires_grad_(), features(3, 19, 68).requires_grad_()
    yield rows, matrices, torch.tensor([0, 130, 130, 200]), torch.randperm(200)


@register(fake=lambda rows, matrices, *_: rows.new_empty((rows.shape[0], matrices.shape[2])), examples=_examples)
def segment_product(rows: Tensor, matrices: Tensor, offsets: Tensor, order: Tensor | None, /) -> Tensor:
    """Multiplies the (n, D1) rows order[offsets[s]:offsets[s + 1]] by matrix s of (R, D1, D2), row for row: (n, D2).

    The (R + 1,) offsets are int64, on the device or the host. Without an `order`, segments are consecutive rows.
    """
    if (guess := guesses.get(offsets)) is not None:
        guessed = reference.segment_product(rows, matrices, guess.on_host, order)
        return launch.segment_product(rows, matrices, guess.to_mend, order, guessed)
    run = launch if _uses_kernels(rows, matrices.shape[2], offsets, order) else reference
    product: Tensor = run.segment_product(rows, matrices, offsets, order)
    return product


@register(
    fake=lambda rows, others, offsets, _: rows.new_empty((offsets.shape[0] - 1, rows.shape[1], others.shape[1])),
    examples=lambda: [(features(200, 70).requires_grad_(), features(200, 3), torch.tensor([0, 1, 200]), None)],
)
def segment_outer(rows: Tensor, others: Tensor, offsets: Tensor, order: Tensor | None, /) -> Tensor:
    """(R, D1, D2): for each segment, its (n, D1) rows transposed, times its rows of the (n, D2) others."""
    if (guess := guesses.get(offsets)) is not None:
        guessed = reference.segment_outer(rows, others, guess.on_host, order)
        return launch.segment_outer(rows, others, guess.to_mend, order).where(guess.is_wrong, guessed)
    run = launch if _uses_kernels(rows, others.shape[1], offsets, order) else reference
    products: Tensor = run.segment_outer(rows, others, offsets, order)
    return products


def _setup_context(ctx: Any, out: Tensor, left: Tensor, right: Tensor, *segments: Tensor | None) -> None:
    ctx.segments = segments
    ctx.save_for_backward(left if ctx.needs_input_grad[1] else None, right if ctx.needs_input_grad[0] else None)


def _product_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
    (rows, matrices), gradient = ctx.saved_tensors, gradient.contiguous()
    return (
        None if matrices is None else segment_product(gradient, matrices.mT, *ctx.segments),
        None if rows is None else segment_outer(rows, gradient, *ctx.segments),
    )


def _outer_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
    rows, others = ctx.saved_tensors
    return (
        None if others is None else segment_product(others, gradient.mT, *ctx.segments),
        None if rows is None else segment_product(rows, gradient, *ctx.segments),
    )


segment_product.register_autograd(_setup_context, _product_backward)
segment_outer.register_autograd(_setup_context, _outer_backward)


def _check_factors(rows: Tensor, matrices: Tensor) -> None:
    check_features("a", rows, None, rows.device)
    check_features("b", matrices, None, rows.device)
    if rows.dim() != 2 or matrices.dim() != 3 or rows.shape[1] != matrices.shape[1]:
        raise InputError(
            f"a must be (N, D1) and b (R, D1, D2), but they are {tuple(rows.shape)} and {tuple(matrices.shape)}"
        )
    if rows.dtype is not matrices.dtype:
        raise InputError(f"the operands' data types differ: {rows.dtype} and {matrices.dtype}")


def segment_mm(rows: Tensor, matrices: Tensor, lengths: Tensor) -> Tensor:
    """Multiplies the i-th run of lengths[i] of the (n, D1) rows by matrices[i] of (R, D1, D2)."""
    _check_factors(rows, matrices)
    if lengths.shape != matrices.shape[:1]:
        raise InputError(f"seglen_a must have a length for each of {len(matrices)} matrices, but has {len(lengths)}")
    lengths = lengths if lengths.is_cpu else lengths.to(rows.device)
    return segment_product(rows, matrices, segment_offsets(lengths, rows.shape[0]), None)


def gather_mm(rows: Tensor, matrices: Tensor, types: Tensor) -> Tensor:
    """Multiplies row i of (n, D1) by matrices[types[i]] of (R, D1, D2)."""
    _check_factors(rows, matrices)
    if types.shape != rows.shape[:1]:
        raise InputError(f"idx_b must have an id for each of {len(rows)} rows, but has shape {tuple(types.shape)}")
    count, inner, outer = matrices.shape
    # Our kernel gathers as it multiplies. torch's needs a copy, but has the matrix units that large matrices want.
    is_large = inner * outer * (4 // min(rows.element_size(), 4)) ** 2 >= tuning_of(rows.device).matrix_worth_a_copy
    # A guess is kept between calls, which neither a trace nor a GPU graph allows. Only a kernel can mend it.
    can_guess = not is_traced() and not is_capturing(rows.device) and has_kernels(rows.device)
    by_torch = can_guess and is_large and _is_worth_a_call_each(rows, outer, count)
    return segment_product(rows, matrices, *group_by_type(types, count, by_torch))
