import copy
import pickle

import pytest
import torch
from hypothesis import given

from dgl_hip_ops import ops
from dgl_hip_ops.primitives.coo_to_csr import launch
from dgl_hip_ops.runtime.tuning import tuning_for
from tests.support.device import tune
from tests.support.graphs import LAYOUTS, edge_lists, laid_out, random_edges
from tests.support.variants import combinations


def variants(tuning):
    sort = {"ITEMS": tuning.sort_items, "MAX_DIGIT_BITS": tuning.sort_digit_bits}
    return combinations(carry_t="u32", **sort) + combinations(index_t="i64", carry_t="u64", **sort)


def as_lists(csr):
    return csr.indptr.tolist(), csr.indices.tolist(), csr.data.tolist()


def stably_sorted(rows, cols, data, count):
    order = sorted(range(len(rows)), key=rows.__getitem__)
    ends = torch.tensor(rows, dtype=torch.int64).bincount(minlength=count).cumsum(0).tolist()
    return [0, *ends], [cols[i] for i in order], [data[i] for i in order]


def check_conversions(edges, device, layout="plain"):
    rows, cols = (laid_out(ids.to(device), layout) for ids in edges[:2])
    csr = ops.coo_to_csr(ops.Coo(rows, cols, edges.num_rows, edges.num_cols))
    assert as_lists(csr) == stably_sorted(rows.tolist(), cols.tolist(), range(len(rows)), edges.num_rows)
    assert {csr.indptr.dtype, csr.indices.dtype, csr.data.dtype} == {rows.dtype}
    back = ops.csr_to_coo(csr)
    assert (back.rows.tolist(), back.cols.tolist()) == (rows[csr.data].tolist(), cols[csr.data].tolist())
    assert as_lists(ops.csr_transpose(csr)) == stably_sorted(
        back.cols.tolist(), back.rows.tolist(), csr.data.tolist(), edges.num_cols
    )


def test_by_hand(device):
    coo = ops.Coo(torch.tensor([2, 0, 2, 0, 2], device=device), [1, 3, 0, 3, 1], 4, 4, data=[50, 51, 52, 53, 54])
    assert as_lists(ops.coo_to_csr(coo)) == ([0, 2, 2, 5, 5], [3, 3, 1, 0, 1], [51, 53, 50, 52, 54])


@pytest.mark.parametrize("small_entries", [tuning_for("").small_sort_size, 0])
@given(edges=edge_lists(counts=(0, 1, 300, 4096, 9000), nodes=(1, 2, 512, 513, 5000)), layout=LAYOUTS)
def test_conversions_are_stable(device, monkeypatch, small_entries, edges, layout):
    tune(monkeypatch, device, small_sort_size=small_entries)
    check_conversions(edges, device, layout)


def test_three_passes_and_nearly_empty_rows(device):
    check_conversions(random_edges(5000, 270_000, 3, dtype=torch.int32), device)


def test_more_tiles_than_one_round_of_the_scan(kernel_device):
    rows = torch.randint(4, (4096 * 1030,), dtype=torch.int32, device=kernel_device)
    csr = ops.coo_to_csr(ops.Coo(rows, rows, 4, 4))
    assert torch.equal(csr.data.long(), rows.argsort(stable=True))


def test_ids_carried_in_64_bits(kernel_device, monkeypatch):
    tune(monkeypatch, kernel_device, small_sort_size=0)
    monkeypatch.setattr(launch, "MAX_NARROW_COUNT", 0)
    check_conversions(random_edges(9000, 600, 700), kernel_device)


@pytest.mark.parametrize("last", [2**31, 2**40])
@pytest.mark.parametrize("small_entries", [tuning_for("").small_sort_size, 0])
def test_wide_column_ids(device, monkeypatch, small_entries, last):
    tune(monkeypatch, device, small_sort_size=small_entries)
    csr = ops.coo_to_csr(ops.Coo(torch.tensor([1, 0, 1], device=device), [last, 5, 0], 2, last + 1))
    assert as_lists(csr) == ([0, 1, 3], [5, last, 0], [1, 0, 2])


