import itertools

import pytest
import torch

from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.sample_non_edges import Draws, sample_non_edges
from tests.support.variants import combinations


def variants(tuning):
    return combinations(table_key_t=("u32", "u64"))


def pairs(device, num_dst, draws, dtype=torch.int64):
    """Drawn around the edges 0 -> 1, 0 -> 2 and 2 -> 0."""
    indptr, indices = (torch.tensor(ids, dtype=dtype, device=device) for ids in ([0, 2, 2, 3], [1, 2, 0]))
    src, dst = sample_non_edges(Csr(indptr, indices, None, 3), num_dst, draws)
    return list(zip(src.tolist(), dst.tolist(), strict=True))


def test_by_hand(device):
    assert sorted(pairs(device, 3, Draws(500, 99, False, False, 1))) == [(1, 0), (1, 2), (2, 1)]
    assert len(pairs(device, 3, Draws(500, 99, True, False, 1))) == 6
    assert len(pairs(device, 3, Draws(500, 99, False, True, 1))) == 99
    assert pairs(device, 3, Draws(0, 0, False, False, 1)) == []


@pytest.mark.parametrize(("num_dst", "dtype"), [(900, torch.int64), (2**24, torch.int64), (2**31 - 1, torch.int32)])
def test_the_pairs_are_the_first_distinct_draws(device, num_dst, dtype):
    """The wider ranges make the table a hashed one, with 32-bit and 64-bit keys."""
    drawn = pairs(device, num_dst, Draws(3000, 3000, True, True, 5), dtype)
    distinct = pairs(device, num_dst, Draws(3000, 1500, True, False, 5), dtype)
    assert distinct == list(itertools.islice(dict.fromkeys(drawn), 1500))
