import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgl_hip_ops import ops
from tests.support import oracles
from tests.support.device import tune
from tests.support.graphs import FEATURE_DTYPES, LAYOUTS, assert_close, edge_lists, laid_out, random_edges
from tests.support.variants import vectorised


def variants(tuning):
    return vectorised()


def into(cols, device):
    return ops.Coo(torch.zeros(len(cols), dtype=torch.int64, device=device), cols, 1, max(cols) + 1)


def test_by_hand(device):
    logits = torch.tensor([0, 5, math.log(3)], device=device)
    assert ops.edge_softmax(into([0, 2, 0], device), logits).tolist() == pytest.approx([0.25, 1, 0.75])


@given(
    edges=edge_lists(counts=(1, 7, 300, 2500)),
    shape=st.sampled_from([(), (4, 1), (3,), (2, 20)]),
    dtype=FEATURE_DTYPES,
    layout=LAYOUTS,
)
def test_values_and_gradients_match_the_oracle(device, edges, shape, dtype, layout):
    logits = torch.randn(len(edges.rows), *shape).to(dtype).double().requires_grad_()
    ours = laid_out(logits.detach().to(device, dtype), layout).requires_grad_()
    actual, expected = ops.edge_softmax(edges.coo(device), ours), oracles.softmax(logits, edges.cols)
    assert_close(actual, expected)
    weights = torch.randint(-3, 4, expected.shape).double()
    found, wanted = (
        torch.autograd.grad(actual, ours, weights.to(actual))[0],
        torch.autograd.grad(expected, logits, weights)[0],
    )
    # The gradient is a difference of terms as large as the weights, and is rounded as they are.
    assert_close(found.cpu().double() + expected * weights, wanted + expected * weights, dtype)


@given(shape=st.sampled_from([(), (4, 1), (2, 20)]), dtype=FEATURE_DTYPES, offset=st.integers(0, 1))
def test_many_short_rows_and_a_misaligned_gradient(device, shape, dtype, offset):
    edges = random_edges(900, 200, 200)
    logits, upstream = torch.randn(2, 900, *shape).to(dtype).double().requires_grad_()
    expected = oracles.softmax(logits, edges.cols)
    ours = logits.detach().to(device, dtype).requires_grad_()
    shifted = torch.cat([upstream.flatten()[:offset], upstream.flatten()]).detach().to(device, dtype)[offset:]
    matrix = edges.coo(device)
    actual = ops.edge_softmax(matrix, ours)
    (found,) = torch.autograd.grad(actual, ours, shifted.view_as(actual))
    assert_close(actual, expected)
    (wanted,) = torch.autograd.grad(expected, logits, upstream)
    assert_close(found.cpu().double() + expected * upstream, wanted + expected * upstream, dtype)


@pytest.mark.parametrize("short_degree", [0, 32])
def test_extreme_logits(device, short_degree, monkeypatch):
    tune(monkeypatch, device, short_softmax_degree=short_degree)
    pairs = [
        (3e38, 3e38),
        (-3e38, 3e38),
        (-math.inf, -3e38),
        (-math.inf, -math.inf),
        (math.inf, 1),
        (math.nan, 1),
        (1, math.nan),
    ]
    logits = torch.tensor(pairs, device=device, requires_grad=True)
    weights = ops.edge_softmax(into([row for row in range(len(pairs)) for _ in range(2)], device), logits.flatten())
    assert_close(weights, logits.softmax(1).flatten())
    (gradient,) = torch.autograd.grad(weights, logits, torch.arange(14.0, device=device))
    assert gradient[2].tolist() == [0, 0]


def test_many_bfloat16_weights_sum_to_one(device):
    weights = ops.edge_softmax(into([0] * 1000, device), torch.zeros(1000, dtype=torch.bfloat16, device=device))
    assert weights.float().sum().item() == pytest.approx(1, abs=0.01)


def test_second_derivatives(device):
    matrix, logits = (
        random_edges(7, 3, 3).coo(device),
        torch.randn(7, 2, dtype=torch.float64, device=device, requires_grad=True),
    )
    assert torch.autograd.gradgradcheck(lambda x: ops.edge_softmax(matrix, x), logits)


def test_no_edges_and_the_wrong_number_of_logits(device):
    assert ops.edge_softmax(random_edges(0, 2, 2).coo(device), torch.ones(0, 3, device=device)).shape == (0, 3)
    with pytest.raises(ValueError, match=r"logits must have 2 rows, but has shape \(3,\)"):
        ops.edge_softmax(into([0, 0], device), torch.ones(3, device=device))
