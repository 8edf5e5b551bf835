"""Point clouds match stock DGL, whose order of a point's neighbours depends on the algorithm."""

import dgl
import pytest
import torch
from dgl.geometry import farthest_point_sampler
from dgl.transforms.functional import knn

from integration.helpers import assert_same

pytestmark = pytest.mark.filterwarnings("ignore")


def described(g):
    return (
        sorted(zip(*(ids.tolist() for ids in g.edges()), strict=True)),
        g.batch_num_nodes().tolist(),
        g.batch_num_edges().tolist(),
    )


@pytest.mark.parametrize("algorithm", ["bruteforce-blas", "bruteforce-sharemem", "kd-tree", "nn-descent"])
@pytest.mark.parametrize(("dist", "exclude_self"), [("euclidean", False), ("cosine", True)])
def test_graphs_of_nearest_neighbours(device, algorithm, dist, exclude_self):
    x = torch.randn(2, 9, 3)
    for build in (
        lambda x, how: dgl.knn_graph(x, 3, how, dist, exclude_self),
        lambda x, how: dgl.knn_graph(x[0].T.contiguous().T, 3, how, dist, exclude_self),
        lambda x, how: dgl.segmented_knn_graph(x.flatten(0, 1), 3, [5, 13], how, dist, exclude_self),
    ):
        assert described(build(x.to(device), algorithm)) == described(build(x, "bruteforce"))


def test_k_is_clamped_to_the_smallest_segment_with_a_warning(device):
    x = torch.randn(7, 2)
    with pytest.warns(dgl.base.DGLWarning, match="only 2 points"):
        g = dgl.segmented_knn_graph(x.to(device), 4, [2, 5], exclude_self=True)
    assert described(g) == described(dgl.segmented_knn_graph(x, 4, [2, 5], exclude_self=True))


def test_queries_of_their_own(device):
    x, y, sizes = torch.randn(12, 2), torch.randn(5, 2), torch.tensor([4, 8], dtype=torch.int32)
    actual, expected = (knn(3, x.to(where), sizes, y.to(where), sizes // 2 - sizes // 8) for where in (device, "cpu"))
    assert (sorted(actual.T.tolist()), actual.dtype) == (sorted(expected.T.tolist()), expected.dtype)


@pytest.mark.parametrize(("self_loop", "p"), [(False, 2), (True, 2), (False, 1)])
@pytest.mark.parametrize("r", [3, 2**0.5, 3**0.5, 0.1])
def test_a_radius_graph_keeps_the_points_on_its_boundary(kernel_device, launched, self_loop, p, r):
    def built(x):
        g, distances = dgl.radius_graph(x.requires_grad_().T, r, p, self_loop, get_distances=True)
        return g.num_nodes(), *g.edges(), distances, torch.autograd.grad(distances.sum(), x)[0] if self_loop else None

    x = torch.randint(5, (3, 30)).float()
    assert_same(built(x.to(kernel_device)), built(x), kernel_device)
    assert ("write_near" in launched) == (p == 2)


def test_farthest_points(device):
    clouds = torch.randn(3, 40, 3)
    assert_same(farthest_point_sampler(clouds.to(device), 9, 4), farthest_point_sampler(clouds, 9, 4), device)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: dgl.knn_graph(x, 0), "k must be from 1"),
        (lambda x: dgl.knn_graph(x, 7, "nn-descent"), "the 6 points"),
        (lambda x: dgl.knn_graph(x[:0], 1), "at least one point"),
        (lambda x: dgl.knn_graph(x, 1, "ball-tree"), "algorithm must be"),
        (lambda x: dgl.segmented_knn_graph(x, 1, [3, 4]), "sum to its 6 points"),
        (lambda x: knn(1, x, [6], x[:, :1], [6]), "same segments, width and type"),
        (lambda x: farthest_point_sampler(x[None], 7), "at least the 7 picks"),
        (lambda x: farthest_point_sampler(x[None], 2, 6), "start_idx must be"),
    ],
)
def test_bad_input_is_named(device, call, message):
    with pytest.raises(dgl.DGLError, match=message):
        call(torch.ones(6, 2, device=device))
