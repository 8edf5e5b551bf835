import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgl_hip_ops.primitives.common.noise import Noise
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.sample_labor import reference, sample_labor
from tests.support.device import tune
from tests.support.graphs import ascending_csr, edge_lists
from tests.support.variants import WEIGHT_TYPES, combinations


def variants(tuning):
    narrow = combinations(table_key_t="u32", weight_t=WEIGHT_TYPES)
    return narrow + combinations(index_t="i64", table_key_t="u64", weight_t=WEIGHT_TYPES)


def one_row_each(degrees, device):
    """No two rows share a column, so their picks are independent."""
    indptr = torch.tensor([0, *degrees]).cumsum(0)
    return Csr(indptr.to(device), torch.arange(indptr[-1]).to(device), None, int(indptr[-1]))


@pytest.mark.parametrize("scale", [1.0, 1e-30])
def test_chances_by_hand(device, scale):
    """For weights 8, 1, 1, 0 and fanout 3, the target is 100 / 12 + 66. The first is certain, so 2 / p = 31 / 3."""
    rows, csr = torch.arange(300, device=device), one_row_each([4] * 300, device)
    weights = (torch.tensor([8.0, 1, 1, 0]) * scale).repeat(300).to(device)
    picks = sample_labor(csr, rows, weights, 1200, 3, 0, Noise(5, 5, 0.0))
    is_kept = Noise(5, 5, 0.0).of(torch.arange(1200)) < torch.tensor([1, 6 / 31, 6 / 31, 0]).repeat(300)
    assert picks.cols.tolist() == is_kept.nonzero().flatten().tolist()
    pair = picks.importances[picks.positions == is_kept.view(300, 4).sum(1).eq(2).nonzero()[0].item()]
    assert pair.tolist() == pytest.approx([96 / 79, 62 / 79])


@given(
    edges=edge_lists(counts=(0, 1, 3000), nodes=(1, 12)),
    fanout=st.sampled_from([1, 5, 400]),
    rounds=st.sampled_from([0, 1, -1]),
    is_weighted=st.booleans(),
    last_seed=st.sampled_from([3, 4]),
    direct_slots=st.sampled_from([0, 1 << 22]),
)
def test_the_picks_are_the_references(device, monkeypatch, edges, fanout, rounds, is_weighted, last_seed, direct_slots):
    tune(monkeypatch, device, direct_table_slots=direct_slots)
    weights = torch.rand(len(edges.rows)).sub(0.2).relu() ** 4 if is_weighted else None
    rows = torch.randint(edges.num_rows, (6,), dtype=edges.rows.dtype)
    rest = 1 << 20, fanout, rounds, Noise(3, last_seed, 0.4)
    found = sample_labor(
        ascending_csr(edges, device), rows.to(device), weights if weights is None else weights.to(device), *rest
    )
    expected = reference.sample_labor(ascending_csr(edges, "cpu"), rows, weights, *rest)
    torch.testing.assert_close([values.cpu() for values in found], list(expected), rtol=1e-5, atol=0)


@pytest.mark.parametrize("rounds", [0, -1])
@pytest.mark.parametrize(
    ("row", "weight", "cause"), [(2, 1, "nodes holds 2"), (1, -1, "is -1"), (1, math.nan, "is nan")]
)
def test_bad_values_are_named(device, rounds, row, weight, cause):
    weights = torch.tensor([1.0, 1, 1, weight], device=device)
    with pytest.raises(ValueError, match=cause):
        sample_labor(
            one_row_each([1, 3], device), torch.tensor([0, row], device=device), weights, 4, 1, rounds, Noise(0, 0, 0.0)
        )
