import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgl_hip_ops.primitives.number_endpoints import number_endpoints
from tests.support import oracles
from tests.support.graphs import edge_lists
from tests.support.variants import combinations


def variants(tuning):
    return combinations(table_key_t="u32") + combinations(index_t="i64", table_key_t="u64")


def test_by_hand(device):
    src, dst, ids = (torch.tensor(values, device=device) for values in ([7, 2, 9], [2, 5, 7], [2, 0]))
    assert [ids.tolist() for ids in number_endpoints(src, dst, None, 10)] == [[7, 2, 9, 5], [0, 1, 2], [1, 3, 0]]
    assert [ids.tolist() for ids in number_endpoints(src, dst, ids, 2**40)] == [[9, 7, 2], [0, 1], [1, 2]]
    for bad in (ids - 1, ids + 1):
        with pytest.raises(ValueError, match=r"the edge id array holds (-1|3),"):
            number_endpoints(src, dst, bad, 10)


@given(edges=edge_lists(counts=(0, 1, 3000), nodes=(1, 2000)), limit=st.sampled_from([2000, 2**30]))
def test_numbering_matches_the_oracle(device, edges, limit):
    ids = torch.randperm(len(edges.rows), dtype=edges.rows.dtype)[:2500]
    found = number_endpoints(edges.rows.to(device), edges.cols.to(device), ids.to(device), limit)
    src, dst = edges.rows[ids].tolist(), edges.cols[ids].tolist()
    nodes, number = oracles.number_by_first_appearance([], src + dst)
    assert [ids.tolist() for ids in found] == [nodes, [number[u] for u in src], [number[v] for v in dst]]
