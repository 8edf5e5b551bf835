import pytest
import torch
from hypothesis import given

from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.lookup import find_degrees, find_endpoints, find_pairs
from tests.support.graphs import ascending_csr, edge_lists
from tests.support.variants import combinations


def variants(tuning):
    return combinations()


@pytest.fixture
def ids(device):
    return lambda *values: torch.tensor(values, dtype=torch.int64, device=device)


@pytest.fixture
def csr(ids):
    """The edges 2 -> 1, 0 -> 3, 0 -> 1 and 0 -> 3."""
    return Csr(ids(0, 3, 3, 4), ids(1, 3, 3, 1), ids(2, 1, 3, 0), 4)


def test_by_hand(ids, csr):
    ends = find_endpoints(ids(2, 0, 0, 0), ids(1, 3, 1, 3), ids(1, 0, 4, -2), False)
    assert [end.tolist() for end in ends] == [[0, 2, -1, -1], [3, 1, -1, -1]]
    assert find_degrees(csr.indptr, ids(2, 1, 0), "v").tolist() == [1, 0, 3]
    assert find_pairs(csr, 4, ids(0), ids(3, 2, 1), False).tolist() == [1, -1, 2]
    assert find_pairs(csr, 4, ids(2, 0), ids(1), True).tolist() == [0, 2]
    assert find_pairs(csr, 4, ids(2), ids(), True).tolist() == []


@pytest.mark.parametrize("bad", [-1, 4, 2**40])
def test_an_id_out_of_range_is_named(ids, csr, bad):
    for name, call in {
        "the edge id array": lambda: find_endpoints(csr.indices, csr.indices, ids(0, bad), True),
        "rows": lambda: find_degrees(csr.indptr, ids(0, bad), "rows"),
        "u": lambda: find_pairs(csr, 4, ids(0, bad), ids(1), False),
        "v": lambda: find_pairs(csr, 4, ids(0), ids(1, bad), False),
    }.items():
        with pytest.raises(ValueError, match=f"^{name} holds {bad},"):
            call()


def test_a_missing_edge_is_named(ids, csr):
    with pytest.raises(ValueError, match=r"\(0, 2\) does not form a valid edge"):
        find_pairs(csr, 4, ids(0), ids(3, 2, 0), True)


@given(edges=edge_lists(counts=(0, 1, 700), nodes=(1, 30)))
def test_each_pair_gives_its_first_edge(device, edges):
    pairs = list(zip(edges.rows.tolist(), edges.cols.tolist(), strict=True))
    asked = torch.cartesian_prod(torch.arange(edges.num_rows), torch.arange(edges.num_cols)).to(edges.rows.dtype)
    found = find_pairs(ascending_csr(edges, device), edges.num_cols, *asked.T.contiguous().to(device), False)
    assert found.tolist() == [pairs.index(pair) if pair in pairs else -1 for pair in map(tuple, asked.tolist())]
