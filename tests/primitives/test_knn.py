import pytest
import torch

from dgl_hip_ops.primitives.knn import knn


def variants(tuning):
    return [{"scalar_t": kind, "QUERIES": tuning.knn_queries} for kind in ("float", "double")]


def test_by_hand(device):
    points = torch.tensor([0, 1, 3, torch.nan, 5, 5, 5], device=device)[:, None]
    nearest = [[0, 1, 2], [1, 0, 2], [2, 1, 0], [0, 1, 2], [4, 5, 6], [4, 5, 6], [4, 5, 6]]
    assert knn(points, points, [4, 3], [4, 3], 3, False).tolist() == nearest
    assert knn(points, points, [4, 3], [4, 3], 1, True).flatten().tolist() == [1, 0, 1, 0, 5, 4, 4]


@pytest.mark.parametrize(
    ("k", "dims", "dtype"), [(1, 1, torch.float32), (66, 17, torch.float32), (7, 3, torch.float64)]
)
def test_it_finds_what_sorting_all_distances_finds(device, k, dims, dtype):
    sizes, query_sizes = [70, 66, 300], [35, 0, 2]
    points, queries = (torch.randint(9, (sum(counts), dims)).to(dtype) for counts in (sizes, query_sizes))
    expected = [
        (some[:, None] - segment).square().sum(2).argsort(dim=1, stable=True)[:, :k] + start
        for segment, some, start in zip(points.split(sizes), queries.split(query_sizes), (0, 70, 136), strict=True)
    ]
    assert (
        knn(points.to(device), queries.to(device), sizes, query_sizes, k, False).tolist()
        == torch.cat(expected).tolist()
    )


@pytest.mark.parametrize("k", [3, 70])
def test_a_short_segment_is_filled_with_minus_one(device, k):
    points, queries = torch.tensor([[5.0], [1], [2]], device=device), torch.zeros(3, 1, device=device)
    assert knn(points, queries, [2, 0, 1], [1, 1, 1], k, False).tolist() == [
        found + [-1] * (k - len(found)) for found in ([1, 0], [], [2])
    ]
    assert knn(points, points, [2, 1], [2, 1], k, True)[:, :2].tolist() == [[1, -1], [0, -1], [-1, -1]]
