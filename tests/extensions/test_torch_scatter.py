"""The stand-in for torch_scatter gives what a loop over the groups gives."""

import math
from functools import partial

import numpy as np
import pytest
import torch

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.extensions import torch_scatter as ours
from tests.support.device import accelerator, count_waits
from tests.support.tools import needs_jit_script

INDEX, INDPTR = [0, 0, 2, 2, 2, 3], [0, 2, 2, 5, 6]
BY_GROUP = {
    "sum": lambda x: x.sum(1),
    "mean": lambda x: x.sum(1) / max(x.shape[1], 1),
    "mul": lambda x: x.prod(1),
    "max": lambda x: x.amax(1) if x.numel() else x.sum(1),
    "min": lambda x: x.amin(1) if x.numel() else x.sum(1),
    "logsumexp": lambda x: x.logsumexp(1) if x.numel() else x.sum(1),
}


def by_loop(src, reduce):
    return torch.stack([BY_GROUP[reduce](group) for group in src.split([2, 0, 3, 1], 1)], 1)


def with_gradient(function, src):
    out = function(src := src.detach().requires_grad_())
    out += 1  # programs change these results in place
    return out.cpu(), torch.autograd.grad(out.sin().sum(), src)[0].cpu()


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("rows", [1, 2], ids=["shared ids", "ids for each row"])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_the_three_forms_agree_with_a_loop(place, reduce, rows, dtype):
    src = torch.randn(3, 6, 2).transpose(0, 2)
    index, indptr = (torch.tensor([ids] * rows, dtype=dtype, device=place) for ids in (INDEX, INDPTR))
    for function in (
        lambda x: ours.scatter(x, index if rows > 1 else index[0], -2, reduce=reduce),
        lambda x: ours.segment_coo(x, index, reduce=reduce),
        lambda x: ours.segment_csr(x, indptr, reduce=reduce),
    ):
        torch.testing.assert_close(
            with_gradient(function, src.to(place)), with_gradient(lambda x: by_loop(x, reduce), src)
        )


def test_products_and_composites_agree_with_a_loop(place):
    src, index = torch.randn(2, 6, 3), torch.tensor(INDEX, device=place)
    src[0, 2] = 0
    for function, expected in (
        (ours.scatter_mul, lambda x: by_loop(x, "mul")),
        (ours.scatter_logsumexp, lambda x: by_loop(x, "logsumexp")),
        (ours.scatter_log_softmax, lambda x: x - by_loop(x, "logsumexp")[:, INDEX]),
        (ours.scatter_softmax, lambda x: (x - by_loop(x, "logsumexp")[:, INDEX]).exp() * 1),
    ):
        actual = with_gradient(lambda x, function=function: function(x, index, 1), src.to(place))
        torch.testing.assert_close(actual, with_gradient(expected, src))
    deviations = ours.scatter_std(src.to(place), index, 1).cpu()
    torch.testing.assert_close(deviations[:, 2], src[:, 2:5].std(1))
    assert not deviations[:, [1, 3]].any()


def test_the_first_winner_takes_the_gradient_and_some_values_never_win(place):
    src = torch.tensor([3, 3, -math.inf, math.nan, 1, math.nan, math.inf], device=place, requires_grad=True)
    values, positions = ours.scatter_max(src, torch.tensor([0, 0, 1, 2, 2, 3, 5], device=place))
    assert (values.tolist(), positions.tolist()) == ([3, 0, 1, 0, 0, math.inf], [0, 7, 4, 7, 7, 6])
    assert torch.autograd.grad(values.sum(), src)[0].tolist() == [1, 0, 0, 0, 1, 0, 1]


