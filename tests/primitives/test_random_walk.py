import pytest
import torch

from dgl_hip_ops.primitives.random_walk import node2vec_walk, random_walk
from dgl_hip_ops.primitives.random_walk.arguments import Relations, Walks
from tests.support import laws
from tests.support.device import tune
from tests.support.variants import combinations


def variants(tuning):
    return combinations(BLOCK=tuning.walk_block)


def relation(device, indptr, indices, edge_ids=None, weights=None):
    arrays = (indptr, indices, edge_ids, weights)
    return Relations(*([None if array is None else torch.as_tensor(array).to(device)] for array in arrays))


def walks(device, starts, length):
    return Walks(torch.tensor(starts, device=device), length, True, 7)


def test_walks_down_a_path_are_padded_after_its_end(device):
    path = relation(device, [0, 1, 2, 2], [1, 2], [1, 0])
    for traces in (
        random_walk(walks(device, [0, 2], 3), path, [0] * 3, None),
        node2vec_walk(walks(device, [0, 2], 3), path, [1.0, 1e-100, 1e-100]),
    ):
        assert [part.tolist() for part in traces] == [[[0, 1, 2, -1], [2, -1, -1, -1]], [[1, 0, -1], [-1] * 3], [0]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.bool, torch.int8])
def test_weighted_walks_are_the_same_whether_or_not_the_sums_are_stored(device, dtype, monkeypatch):
    torch.manual_seed(0)
    arrays = (
        [0, 300, 301, 301, 340],
        torch.randint(4, (340,)),
        torch.randperm(340),
        torch.randint(4, (340,)).to(dtype),
    )
    expected = random_walk(walks("cpu", [0, 1, 2, 3, 0], 3), relation("cpu", *arrays), [0] * 3, None)
    for rows in (0, 100):
        tune(monkeypatch, device, summed_rows_a_step=rows)
        traces = random_walk(walks(device, [0, 1, 2, 3, 0], 3), relation(device, *arrays), [0] * 3, None)
        assert [part.tolist() for part in traces] == [part.tolist() for part in expected]


@pytest.mark.parametrize("rows", [0, 100])
def test_only_bad_input_that_a_walk_meets_fails(device, rows, monkeypatch):
    tune(monkeypatch, device, summed_rows_a_step=rows)
    for bad in ([2, -1], [torch.nan, 1], [1, torch.inf], [1e308, 1e308]):
        loops = relation(device, [0, 1, 3], [0, 1, 1], None, torch.tensor([1, *bad], dtype=torch.float64))
        failed = [random_walk(walks(device, [start], 2), loops, [0, 0], None).failed.item() for start in (0, 1, 2, -1)]
        assert failed == [0, 1, 1, 1]


@pytest.mark.parametrize("weights", [None, [1.0, 3, 1, 2, 0, 1]])
@pytest.mark.parametrize("biases", [[1.0, 0.5, 0.25], [0.02, 0.1, 1.0], [1e-9, 2e-9, 3e-9]])
def test_the_law_of_node2vec(device, weights, biases):
    """From 0 to 1, and then back to 0, to 2 which has an edge to 0, or to 3 or 4 which have none."""
    graph = relation(device, [0, 1, 5, 6, 6, 6], [1, 0, 2, 3, 4, 0], None, weights)
    nodes = node2vec_walk(walks(device, [0] * 3000, 2), graph, biases).nodes
    shares = zip((0, 2, 3, 4), weights[1:5] if weights else [1] * 4, [*biases, biases[2]], strict=True)
    shares = {node: weight * bias for node, weight, bias in shares if weight}
    laws.assert_follows(nodes[:, 2].tolist(), {node: share / sum(shares.values()) for node, share in shares.items()})
