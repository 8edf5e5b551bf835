import itertools
import math

import pytest
import torch

from dgl_hip_ops.primitives.spline_basis import Splines, spline_basis
from dgl_hip_ops.primitives.spline_weighting import spline_weighting
from tests.support.device import tune


def variants(tuning):
    return [{"scalar_t": kind} for kind in ("float", "double")]


def splines(sizes, is_open, degree, device):
    return Splines(torch.tensor(sizes, device=device), torch.tensor(is_open, device=device).byte(), degree)


def cardinal(degree, x):
    """The B-spline over [0, degree + 1], by the recursion of Cox and de Boor."""
    if degree == 0:
        return float(0 <= x < 1)
    return (x * cardinal(degree - 1, x) + (degree + 1 - x) * cardinal(degree - 1, x - 1)) / degree


def test_by_hand(device):
    points = torch.tensor([[0.0625], [1], [-0.125], [torch.nan]], device=device)
    basis, controls = spline_basis(points, splines([5], [1], 1, device))
    assert basis[:3].tolist() == [[0.75, 0.25], [1, 0], [0.5, 0.5]]
    assert controls.tolist() == [[0, 1], [4, 0], [4, 0], [0, 1]]


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_it_matches_the_recursion(device, degree):
    sizes, is_open, points = [5, 4, 6], [1, 0, 1], torch.rand(3, 3, dtype=torch.float64)
    basis, controls = spline_basis(points.to(device), splines(sizes, is_open, degree, device))
    for point, values, numbers in zip(points.tolist(), basis.tolist(), controls.tolist(), strict=True):
        scaled = [x * (size - degree * opens) for x, size, opens in zip(point, sizes, is_open, strict=True)]
        for value, number, pieces in zip(values, numbers, itertools.product(range(degree + 1), repeat=3), strict=True):
            axes = list(zip(scaled, reversed(pieces), sizes, (1, 5, 20), strict=True))
            assert value == pytest.approx(math.prod(cardinal(degree, x % 1 + degree - k) for x, k, *_ in axes))
            assert number == sum((int(x) + k) % size * stride for x, k, size, stride in axes)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_the_first_and_second_derivatives(device, degree):
    def basis(points):
        return spline_basis(points.T, splines([5, 4], [1, 0], degree, device))[0]

    points = torch.rand(2, 3, dtype=torch.float64).to(device).requires_grad_()
    assert torch.autograd.gradcheck(basis, points, fast_mode=True)
    assert torch.autograd.gradgradcheck(basis, points, fast_mode=True)


@pytest.mark.parametrize("rows", [0, 3, 11])
def test_weighting_in_parts_matches_the_blend_of_matrices(device, rows, monkeypatch):
    def derivatives(out):
        first = torch.autograd.grad(out.square().sum(), factors, create_graph=True)
        return out, *first, *torch.autograd.grad(sum(part.square().sum() for part in first), factors)

    tune(monkeypatch, device, spline_values_a_part=6 * 4 * 5)
    factors = x, matrices, basis = [
        torch.randn(shape, dtype=torch.float64).to(device).requires_grad_()
        for shape in ((rows, 5), (7, 5, 2), (rows, 4))
    ]
    controls = torch.randint(7, (rows, 4)).to(device)
    expected = derivatives(torch.einsum("ni,ns,nsio->no", x, basis, matrices[controls]))
    torch.testing.assert_close(derivatives(spline_weighting(*factors, controls)), expected)