@pytest.mark.parametrize("rows", [1, 2])
def test_the_backward_pass_keeps_no_values(place, rows):
    def gradient(function, changes):
        out = function(src := leaf * 1)
        src += changes
        return torch.autograd.grad(out.sin().sum(), leaf)[0].cpu()

    leaf = torch.randn(2, 6, 3).to(place).requires_grad_()
    index, indptr = (torch.tensor([ids] * rows, device=place) for ids in (INDEX, INDPTR))
    reducers = "sum", "mean", "max"
    for function in (
        *(partial(ours.segment_coo, index=index, reduce=reduce) for reduce in reducers),
        *(partial(ours.segment_csr, indptr=indptr, reduce=reduce) for reduce in reducers),
        lambda x: ours.gather_coo(x, index),
        lambda x: ours.gather_csr(x[:, :4], indptr),
        lambda x: ours.scatter_softmax(x, index, 1),
        lambda x: ours.scatter_logsumexp(x, index, 1),
    ):
        torch.testing.assert_close(gradient(function, 1), gradient(function, 0))
    expected = leaf.detach().cpu()[:, INDEX]
    torch.testing.assert_close(ours.gather_coo(leaf, index).cpu(), expected)


@pytest.mark.parametrize("size", [np.array(3), np.int32(3), torch.tensor(3)])
def test_complex_values_and_sizes_of_any_kind(size):
    src, index = torch.tensor([1j, 2, 4]), torch.tensor([0, 0, 1])
    assert ours.scatter_mean(src, index, dim_size=size).tolist() == [1 + 0.5j, 4, 0]
    assert ours.scatter_max(src.real, index, dim_size=size)[0].tolist() == [2, 4, 0]


def test_integers(place):
    src, index = torch.tensor([-3, 0, 2**60 + 1, 2**60], device=place), torch.tensor([0, 0, 2, 2], device=place)
    assert ours.scatter_mean(src, index).tolist() == [-2, 0, 2**60]
    assert ours.segment_mean_coo(src, index).tolist() == [-1, 0, 2**60]
    assert [part.tolist() for part in ours.scatter_min(src, index)] == [[-3, 0, 2**60], [0, 4, 3]]


def test_a_long_mean_in_bfloat16(place):
    src = torch.full((3000,), 3, dtype=torch.bfloat16, device=place)
    assert ours.scatter_mean(src, torch.zeros(3000, dtype=torch.int64, device=place)).tolist() == [3]
    assert ours.segment_mean_csr(src, torch.tensor([0, 3000], device=place)).tolist() == [3]


@pytest.mark.parametrize(
    ("reduce", "expected"),
    [("sum", [6, 2, 7]), ("mean", [3, 2, 7]), ("mul", [6, 2, 10]), ("max", [3, 2, 5]), ("min", [1, 2, 2])],
)
def test_out_takes_part(place, reduce, expected):
    src, out = torch.tensor([1.0, 3, 5], device=place, requires_grad=True), torch.full((3,), 2.0, device=place)
    assert ours.scatter(src, torch.tensor([0, 0, 2], device=place), out=out, reduce=reduce) is out
    assert out.tolist() == expected
    assert torch.autograd.grad(out.sum(), src)[0].any()


