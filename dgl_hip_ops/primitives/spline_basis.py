"""The B-spline basis of SplineCNN's continuous convolution."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.launching import C_TYPES
from dgl_hip_ops.primitives.common.library import register

# For each degree, the polynomials of a uniform B-spline: a denominator, and the coefficients from the highest power.
PIECES = {
    1: (1, [(-1, 1), (1, 0)]),
    2: (2, [(1, -2, 1), (-2, 2, 1), (1, 0, 0)]),
    3: (6, [(-1, 3, -3, 1), (3, -6, 0, 4), (-3, 3, 3, 1), (1, 0, 0, 0)]),
}
_FARTHEST_KNOT = 2**30  # as in the kernel


class Splines(NamedTuple):
    sizes: Tensor  # (D,) int64: the control points on each axis
    is_open: Tensor  # (D,) uint8
    degree: int


def _new_basis(points: Tensor, splines: Splines) -> tuple[Tensor, Tensor]:
    shape = points.shape[0], (int(splines.degree) + 1) ** int(points.shape[1])
    return points.new_empty(shape), points.new_empty(shape, dtype=torch.int64)


def _pieces(points: Tensor, splines: Splines) -> tuple[Tensor, Tensor, Tensor]:
    """On each axis, the (n, D) first knot, and the (n, D, degree + 1) values and slopes of the pieces."""
    intervals = (splines.sizes - splines.degree * (splines.is_open != 0)).to(points.dtype)
    scaled, (denominator, polynomials) = points * intervals, PIECES[splines.degree]
    knots = scaled.detach().floor()
    fractions, values, slopes = (scaled - knots)[..., None], points.new_zeros(()), points.new_zeros(())
    for coefficients in points.new_tensor(polynomials).T / denominator:  # Horner's rule
        values, slopes = values * fractions + coefficients, slopes * fractions + values
    return knots, values, slopes * intervals[:, None]


def _products(factors: Tensor) -> Tensor:
    """(n, K^D): every product of one of (n, D, K) factors from each axis. The first axis varies fastest."""
    out = factors.new_ones((factors.shape[0], 1))
    for axis in factors.unbind(1):
        out = (axis[:, :, None] * out[:, None]).flatten(1)
    return out


def _reference(points: Tensor, splines: Splines) -> tuple[Tensor, Tensor]:
    (knots, values, _), sizes = _pieces(points, splines), splines.sizes.clamp(min=1)[:, None]
    knots = knots.where(knots.abs() < _FARTHEST_KNOT, 0).long()[..., None]
    places = (knots + torch.arange(splines.degree + 1, device=points.device)) % sizes * (sizes.cumprod(0) // sizes)
    controls = places.new_zeros((points.shape[0], 1))
    for axis in places.unbind(1):
        controls = (axis[:, :, None] + controls[:, None]).flatten(1)
    return _products(values), controls


def _reference_gradient(gradient: Tensor, points: Tensor, splines: Splines) -> Tensor:
    (_, values, slopes), axes = _pieces(points, splines), torch.eye(points.shape[1], device=points.device).bool()
    return torch.stack([(_products(slopes.where(axis[:, None], values)) * gradient).sum(1) for axis in axes], 1)


def _run(kernel: str, points: Tensor, splines: Splines, basis: Tensor, out: Tensor) -> None:
    """Launches a thread for each value of `out`, which is the control points or the gradient of the points."""
    program = runtime.driver(points.device).program("spline_basis", scalar_t=C_TYPES[points.dtype])
    args = program.SplineArgs(
        points=points,
        sizes=splines.sizes,
        is_open=splines.is_open,
        count=points.shape[0],
        dims=points.shape[1],
        degree=splines.degree,
        splines=basis.shape[1],
        basis=basis,
        controls=None if out.is_floating_point() else out,
        point_gradient=out if out.is_floating_point() else None,
    )
    program.launch(kernel, program.blocks_for(out.numel()), args)


def _launch(points: Tensor, splines: Splines) -> tuple[Tensor, Tensor]:
    basis, controls = _new_basis(points, splines)
    _run("spline_basis", points, splines, basis, controls)
    return basis, controls


def _launch_gradient(gradient: Tensor, points: Tensor, splines: Splines) -> Tensor:
    _run("spline_gradient", points, splines, gradient, out := points.new_empty(points.shape))
    return out


def _example_splines(degree: int) -> Splines:
    return Splines(torch.tensor([5, 4]), torch.tensor([1, 0], dtype=torch.uint8), degree)


def _examples() -> Iterator[tuple[Any, ...]]:
    for degree in PIECES:
        yield torch.rand(90, 2, requires_grad=True), _example_splines(degree)


@register(fake=_new_basis, examples=_examples)
def spline_basis(points: Tensor, splines: Splines, /) -> tuple[Tensor, Tensor]:
    """The (n, S) splines that are not zero at (n, D) float32 or float64 points in [0, 1], and their control points.

    S is (degree + 1)^D. Control points are numbered with the first axis varying fastest, and wrap around each axis.
    """
    return backend(points.device, _launch, _reference)(points.contiguous(), splines)


@register(
    fake=lambda _, points, *__: points.new_empty(points.shape),
    examples=lambda: [(torch.rand(90, 9), torch.rand(90, 2), _example_splines(2))],
)
def spline_gradient(gradient: Tensor, points: Tensor, splines: Splines, /) -> Tensor:
    """The (n, D) gradient of the points, from the (n, S) one of their basis."""
    run = backend(points.device, _launch_gradient, _reference_gradient)
    return run(gradient.contiguous(), points.contiguous(), splines)


def _setup_context(ctx: Any, _: object, points: Tensor, splines: Splines) -> None:
    ctx.save_for_backward(points)
    ctx.splines = splines


def _backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor]:
    # Only the reference can be differentiated again.
    run: Any = _reference_gradient if torch.is_grad_enabled() else spline_gradient
    return (run(gradient, *ctx.saved_tensors, ctx.splines),)


spline_basis.register_autograd(_setup_context, _backward)
