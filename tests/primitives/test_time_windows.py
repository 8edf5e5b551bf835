import torch
from hypothesis import given
from hypothesis import strategies as st

from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.time_windows import Timing, time_windows
from dgl_hip_ops.sampling.temporal import csc_by_time
from tests.support.graphs import ID_DTYPES, SEEDS
from tests.support.variants import combinations

LEAST, MOST = -(2**63), 2**63 - 1


def variants(tuning):
    return combinations()


def test_by_hand(device):
    indptr, times = torch.tensor([0, 4, 4, 6], device=device), torch.tensor([1, 3, 3, 8, LEAST, MOST], device=device)
    rows, limits = torch.tensor([0, 0, 1, 2, 2], device=device), torch.tensor([3, 0, 9, LEAST, MOST], device=device)

    def windows(inclusive, most):
        return time_windows(Csr(indptr, times, None, 6), rows, limits, Timing(times, False, inclusive, most)).tolist()

    assert windows(True, -1) == [0, 3, 0, 0, 4, 4, 4, 5, 4, 6]
    assert windows(False, -1) == [0, 1, 0, 0, 4, 4, 4, 4, 4, 5]
    assert windows(True, 1) == [2, 3, 0, 0, 4, 4, 4, 5, 5, 6]


@given(dtype=ID_DTYPES, edges=st.sampled_from([0, 1, 200]), by_column=st.booleans(), seed=SEEDS)
def test_a_window_has_just_the_early_edges(device, dtype, edges, by_column, seed):
    torch.manual_seed(seed)
    (src, dst), rows, limits = torch.randint(9, (2, edges)), torch.randint(9, (20,)), torch.randint(-1, 12, (20,))
    given_times = torch.randint(10, (9 if by_column else edges,))
    times = given_times[src] if by_column else given_times
    csc = csc_by_time(src.to(device, dtype), dst.to(device, dtype), 9, times.to(device))
    timing = Timing(given_times.to(device) if by_column else times.to(device)[csc.edge_ids], by_column, True, -1)
    bounds = time_windows(csc, rows.to(device, dtype), limits.to(device), timing).view(-1, 2).tolist()
    for row, limit, (begin, end) in zip(rows, limits, bounds, strict=True):
        assert sorted(csc.edge_ids[begin:end].tolist()) == ((dst == row) & (times <= limit)).nonzero()[:, 0].tolist()
