import pytest
import torch

from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.neighbor_matching import neighbor_matching
from tests.support.variants import combinations


def variants(_):
    return combinations()


def match(device, src, dst, count, weights=None, key=7):
    order = src.argsort(stable=True)
    arrays = (torch.searchsorted(src[order], torch.arange(count + 1)), dst[order], order)
    weights = None if weights is None else weights.double().to(device)
    return neighbor_matching(Csr(*(ids.to(device) for ids in arrays), len(src)), weights, key).cpu()


def test_the_heavy_sides_of_a_square_are_matched_and_loops_and_bad_weights_are_not(device):
    src, dst = torch.tensor([[0, 1, 2, 3, 4, 4, 4], [1, 2, 3, 0, 4, 5, 6]])
    weights = torch.tensor([1, 5, 1, 5, 9, -1, torch.nan]).repeat(2)
    for key in range(3):
        labels = match(device, torch.cat([src, dst]), torch.cat([dst, src]), 7, weights, key)
        assert labels.tolist() == [0, 1, 1, 0, 4, 5, 6]


@pytest.mark.parametrize(("count", "nnz"), [(0, 0), (3, 0), (70, 150), (20, 900)])
def test_a_matching_of_a_directed_graph_is_maximal_and_the_same_as_the_reference(device, count, nnz):
    torch.manual_seed(0)
    src, dst = torch.randint(max(count, 1), (2, nnz))
    labels = match(device, src, dst, count)
    sizes, edges = labels.bincount()[labels], set(zip(src.tolist(), dst.tolist(), strict=True))
    assert (sizes <= 2).all()
    assert not ((sizes[src] == 1) & (sizes[dst] == 1) & (src != dst)).any()
    assert all(u == v or (u < v and {(u, v), (v, u)} & edges) for v, u in enumerate(labels.tolist()))
    assert labels.equal(match("cpu", src, dst, count))
