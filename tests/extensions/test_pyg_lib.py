"""The stand-in for pyg-lib's operators, against cases worked by hand and brute force."""

import pytest
import torch

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.extensions.pyg_lib import graphs, ops, partition
from tests.support.device import accelerator, count_waits
from tests.support.tools import needs_jit_script

LINE = [[0.0], [4], [1], [9], [20], [22]]


@pytest.fixture
def tensor(place):
    return lambda values, **options: torch.tensor(values, device=place, **options)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64, torch.int64])
def test_neighbours_in_short_and_empty_clouds(tensor, dtype):
    x, y = tensor(LINE).to(dtype), tensor([[3.0], [7], [0], [23]]).to(dtype)
    ptr_x, ptr_y = tensor([0, 4, 4, 6, 6]), tensor([0, 2, 3, 4], dtype=torch.int32)
    assert ops.knn(x, y, 3, ptr_x, ptr_y).tolist() == [[0, 0, 0, 1, 1, 1, 3, 3], [1, 2, 0, 3, 1, 2, 5, 4]]
    assert ops.radius(x, y, 3, ptr_x, ptr_y).tolist() == [[0, 0, 1, 3], [1, 2, 3, 5]]
    assert ops.radius(x, x, 4.5, max_num_neighbors=1, ignore_same_index=True)[1].tolist() == [1, 0, 0, 5, 4]
    assert ops.nearest(y, x).tolist() == [1, 3, 0, 5]
    assert ops.knn(x, y, 10**12).shape == (2, 24)


def test_no_points(tensor):
    x, none = tensor(LINE), tensor(LINE)[:0]
    for points, queries, ptr in ((x, none, None), (none, x, None), (none, none, tensor([0]))):
        assert ops.knn(points, queries, 2, ptr, ptr).shape == ops.radius(points, queries, 1, ptr, ptr).shape == (2, 0)
    assert ops.fps(none, tensor([0])).tolist() == ops.grid_cluster(none, tensor([1.0])).tolist() == []


def test_cosine_ranks_by_angle(place):
    x, y = torch.randn(40, 5) * torch.rand(40, 1) * 1e-6, torch.randn(6, 5)
    expected = torch.cosine_similarity(y[:, None], x, 2, eps=0).topk(4).indices
    assert ops.knn(x.to(place), y.to(place), 4, cosine=True)[1].tolist() == expected.flatten().tolist()


def test_farthest_points_of_each_cloud(tensor):
    x, ptr = tensor(LINE, requires_grad=True), tensor([0, 4, 4, 6])
    assert ops.fps(x, ptr, 0.6, False).tolist() == [0, 3, 1, 4, 5]
    assert len(ops.fps(x.repeat(5, 1)[:25], tensor([0, 25]), 0.28)) == 7  # in float64, 25 * 0.28 rounds up to 8
    starts = [tuple(ops.fps(x, ptr, 0.1).tolist()) for _ in range(50)]
    assert set(starts) == {(first, second) for first in range(4) for second in (4, 5)}


def test_voxels(tensor):
    pos = tensor([[0.0, 0], [11, 9], [2, 8], [2, 2], [8, 3]])
    assert ops.grid_cluster(pos, tensor([5.0, 5])).tolist() == [0, 5, 3, 0, 1]
    assert ops.grid_cluster(pos, tensor([5.0, 5]), tensor([-1.0, -1]), tensor([18.0, 14])).tolist() == [0, 10, 4, 0, 1]


