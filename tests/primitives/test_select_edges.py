import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.select_edges import consecutive_edges, drop_edges, submatrix, unlisted_keys
from tests.support.device import tune
from tests.support.graphs import ascending_csr, edge_lists
from tests.support.variants import combinations


def variants(tuning):
    return combinations(table_key_t="u32") + combinations(index_t="i64", table_key_t="u64")


def as_tuples(arrays):
    return list(zip(*(ids.tolist() for ids in arrays), strict=True))


@pytest.fixture
def ids(device):
    return lambda *values: torch.tensor(values, dtype=torch.int64, device=device)


def test_by_hand(ids):
    src, dst = ids(0, 1, 1, 1), ids(1, 0, 1, 2)
    csr = Csr(ids(0, 1, 4, 4), dst, None, 4)
    assert as_tuples(drop_edges(src, dst, ids(3, 0, 3), "eids")) == [(1, 0, 1), (1, 1, 2)]
    assert as_tuples(drop_edges(src, dst, None, "")) == [(0, 1, 0), (1, 0, 1), (1, 2, 3)]
    assert as_tuples(submatrix(csr, ids(2, 1), ids(2, 0, 2), 2**40)) == [(1, 1, 1), (1, 2, 3)]
    assert as_tuples(consecutive_edges(csr, src, dst, False)) == [(0, 2), (0, 3), (2, 1), (2, 3)]
    assert as_tuples(consecutive_edges(csr, src, dst, True)) == [(0, 1), (0, 2), (0, 3), (1, 0), (2, 1), (2, 3)]


@pytest.mark.parametrize(
    ("listed", "kept"), [((), [0, 1, 2, 3, 4]), ((2**40, 7, 2**40), [1, 3, 4]), ((-1, 0), [0, 1, 2])]
)
def test_unlisted_keys_may_be_any_int64(ids, listed, kept):
    assert unlisted_keys(ids(2**40, 5, 2**40, -1, 0), ids(*listed)).tolist() == kept
    assert unlisted_keys(ids(), ids(*listed)).tolist() == []


@pytest.mark.parametrize("bad", [-1, 3])
def test_an_id_out_of_range_is_named(ids, bad):
    csr = Csr(ids(0, 1, 3, 3), ids(1, 0, 2), None, 3)
    with pytest.raises(ValueError, match=f"eids holds {bad}"):
        drop_edges(csr.indices, csr.indices, ids(0, bad), "eids")
    for rows, cols in ((ids(0, bad), ids(0)), (ids(0), ids(bad, 0))):
        with pytest.raises(ValueError, match=f"nodes holds {bad}"):
            submatrix(csr, rows, cols, 3)


@given(edges=edge_lists(counts=(0, 1, 5000), nodes=(1, 60)), direct_slots=st.sampled_from([0, 1 << 22]))
def test_what_is_kept_stays_in_order(device, monkeypatch, edges, direct_slots):
    tune(monkeypatch, device, direct_table_slots=direct_slots)
    every = as_tuples([edges.rows, edges.cols, torch.arange(len(edges.rows))])
    gone, rows, cols = (
        torch.randperm(count, dtype=edges.rows.dtype)[:size]
        for count, size in ((len(every), 300), (edges.num_rows, 40), (edges.num_cols, 12))
    )
    left = drop_edges(edges.rows.to(device), edges.cols.to(device), gone.to(device), "eids")
    assert as_tuples(left) == [every[id] for id in sorted(set(range(len(every))) - set(gone.tolist()))]

    inside = submatrix(ascending_csr(edges, device), rows.to(device), cols.to(device), edges.num_cols)
    row_at, col_at = ({node: at for at, node in enumerate(nodes.tolist())} for nodes in (rows, cols))
    expected = sorted((row_at[u], v, id) for u, v, id in every if u in row_at and v in col_at)
    assert as_tuples(inside) == [(row, col_at[v], id) for row, v, id in expected]