def test_offsets_need_not_cover_the_axis(place):
    src, indptr = torch.arange(1.0, 7, device=place), torch.tensor([1, 3, 3, 4], device=place)
    assert ours.segment_csr(src, indptr, out=torch.ones(3, device=place)).tolist() == [5, 0, 4]
    assert ours.segment_max_csr(src, indptr)[1].tolist() == [2, 6, 3]
    assert ours.gather_csr(src[:3], indptr).tolist() == [0, 1, 1, 3]
    assert ours.gather_csr(src[:3], indptr, out=-src).tolist() == [-1, 1, 1, 3, -5, -6]
    assert ours.gather_coo(src, indptr).tolist() == [2, 4, 4, 5]


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_no_values(place, reduce):
    src, index = torch.zeros(0, 2, device=place, requires_grad=True), torch.zeros(0, dtype=torch.int64, device=place)
    assert ours.scatter(src, index, 0, reduce=reduce).shape == (0, 2)
    for out in (ours.scatter(src, index, 0, None, 2, reduce), ours.segment_csr(src, index.new_zeros(3), None, reduce)):
        assert (out.tolist(), out.requires_grad) == ([[0, 0], [0, 0]], True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, ids: ours.scatter(x, ids([0, 3, 1]), dim_size=3), "index holds 3, but must be .* below 3"),
        (lambda x, ids: ours.scatter_max(x, ids([0, -1, 1])), "index holds -1"),
        (lambda x, ids: ours.scatter_softmax(x, ids([0, 2, 1]), dim_size=2), "index holds 2"),
        (lambda x, ids: ours.scatter(x, ids([0.0, 1, 1])), "int32 or int64"),
        (lambda x, ids: ours.scatter(x, ids([0, 1, 1]), reduce="any"), "reduce must be"),
        (lambda x, ids: ours.gather_coo(x, ids([0, 3])), "index holds 3"),
        (lambda x, ids: ours.segment_csr(x, ids([0, 2, 4])), "indptr holds 4"),
        (lambda x, ids: ours.segment_csr(x, ids([0, 2, 1, 3])), "must not decrease, but does after position 1"),
        (lambda x, ids: ours.segment_csr(x, ids([0, 3]), out=x), "out must have the shape"),
        (lambda x, ids: ours.gather_csr(x, ids([0, 3])), "one offset more than the 3"),
    ],
)
def test_bad_input_is_named(place, call, message):
    x = torch.ones(3, device=place)
    with pytest.raises(InputError, match=message):
        call(x, lambda ids: torch.tensor(ids, device=place))
    assert x.tolist() == [1, 1, 1]


def test_a_row_of_ids_is_checked_once_and_again_after_a_change():
    device = accelerator()
    x, edges = torch.ones(3, device=device), torch.tensor([[0, 5, 1], [0, 1, 1]], device=device)
    ours.scatter(x, edges[1], dim_size=2)
    assert count_waits(device, lambda: ours.scatter(x, edges[1], dim_size=2, reduce="max")) == 0
    with pytest.raises(InputError, match="holds 5"):
        ours.scatter(x, edges[0], dim_size=2)
    edges[1, 0] = 2
    with pytest.raises(InputError, match="holds 2"):
        ours.scatter(x, edges[1], dim_size=2)


def test_torch_func_takes_them(place):
    src, index, indptr = torch.randn(3, 6), torch.tensor(INDEX), torch.tensor(INDPTR)
    if place.type not in ("cpu", "cuda"):
        pytest.skip("torch.func cannot wrap the simulated device's tensors")
    src, index, indptr = src.to(place), index.to(place), indptr.to(place)
    sums = torch.func.vmap(lambda row: ours.segment_csr(row, indptr))(src)
    means = torch.func.jvp(lambda x: ours.scatter_mean(x, index), (src,), (src,))[1]
    torch.testing.assert_close((sums, means), (by_loop(src, "sum"), by_loop(src, "mean")))


def every_kind(src: torch.Tensor, index: torch.Tensor, indptr: torch.Tensor):
    return [
        ours.scatter(src, index, 0, None, 4, "max"),
        ours.scatter_softmax(src, index, 0, 4),
        ours.scatter_log_softmax(src, index, 0, 1e-12, 4),
        ours.scatter_logsumexp(src, index, 0, None, 4),
        ours.scatter_std(src, index, 0, None, 4),
        ours.gather_coo(ours.segment_coo(src, index, None, 4, "mean"), index),
        ours.gather_csr(ours.segment_csr(src, indptr), indptr, torch.zeros_like(src)),
    ]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "compile_",
    [
        pytest.param(lambda function: torch.jit.script(function), marks=needs_jit_script),
        lambda function: torch.compile(function, fullgraph=True, backend="aot_eager"),
    ],
    ids=["script", "compile"],
)
def test_compilers_take_every_kind(compile_):
    arguments = torch.randn(6, 2), torch.tensor(INDEX), torch.tensor(INDPTR)
    torch.testing.assert_close(compile_(every_kind)(*arguments), every_kind(*arguments))
