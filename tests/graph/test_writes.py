"""The public matrices share their arrays with the user, and see every write to them."""

import numpy as np
import pytest
import torch

from dgl_hip_ops import ops
from tests.support.writes import WRITES

each_write = pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)


def sums(matrix, device="cpu"):
    return ops.binary_reduce(matrix, "copy", "sum", torch.tensor([1.0, 10, 100], device=device)).tolist()


@each_write
@pytest.mark.parametrize("was_used", [False, True])
@pytest.mark.parametrize("kind", ["Coo", "Csr", "transpose"])
def test_a_reduction_sees_a_write(device, kind, was_used, write):
    rows, cols = torch.arange(3, device=device), torch.tensor([0, 0, 1], device=device)
    matrix = {
        "Coo": lambda: ops.Coo(rows, cols, 3, 3),
        "Csr": lambda: ops.Csr(torch.arange(4, device=device), cols, 3),
        "transpose": lambda: ops.Coo(cols, rows, 3, 3).T,
    }[kind]()
    assert not was_used or sums(matrix, device) == [11, 100, 0]
    write(cols, [2, 0, 1])
    assert sums(matrix, device) == [10, 100, 1]
    write(cols, [3, 0, 1])
    with pytest.raises(ValueError, match="holds 3"):
        sums(matrix, device)


@each_write
def test_conversions_and_picks_see_a_write(device, write):
    def seen():
        picks = ops.coo_row_wise_pick(coo, [0], ops.uniform_picker(-1))
        return coo.row_sorted, ops.coo_to_csr(coo).data.tolist(), picks.data.tolist()

    coo = ops.Coo(torch.tensor([0, 0, 1], device=device), [0, 1, 2], 3, 3, [5, 6, 7])
    assert seen() == (True, [5, 6, 7], [5, 6])
    write(coo.rows, [2, 0, 1])
    assert seen() == (False, [6, 7, 5], [6])
    write(coo.data, [1, 2, 3])
    assert seen() == (False, [2, 3, 1], [2])


def test_a_converted_matrix_is_the_callers_own(device):
    coo = ops.Coo(torch.tensor([2, 0, 1], device=device), [1, 0, 0], 3, 3)
    csr = ops.coo_to_csr(coo)
    for result in (ops.csr_transpose(csr).indices, ops.csr_to_coo(csr).rows, ops.coo_to_csr(coo.T).indices):
        result.zero_()
    assert sums(coo, device) == sums(csr, device) == [11, 100, 0]


def test_a_write_to_a_numpy_array():
    matrix = ops.Coo(np.arange(3), cols := np.array([0, 0, 1]), 3, 3)
    assert sums(matrix) == [11, 100, 0]
    cols[0] = 2
    assert sums(matrix) == [10, 100, 1]


def test_compiled_code_refuses_a_kept_matrix_that_was_written_to():
    matrix = ops.Coo(torch.arange(3), cols := torch.tensor([0, 0, 1]), 3, 3)
    total = torch.compile(lambda x: ops.binary_reduce(matrix, "copy", "sum", x), backend="aot_eager", fullgraph=True)
    for _ in range(2):
        assert total(torch.ones(3)).tolist() == [2, 1, 0]
    cols[0] = 2
    with pytest.raises(ValueError, match="were written to"):
        total(torch.ones(3))
