import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgl_hip_ops import ops
from tests.support import oracles
from tests.support.graphs import FEATURE_DTYPES, LAYOUTS, assert_close, edge_lists, laid_out


@pytest.mark.parametrize(
    ("reducer", "expected", "gradient"),
    [
        ("sum", [0, 3, 0], [1, 1]),
        ("mean", [0, 1.5, 0], [0.5, 0.5]),
        ("max", [0, 2, 0], [0, 1]),
        ("min", [0, 1, 0], [1, 0]),
    ],
)
def test_by_hand_with_empty_segments_at_the_ends(device, reducer, expected, gradient):
    values = torch.tensor([1.0, 2.0], device=device, requires_grad=True)
    out = ops.segment_reduce(values, [0, 2, 0], reducer)
    out.sum().backward()
    assert (out.tolist(), values.grad.tolist()) == (expected, gradient)


@given(
    edges=edge_lists(counts=(0, 1, 300, 3000)),
    reducer=st.sampled_from(["sum", "mean", "max", "min"]),
    shape=st.sampled_from([(), (3,), (2, 8)]),
    dtype=FEATURE_DTYPES,
    layout=LAYOUTS,
)
def test_values_and_gradients_match_the_oracle(device, edges, reducer, shape, dtype, layout):
    groups = edges.rows.sort().values
    lengths = groups.bincount(minlength=edges.num_rows).to(device, groups.dtype)
    values = torch.randint(-4, 5, (len(groups), *shape)).double().requires_grad_()
    ours = laid_out(values.detach().to(device, dtype), layout).requires_grad_()
    actual, expected = (
        ops.segment_reduce(ours, laid_out(lengths, layout), reducer),
        oracles.reduce(values, groups, edges.num_rows, reducer),
    )
    assert_close(actual, expected)
    weights = torch.randint(-3, 4, expected.shape).double()
    assert_close(
        torch.autograd.grad(actual, ours, weights.to(actual))[0], torch.autograd.grad(expected, values, weights)[0]
    )


def test_winners_are_the_first_of_equals_and_skip_nan(device):
    values = torch.tensor([5, 7, 7, math.nan, math.nan, -math.inf, math.inf, 1], device=device)
    out, winners = ops.segment_reduce(
        values, torch.tensor([3, 0, 1, 2, 2], device=device).int(), "max", return_winners=True
    )
    assert (out.tolist(), winners.tolist(), winners.dtype) == (
        [7, 0, 0, -math.inf, math.inf],
        [1, -1, -1, 5, 6],
        torch.int32,
    )
    assert ops.segment_reduce(values, [3, 0, 1, 2, 2], "sum").isnan().tolist() == [False, False, True, True, False]


def test_the_first_of_equals_wins_across_the_pieces_of_a_long_segment(device):
    values = torch.zeros(9000, 2, device=device)
    values[[4100, 4101, 8000], 1] = -1
    assert ops.segment_reduce(values, [5, 8995], "min", return_winners=True)[1].tolist() == [[0, 0], [5, 4100]]


def test_many_segments(device):
    lengths = torch.randint(3, (20_000,), device=device)
    assert torch.equal(ops.segment_reduce(torch.ones(int(lengths.sum()), device=device), lengths).long(), lengths)


def test_no_rows_and_no_segments(device):
    assert ops.segment_reduce(torch.ones(0, 2, device=device), [0], "mean").tolist() == [[0, 0]]
    assert ops.segment_reduce(torch.ones(0, 2, device=device), []).shape == (0, 2)
    assert ops.segment_reduce(torch.ones(3, 0, device=device), [1, 2], "max").shape == (2, 0)


def test_a_mean_of_more_than_2_to_the_24_ones(device):
    assert ops.segment_reduce(torch.ones(20_000_000, device=device), [20_000_000], "mean").item() == 1


@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "min"])
def test_second_derivatives(device, reducer):
    values = torch.randn(5, 2, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: ops.segment_reduce(x, [2, 0, 3], reducer).square(), values)


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([1000, 1000], "sum to the 3000 rows .* sum to 2000"),
        ([], "sum to 0"),
        ([2000, 2000, 2000], "sum to 6000"),
        ([3001, -1], "lengths holds -1"),
        ([2**62, 2**62, 2**62, 2**62, 3000], f"lengths holds {2**62}"),
        ([1500.0, 1500.0], "lengths must be int32 or int64"),
        ([[3000]], "lengths must be one-dimensional"),
    ],
)
@pytest.mark.parametrize("reducer", ["mean", "max"])
def test_bad_lengths_are_named(device, lengths, message, reducer):
    with pytest.raises(ValueError, match=message):
        ops.segment_reduce(torch.ones(3000, 4, device=device, requires_grad=True), lengths, reducer)


def test_integer_values_are_refused(device):
    with pytest.raises(ValueError, match=r"values must be .* torch\.int64"):
        ops.segment_reduce(torch.arange(3, device=device), [3])