def test_sorted_rows_are_not_moved(device):
    coo = ops.Coo(torch.tensor([0, 0, 2], device=device), [1, 0, 0], 3, 2)
    assert ops.coo_to_csr(coo).indices.data_ptr() == coo.cols.data_ptr()


@pytest.mark.parametrize(
    ("rows", "cols", "row_sorted", "col_sorted", "csr_sorted"),
    [
        ([0, 0, 1], [0, 1, 0], True, True, True),
        ([0, 0, 1], [1, 0, 0], True, False, False),
        ([1, 0, 0], [0, 0, 1], False, False, True),
    ],
)
def test_flags_are_true(device, rows, cols, row_sorted, col_sorted, csr_sorted):
    coo = ops.Coo(torch.tensor(rows, device=device), cols, 2, 2)
    csr = ops.coo_to_csr(coo)
    assert (coo.row_sorted, coo.col_sorted, csr.sorted) == (row_sorted, col_sorted, csr_sorted)
    assert ops.csr_to_coo(csr).row_sorted
    assert ops.csr_transpose(csr).sorted


def test_no_nodes(device):
    assert as_lists(ops.coo_to_csr(ops.Coo(torch.zeros(0, dtype=torch.int64, device=device), [], 0, 0))) == (
        [0],
        [],
        [],
    )


@pytest.mark.parametrize(
    ("kind", "first", "rest", "message"),
    [
        (ops.Coo, [0, -1], ([0, 0], 2, 2), "rows holds -1"),
        (ops.Coo, [0, 1], ([0, -7], 2, 2), "cols holds -7"),
        (ops.Coo, [0, 2], ([0, 0], 2, 2), "rows holds 2, but must be at least 0 and below 2"),
        (ops.Coo, [0, 1], ([0], 2, 2), "equally long"),
        (ops.Coo, [0], ([2**31], 2, 2), "cols holds 2147483648, which does not fit in int32"),
        (ops.Coo, [0], ([0], 2, 2**31 + 1), "columns.*2147483649"),
        (ops.Coo, [0], ([0], 2, 2, [1, 2]), "data must have an id for each of 1"),
        (ops.Coo, [0], ([0], 2, 2, [-1]), "data holds -1"),
        (ops.Csr, [0, 2, 1, 2], ([0, 0], 2), r"indptr must not decrease, but has \[2, 1\]"),
        (ops.Csr, [0, 9], ([0, 0], 2), "indptr holds 9"),
        (ops.Csr, [1, 2], ([0, 0], 2), "runs from 1 to 2"),
        (ops.Csr, [], ([], 2), "indptr must have at least one"),
        (ops.Csr, [0, 2], ([0, 2], 2), "indices holds 2"),
    ],
)
def test_bad_matrices_are_named(device, kind, first, rest, message):
    with pytest.raises(ValueError, match=message):
        kind(torch.tensor(first, dtype=torch.int32, device=device), *rest)


@pytest.mark.parametrize("copy_of", [copy.deepcopy, lambda matrix: pickle.loads(pickle.dumps(matrix))])
def test_a_matrix_in_use_is_copied_without_its_caches(device, copy_of):
    coo, x = ops.Coo(torch.tensor([1, 0], device=device), [0, 2], 2, 3, [1, 0]), torch.tensor([3.0, 4.0], device=device)
    expected = ops.binary_reduce(coo, "copy", "none", x).tolist()
    assert ops.binary_reduce(copy_of(coo), "copy", "none", x).tolist() == expected
    assert as_lists(copy_of(ops.coo_to_csr(coo))) == ([0, 1, 2], [2, 0], [0, 1])


def test_a_matrix_from_a_later_version_is_refused():
    state = ops.Coo(torch.tensor([0]), [0], 1, 1).__getstate__() | {"version": 2}
    with pytest.raises(ValueError, match="format version 2"):
        ops.Coo.__new__(ops.Coo).__setstate__(state)
