import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgl_hip_ops import ops
from tests.support import oracles
from tests.support.graphs import edge_lists
from tests.support.variants import combinations


def variants(tuning):
    return combinations(table_key_t="u32") + combinations(index_t="i64", table_key_t="u64")


def test_by_hand(device):
    edges = ops.Coo(torch.tensor([7, 2, 9, 7], device=device), [2, 5, 5, 5], 10, 10)
    block, sources = ops.to_block(edges, [5, 3, 2])
    assert (sources.tolist(), block.rows.tolist(), block.cols.tolist()) == ([5, 3, 2, 7, 9], [3, 2, 4, 3], [2, 0, 0, 0])
    assert (block.num_rows, block.num_cols) == (5, 3)


@given(
    edges=edge_lists(counts=(0, 1, 300, 6000), nodes=(1, 40, 3000)),
    include=st.booleans(),
    spacing=st.sampled_from([1, 2**19, 2**40]),
)
def test_numbering_matches_the_oracle(device, edges, include, spacing):
    """The wider spacings make the table a hashed one, with 32-bit and 64-bit keys."""
    spacing = min(spacing, 2**19) if edges.rows.dtype is torch.int32 else spacing
    rows, cols, count = edges.rows * spacing, edges.cols * spacing, max(edges.num_rows, edges.num_cols) * spacing
    seeds = torch.cat([cols.unique(), cols[:3], rows[:2]]).flip(0)
    block, sources = ops.to_block(ops.Coo(rows.to(device), cols.to(device), count, count), seeds.to(device), include)
    nodes, number = oracles.number_by_first_appearance(seeds.tolist() if include else [], rows.tolist())
    _, position = oracles.number_by_first_appearance(seeds.tolist(), [])
    assert (sources.tolist(), sources.dtype) == (nodes, rows.dtype)
    assert block.rows.tolist() == [number[row] for row in rows.tolist()]
    assert block.cols.tolist() == [position[col] for col in cols.tolist()]


@pytest.mark.parametrize("count", [10, 2**30])
@pytest.mark.parametrize(
    ("seeds", "message"),
    [
        ([2], "dst_nodes lacks node 5"),
        ([], "lacks node 2"),
        ([2, 5, 2**30], "dst_nodes holds 1073741824"),
        ([-3], "holds -3"),
    ],
)
def test_bad_destinations_are_named(device, count, seeds, message):
    with pytest.raises(ValueError, match=message):
        ops.to_block(ops.Coo(torch.tensor([5, 2], device=device), [2, 5], count, count), seeds)