def test_graclus_pairs_along_the_heavy_edges(tensor):
    rowptr, col = tensor([0, 2, 4, 6, 8, 8]), tensor([1, 2, 0, 3, 0, 3, 1, 2])
    assert ops.graclus_cluster(rowptr, col, tensor([1, 2, 1, 2, 2, 1, 2, 1])).tolist() == [0, 1, 0, 1, 4]


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(("p", "q", "shares"), [(1, 1, [1, 1, 1]), (0.5, 4, [8, 4, 1])])
def test_walks_follow_their_law_and_stay_at_a_dead_end(tensor, dtype, p, q, shares):
    """From 0 to 1, and then back to 0, on to 0's neighbour 2, or away to the dead end 3."""
    rowptr, col = tensor([0, 2, 5, 7, 7], dtype=dtype), tensor([2, 1, 3, 0, 2, 1, 0], dtype=dtype)
    torch.manual_seed(1)
    walks = graphs.random_walk(rowptr, col, tensor([0] * 3000), 4, p, q).cpu()
    assert (walks.shape, walks.dtype) == ((3000, 5), torch.int64)
    counts = walks[walks[:, 1] == 1, 2].bincount()[[0, 2, 3]]
    torch.testing.assert_close(counts / counts.sum(), torch.tensor(shares) / sum(shares), atol=0.05, rtol=0)
    assert (walks[walks[:, 2] == 3, 2:] == 3).all()
    torch.manual_seed(1)
    assert graphs.random_walk(rowptr, col, tensor([0] * 3000), 4, p, q).tolist() == walks.tolist()
    assert graphs.random_walk(tensor([0, 0]), col[:0], tensor([0]), 2, p, q).tolist() == [[0, 0, 0]]


def test_products_by_segment(place, tensor):
    rows, matrices, bias = (torch.randn(shape).to(place).requires_grad_() for shape in ((5, 3), (3, 3, 2), (3, 2)))
    expected = torch.cat([rows[:2] @ matrices[0] + bias[0], rows[2:] @ matrices[2] + bias[2]])
    for ptr in (tensor([0, 2, 2, 5]), torch.tensor([0, 2, 2, 5])):
        actual = ops.segment_matmul(rows, ptr, matrices, bias)
        torch.testing.assert_close(actual, expected)
        gradients = (
            torch.autograd.grad(out.sum(), (rows, matrices, bias), retain_graph=True) for out in (actual, expected)
        )
        torch.testing.assert_close(*gradients)
    torch.testing.assert_close(ops.grouped_matmul([rows[:2]], [matrices[0]], [bias[0]]), [expected[:2]])


def test_softmax_and_sort(tensor):
    assert ops.softmax_csr(tensor([[3.0, 3, 7]]), tensor([0, 2, 2, 3]), -1).tolist() == [[0.5, 0.5, 1]]
    assert [part.tolist() for part in ops.index_sort(tensor([2, 0, 2]))] == [[0, 2, 2], [1, 0, 2]]


def spline_layer(x: torch.Tensor, pseudo: torch.Tensor, weight: torch.Tensor, sizes: torch.Tensor):
    basis, index = ops.spline_basis(pseudo, sizes, torch.ones_like(sizes, dtype=torch.uint8), 1)
    return ops.spline_weighting(x, weight, basis, index)


@pytest.mark.parametrize("autocast", [False, True])
def test_splines_interpolate_the_weights(place, tensor, autocast):
    x, weight = tensor([[1.0], [2]], requires_grad=True), tensor([[[10.0]], [[20]], [[40]]], requires_grad=True)
    with torch.autocast("cuda" if place.type == "cuda" else "cpu", torch.bfloat16, enabled=autocast):
        out = spline_layer(x.bfloat16() if autocast else x, tensor([[0.25], [0.75]]), weight, tensor([3]))
    assert out.tolist() == [[15], [60]]
    assert [part.flatten().tolist() for part in torch.autograd.grad(out.sum(), (x, weight))] == [
        [15, 30],
        [0.5, 1.5, 1],
    ]


@pytest.mark.gpu
def test_a_spline_layer_waits_only_once():
    device = accelerator()
    arguments = (*(torch.rand(shape, device=device, requires_grad=True) for shape in ((9, 4), (9, 2), (25, 4, 3))),)
    sizes = torch.tensor([5, 5], device=device)
    spline_layer(*arguments, sizes)
    assert count_waits(device, lambda: spline_layer(*arguments, sizes).sum().backward()) == 0


