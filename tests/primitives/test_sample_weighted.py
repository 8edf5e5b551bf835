import math

import pytest
import torch

from dgl_hip_ops import ops
from dgl_hip_ops.primitives import sample_weighted
from dgl_hip_ops.primitives.common.examples import EDGES, skewed_csr
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.pick import pickers
from tests.support import laws
from tests.support.graphs import one_row, repeated
from tests.support.variants import WEIGHT_TYPES, combinations


def variants(tuning):
    return combinations(BLOCK=tuning.weighted_block, weight_t=WEIGHT_TYPES)


weighted = ops.csr_row_wise_sampling


@pytest.mark.parametrize(
    ("scale", "dtype"),
    [
        (1, torch.float32),
        (1e-40, torch.float32),
        (3e37, torch.float32),
        (1e307, torch.float64),
        (1e-320, torch.float64),
        (20, torch.uint8),
        (1, torch.int8),
        (1, torch.bfloat16),
    ],
)
def test_weighted_laws_at_any_scale(device, scale, dtype):
    shares = [1, 2, 0, 3, 4, 10]
    weights, matrix = (torch.tensor(shares, dtype=torch.float64) * scale).to(device, dtype), one_row(6, device)
    distinct = weighted(matrix, repeated(2500, device), 2, weights)
    laws.assert_follows(laws.subsets(distinct.cols, 2), laws.subset_chances(shares, 2))
    replaced = weighted(matrix, repeated(70, device), 80, weights, replace=True)
    laws.assert_follows(laws.sequences(replaced.cols, 2), laws.sequence_chances(shares, 2))


@pytest.mark.parametrize("replace", [False, True])
def test_weights_spread_over_a_long_row(device, replace):
    shares = [0] * 700
    shares[3], shares[64], shares[65], shares[400], shares[699] = 1, 2, 3, 4, 5
    picks = weighted(
        one_row(700, device), repeated(1500, device), 2, torch.tensor(shares, device=device).float(), replace
    )
    if replace:
        laws.assert_follows(laws.sequences(picks.cols, 2), laws.sequence_chances(shares, 2))
    else:
        laws.assert_follows(laws.subsets(picks.cols, 2), laws.subset_chances(shares, 2))


def test_weighted_hubs_are_each_sampled_once_whichever_starts_first(kernel_device):
    indptr, rows = torch.tensor([0, 3, 1503, 3003, 4100]), torch.tensor([0, 1, 2, 3, 0] * 14 + [0] * 70 + [3])
    weights, found = torch.rand(4100), []
    for device, sample in (("cpu", sample_weighted._reference), (kernel_device, sample_weighted._launch)):
        matrix = Csr(indptr.to(device), torch.arange(4100, device=device), None, 4100)
        found.append(sample(matrix, rows.to(device), weights.to(device), 4, False, 7).edge_ids.tolist())
    assert found[0] == found[1]


def test_a_weighted_fanout_of_several_rounds(device):
    picks = weighted(one_row(71, device), repeated(400, device), 70, torch.ones(71, device=device))
    laws.assert_follows((sum(range(71)) - picks.cols.view(-1, 70).sum(1)).tolist(), laws.equally(range(71)))


@pytest.mark.parametrize("bad", [-1, math.nan, math.inf])
@pytest.mark.parametrize(("fanout", "replace"), [(2, False), (2, True), (-1, False), (99, False)])
def test_bad_weights_are_named(device, bad, fanout, replace):
    weights = torch.ones(70, device=device)
    weights[66] = bad
    with pytest.raises(ValueError, match=f"weight must be finite and not negative, but is {float(bad)} for edge 66"):
        weighted(one_row(70, device), [0], fanout, weights, replace)


@pytest.mark.parametrize(("fanout", "replace"), [(3, False), (3, True), (-1, False)])
def test_the_reference_picks_the_same_in_parts_and_however_few_it_sorts(monkeypatch, fanout, replace):
    arguments = skewed_csr(), torch.arange(100), torch.randint(4, (EDGES,)).float(), fanout, replace, 7
    monkeypatch.setattr(pickers, "_LIKELY_WINNERS", 10**9)
    expected = sample_weighted._reference(*arguments)
    monkeypatch.setattr(pickers, "_LIKELY_WINNERS", 1)
    monkeypatch.setattr(pickers, "_ENTRIES_AT_ONCE", 100)
    torch.testing.assert_close(sample_weighted._reference(*arguments), expected)
