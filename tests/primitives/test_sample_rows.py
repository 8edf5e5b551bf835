import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgl_hip_ops import ops
from tests.support import laws
from tests.support.graphs import SEEDS, edge_lists, one_row, repeated
from tests.support.variants import combinations


def variants(tuning):
    return combinations()


uniform, weighted = ops.csr_row_wise_sampling_uniform, ops.csr_row_wise_sampling


def test_by_hand(device):
    matrix = ops.Csr(torch.tensor([0, 2, 2, 3], device=device), [4, 1, 0], 5, data=[70, 80, 90])
    for fanout in (-1, 2, 2**40):
        picks = uniform(matrix, [2, 1, 0, 2], fanout)
        assert (picks.rows.tolist(), picks.cols.tolist(), picks.data.tolist()) == (
            [2, 0, 0, 2],
            [0, 4, 1, 0],
            [90, 70, 80, 90],
        )
    assert uniform(matrix, [1, 2], 3, replace=True).data.tolist() == [90, 90, 90]
    assert uniform(matrix, [0], -1, replace=True).data.tolist() == [70, 80]
    assert uniform(matrix, [0], 0).data.tolist() == uniform(matrix, [], 3).data.tolist() == []


@given(
    edges=edge_lists(),
    fanout=st.sampled_from([-1, 0, 1, 3, 33, 70, 300]),
    replace=st.booleans(),
    weight_dtype=st.sampled_from([None, torch.float32, torch.bool, torch.float16]),
)
def test_picks_are_the_right_number_of_real_entries(device, edges, fanout, replace, weight_dtype):
    rows = torch.randint(edges.num_rows, (9,), dtype=edges.rows.dtype)
    weights = None if weight_dtype is None else torch.randint(3, edges.rows.shape).to(device, weight_dtype)
    picks = weighted(ops.coo_to_csr(edges.coo(device)), rows.to(device), fanout, weights, replace)
    ids = picks.data.cpu()
    assert torch.equal(edges.rows[ids], picks.rows.cpu())
    assert torch.equal(edges.cols[ids], picks.cols.cpu())
    remaining = iter(ids.tolist())
    for row in rows.tolist():
        eligible = ((edges.rows == row) & (True if weights is None else weights.cpu() > 0)).nonzero().flatten().tolist()
        count = len(eligible) if fanout < 0 or not eligible else fanout if replace else min(fanout, len(eligible))
        mine = list(itertools.islice(remaining, count))
        assert len(mine) == count
        assert set(mine) <= set(eligible)
        if fanout < 0 or not replace:
            assert mine == eligible if count == len(eligible) else len(set(mine)) == count
    assert next(remaining, None) is None


@given(edges=edge_lists(), fanout=st.sampled_from([1, 10, 64, 65, 200]), replace=st.booleans(), seed=SEEDS)
def test_kernels_pick_what_the_reference_picks(kernel_device, edges, fanout, replace, seed):
    matrix, rows = ops.coo_to_csr(edges.coo(kernel_device)), list(range(edges.num_rows)) * 2
    ops.seed(seed)
    by_kernel = uniform(matrix, rows, fanout, replace)
    ops.seed(seed)
    assert torch.equal(by_kernel.data, ops.csr_row_wise_pick(matrix, rows, ops.uniform_picker(fanout, replace)).data)


@pytest.mark.parametrize(("degree", "fanout"), [(2, 1), (6, 3), (7, 6), (9, 2)])
def test_every_subset_is_equally_likely(device, degree, fanout):
    picks = uniform(one_row(degree, device), repeated(6000, device), fanout)
    laws.assert_follows(laws.subsets(picks.cols, fanout), laws.equally(itertools.combinations(range(degree), fanout)))


@pytest.mark.parametrize("fanout", [64, 65])
def test_what_a_large_fanout_leaves_out_is_a_uniform_pair(fanout):
    degree, rows = fanout + 2, 20_000
    picks = uniform(one_row(degree, "cpu"), repeated(rows, "cpu"), fanout).cols.view(rows, fanout)
    left_out = torch.ones(rows, degree, dtype=torch.bool).scatter_(1, picks, False).nonzero()[:, 1]
    laws.assert_follows(laws.subsets(left_out, 2), laws.equally(itertools.combinations(range(degree), 2)))


def test_a_large_fanout_of_a_long_row_includes_each_entry_equally(device):
    picks = uniform(one_row(1000, device), repeated(400, device), 80)
    laws.assert_follows(picks.cols.tolist(), laws.equally(range(1000)))


def test_draws_with_replacement_are_independent(device):
    picks = uniform(one_row(4, device), repeated(4000, device), 3, replace=True)
    laws.assert_follows(laws.sequences(picks.cols, 3), laws.sequence_chances([1] * 4, 3))


@pytest.mark.parametrize("weights", [None, [1.0] * 5])
def test_rows_and_calls_are_independent(device, weights):
    weights = weights and torch.tensor(weights, device=device)
    first, second = (weighted(one_row(5, device), repeated(2000, device), 1, weights).cols for _ in range(2))
    for pairs in (first, torch.stack([first, second], 1), torch.stack([first[1:], second[:-1]], 1)):
        laws.assert_follows(laws.sequences(pairs, 2), laws.sequence_chances([1] * 5, 2))


def test_a_seed_repeats_the_calls_that_follow_it(device):
    def two_calls():
        ops.seed(7)
        return [uniform(one_row(1000, device), [0], 10).cols.tolist() for _ in range(2)]

    first, second = two_calls()
    assert first != second
    assert two_calls() == [first, second]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 2], 1), "rows holds 2"),
        (([-1] + [0] * 3000, 1), "rows holds -1"),
        (([2**40], 1, torch.ones(3)), f"rows holds {2**40}"),
        (([[0]], 1), "rows must be one-dimensional"),
        (([0.5], 1), "rows must be torch.int64"),
        ((torch.zeros(1, dtype=torch.int32), 1), "rows must be torch.int64, but is torch.int32"),
        (([0], -2), "fanout must be -1 or more, but is -2"),
        (([0], 2**31, None, True), r"2\^31 or more picks"),
        (([0], 1, torch.ones(2)), "one value for each of 3 edges"),
        (([0], 1, torch.ones(3, 2)), r"has shape \(3, 2\)"),
        (([0], 1, torch.ones(3, dtype=torch.int64)), "weights must be one of .* but is torch.int64"),
    ],
)
def test_bad_arguments_are_named(device, arguments, message):
    with pytest.raises(ValueError, match=message):
        weighted(one_row(3, device), *(value.to(device) if torch.is_tensor(value) else value for value in arguments))
