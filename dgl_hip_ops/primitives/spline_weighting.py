"""Multiplies each row by its own blend of matrices, as SplineCNN does. It is coo_to_csr.cu, and then segment_mm.cu.

Each row is repeated for each of its matrices. The copies are made a part at a time, and none is kept for the gradient.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.examples import features
from dgl_hip_ops.primitives.common.library import register
from dgl_hip_ops.primitives.coo_to_csr import coo_to_csr
from dgl_hip_ops.primitives.segment_mm import segment_outer, segment_product
from dgl_hip_ops.runtime import tuning_of


def _parts(matrices: Tensor, controls: Tensor) -> Iterator[tuple[slice, tuple[Tensor, Tensor]]]:
    """Runs of rows, and for each the offsets and the order that group its copies by matrix."""
    count, copied = matrices.shape[0], max(controls.shape[1] * max(matrices.shape[1:]), 1)
    length = max(tuning_of(controls.device).spline_values_a_part // copied, 1)
    for first in range(0, max(controls.shape[0], 1), length):
        in_range = controls[first : first + length].flatten().clamp(0, count - 1)  # whatever a replay brings
        offsets, _, order = coo_to_csr(in_range, in_range, count, count)
        yield slice(first, first + length), (offsets, order)


def _weighted(rows: Tensor, basis: Tensor) -> Tensor:
    return (rows[:, None] * basis[:, :, None]).flatten(0, 1).contiguous()


def _joined(parts: list[Tensor]) -> Tensor | None:
    return torch.cat(parts) if len(parts) > 1 else next(iter(parts), None)


def _examples() -> Iterator[tuple[Any, ...]]:
    factors = features(70, 5), features(6, 5, 3), features(70, 4)
    yield *(factor.requires_grad_() for factor in factors), torch.randint(6, (70, 4))


@register(fake=lambda rows, matrices, *_: rows.new_empty((rows.shape[0], matrices.shape[2])), examples=_examples)
def spline_weighting(rows: Tensor, matrices: Tensor, basis: Tensor, controls: Tensor, /) -> Tensor:
    """(n, D2): row i of (n, D1) times the sum over s of basis[i, s] * matrices[controls[i, s]], of (K, D1, D2).

    The (n, S) controls are int64 and below K, and the others are floats of one type.
    """
    out = rows.new_empty((rows.shape[0], matrices.shape[2]))
    for part, groups in _parts(matrices, controls):
        products = segment_product(_weighted(rows[part], basis[part]), matrices, *groups)
        torch.sum(products.unflatten(0, basis[part].shape), 1, out=out[part])
    return out


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    (rows, matrices, basis, controls), needs = ctx.saved_tensors, ctx.needs_input_grad
    of_rows, of_matrices, of_basis = [], None, []
    for part, groups in _parts(matrices, controls):
        repeated = gradient[part].repeat_interleave(basis.shape[1], 0).contiguous()
        if needs[0] or needs[2]:
            by_matrix = segment_product(repeated, matrices.mT, *groups).unflatten(0, basis[part].shape)
            of_rows += [(by_matrix * basis[part, :, None]).sum(1)] if needs[0] else []
            of_basis += [(by_matrix * rows[part, None]).sum(2)] if needs[2] else []
        if needs[1]:
            outer = segment_outer(_weighted(rows[part], basis[part]), repeated, *groups)
            of_matrices = outer if of_matrices is None else of_matrices + outer
    return _joined(of_rows), of_matrices, _joined(of_basis)


spline_weighting.register_autograd(lambda ctx, _, *arguments: ctx.save_for_backward(*arguments), _backward)