def point_layer(pos: torch.Tensor, weight: torch.Tensor, ptr: torch.Tensor, sizes: torch.Tensor):
    centers = pos[ops.fps(pos, ptr, 0.5, False)]
    pairs = torch.cat([ops.knn(pos, centers, 2), ops.radius(pos, centers, 0.4)], 1)
    return spline_layer(pos[pairs[1]], centers[pairs[0]], weight, sizes)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "compile_",
    [
        pytest.param(lambda function: torch.jit.script(function), marks=needs_jit_script),
        lambda function: torch.compile(function, backend="aot_eager"),
    ],
    ids=["script", "compile"],
)
def test_compilers_take_the_operators(compile_):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    inputs = [torch.rand(shape, device=device, requires_grad=True) for shape in ((12, 2), (9, 2, 3))]
    rest = torch.tensor([0, 5, 12], device=device), torch.tensor([3, 3], device=device)
    outs = compile_(point_layer)(*inputs, *rest), point_layer(*inputs, *rest)
    torch.testing.assert_close(*((out, *torch.autograd.grad(out.square().sum(), inputs)) for out in outs))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, t: ops.knn(x, x, 0), "k must be at least 1"),
        (lambda x, t: ops.knn(x, x.repeat(1, 2)), "as many coordinates"),
        (lambda x, t: ops.knn(x, x, 1, t([0, 7]), t([0, 6])), "ptr_x must rise from 0 to the 6 points"),
        (lambda x, t: ops.knn(x, x, 1, t([0, 2, 6])), "needs a batch vector too"),
        (lambda x, t: ops.radius(x, x, -1), "r must be positive"),
        (lambda x, t: ops.nearest(x, x, t([0, 2, 6]), t([0, 6, 6])), "cloud 1 has points in x, but none in y"),
        (lambda x, t: ops.fps(x, t([0, 4, 2, 6])), "ptr must rise"),
        (lambda x, t: ops.fps(x, t([0, 6]), 1.5), "ratio must be"),
        (lambda x, t: ops.grid_cluster(x, t([0.0])), "make no grid"),
        (lambda x, t: ops.grid_cluster(x, t([1.0, 1])), "size must have a value for each of 1"),
        (lambda x, t: ops.graclus_cluster(t([0, 1]), t([1])), "col holds 1"),
        (lambda x, t: graphs.random_walk(t([0, 2]), t([0]), t([0]), 1), "indptr holds 2"),
        (lambda x, t: graphs.random_walk(t([0, 1]), t([0]), t([1]), 1), "seed holds 1"),
        (lambda x, t: graphs.random_walk(t([0, 1]), t([0]), t([0]), 1, 0), "p and q must be positive"),
        (lambda x, t: ops.spline_basis(x, t([0]), t([1])), "kernel_size must be positive"),
        (lambda x, t: ops.spline_basis(x, t([3]), t([1]), 4), "degree must be"),
        (lambda x, t: ops.spline_basis(x, t([3, 3]), t([1, 1])), r"must be \(E, D\)"),
        (lambda x, t: spline_layer(x, x / 23, x[:2, None], t([5])), "weight_index holds 4"),
        (lambda x, t: ops.segment_matmul(x, t([1, 7]), x[:1, None]), "ptr holds 7"),
        (lambda x, t: ops.segment_matmul(x, t([0, 5]), x[:1, None]), "sum to the 6 rows"),
    ],
)
def test_bad_input_is_named(tensor, call, message):
    with pytest.raises(InputError, match=message):
        call(x := tensor(LINE), tensor)
    assert x.tolist() == LINE


def test_what_is_left_out_is_named():
    with pytest.raises(AttributeError, match=r"not for pyg_lib\.ops\.sampled_add"):
        ops.sampled_add(1, 2)
    with pytest.raises(NotImplementedError, match="metis with node_weight"):
        partition.metis(torch.tensor([0, 0]), torch.zeros(0).long(), 2, node_weight=torch.ones(1))
