"""Fused results are as near to float64's as unfused ones are, whatever cancels and in any precision."""

import contextlib
import copy
import functools
import itertools
import random
from unittest import mock

import dgl
import dgl.function as fn
import pytest
import torch
from torch.nn import Linear, functional

from dgl_hip_ops import fuse
from dgl_hip_ops.fusion import typed
from integration.test_compilers import ours
from tests.support.device import tune

NODES, EDGES, WIDTH = 60, 900, 8
PRECISIONS = ["float32", "bfloat16", "float16", "autocast", pytest.param("tf32", marks=pytest.mark.gpu)]
# Offsets under which the noise keeps a few bits.
OFFSETS = {"float32": 4e6, "bfloat16": 100, "float16": 500, "autocast": 1000, "tf32": 1000}


def clusters(offset):
    """A graph, and features that are far from 0 and from those of other clusters. Edges stay within a cluster."""
    src, step = torch.randint(NODES, (EDGES,)), torch.randint(NODES // 3, (EDGES,)) * 3
    centres = offset * torch.tensor([1, -0.7, 0.4])[torch.arange(NODES) % 3, None]
    return ours(dgl.graph((src, (src + step) % NODES), num_nodes=NODES)), centres + torch.randn(NODES, WIDTH)


@contextlib.contextmanager
def precision_of(name, device):
    before = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = name == "tf32"
    try:
        with torch.autocast(device.type, torch.bfloat16, name == "autocast"):
            yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


def assert_as_accurate(call, layers, g, inputs, precision):
    """Compares the result and each gradient of call(layers, g, *inputs), all from the same rounded inputs."""
    dtype = getattr(torch, precision, torch.float32) if "16" in precision else torch.float32
    layers, inputs = layers.to(g.device, dtype), [x.to(g.device, dtype) for x in inputs]

    def run(is_fused, exact):
        copies = copy.deepcopy(layers).to(torch.float64 if exact else dtype)
        leaves = [x.to(torch.float64 if exact else dtype, copy=True).requires_grad_() for x in inputs]
        with precision_of("" if exact else precision, g.device), contextlib.nullcontext() if is_fused else fuse(False):
            y = call(copies, g.local_var(), *leaves)
        seed = torch.randint(-4, 5, y.shape, generator=torch.Generator().manual_seed(0)).to(y) / 64
        return [y, *torch.autograd.grad(y, [*leaves, *copies.parameters()], seed, materialize_grads=True)]

    for fused, unfused, exact in zip(run(True, False), run(False, False), run(False, True), strict=True):
        assert fused.dtype is unfused.dtype
        if unfused.isfinite().all():  # float16 may overflow
            errors = [(found.double() - exact).norm() for found in (fused, unfused)]
            rounding = max(torch.finfo(dtype).eps, 2**-8 * (precision == "autocast"), 2**-11 * (precision == "tf32"))
            assert errors[0] <= 2 * errors[1] + 2 * rounding * exact.norm()


def by_message(message, reducer=fn.sum):
    def call(layers, g, x, *e):
        g.ndata["x"] = x
        g.edata.update(dict(zip("e", e, strict=False)))
        g.update_all(lambda edges: {"m": message(layers, edges.src["x"], edges.dst["x"], *e)}, reducer("m", "y"))
        return g.ndata["y"]

    return call


def opposed():
    """It takes the difference of the two halves of its input."""
    layer = Linear(2 * WIDTH, WIDTH)
    layer.weight.data[:, WIDTH:] = -layer.weight.data[:, :WIDTH]
    return layer


def square():
    return Linear(WIDTH, WIDTH)


CANCELLING = {
    "difference": (square, by_message(lambda layer, u, v: layer(u - v)), "sub, add and the sum"),
    "cat": (opposed, by_message(lambda layer, u, v: layer(torch.cat([u, v], 1))), "add, add and the sum"),
    "cat of a difference": (opposed, by_message(lambda f, u, v: f(torch.cat([u - v, v - u], 1))), "add and the sum"),
    "EdgeConv": (
        lambda: dgl.nn.EdgeConv(WIDTH, WIDTH, allow_zero_in_degree=True),
        lambda layer, g, x: layer(g, x),
        "sub, add, add and the max",
    ),
}


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", CANCELLING)
def test_a_dense_layer_on_relative_positions(name, precision, log):
    (make, call, fused), (g, x) = CANCELLING[name], clusters(OFFSETS[precision])
    layer = make()
    if name == "EdgeConv":  # or this term would hide the other's error
        torch.nn.init.zeros_(layer.phi.weight)
    assert_as_accurate(call, layer, g, [x], precision)
    assert fused in log() and "forced" not in log()


def test_a_huge_feature_that_all_nodes_share_hides_no_other(log):
    g, x = clusters(0)
    assert_as_accurate(CANCELLING["difference"][1], square(), g, [x.index_fill(1, torch.tensor(0), 1e30)], "float32")
    assert "sub, add and the sum" in log()


TYPED = {
    "RelGraphConv": (lambda: dgl.nn.RelGraphConv(WIDTH, WIDTH, 2, self_loop=False), lambda f, g, x, t: f(g, x, t)),
    "HGTConv": (lambda: dgl.nn.HGTConv(WIDTH, 4, 2, 1, 2, 0.0), lambda f, g, x, t: f(g, x, t[:NODES] * 0, t)),
}


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", TYPED)
def test_a_typed_layer_in_16_bits(name, precision, log):
    (make, call), (g, x) = TYPED[name], clusters(0)
    types = torch.arange(EDGES, device=g.device) % 2
    assert_as_accurate(lambda layer, g, x: call(layer, g, x, types), make(), g, [x], precision)
    assert "and the sum" in log()


def test_a_typed_layers_gradient_is_not_summed_in_16_bits(log):
    """The sum over the hub's edges is beyond float16, but each gradient is within it."""
    g, types = ours(dgl.graph((torch.zeros(EDGES).long(), torch.arange(EDGES) % NODES))), torch.zeros(EDGES).long()
    layer = TYPED["RelGraphConv"][0]().to(g.device, torch.float16)
    torch.nn.init.constant_(layer.linear_r.W, 2**-6)
    x = torch.full((NODES, WIDTH), 2**-3, dtype=torch.float16, device=g.device, requires_grad=True)
    loss = layer(g, x, types.to(g.device)).float().sum() * 128
    of_x, of_weights = torch.autograd.grad(loss, [x, layer.linear_r.W])
    assert of_x[0].eq(EDGES * 128 * WIDTH / 64).all() and of_weights[0].eq(EDGES * 128 / 8).all()
    assert "and the sum" in log()


@pytest.mark.parametrize("name", TYPED)
def test_a_jacobian_of_a_typed_layer_in_one_call(name, monkeypatch):
    (make, call), (g, x) = TYPED[name], clusters(0)
    layer, types = make().to(g.device), torch.arange(EDGES, device=g.device) % 2
    jacobian = functools.partial(torch.autograd.functional.jacobian, lambda x: call(layer, g, x, types)[:2, 0])
    monkeypatch.setattr(typed, "_products", on_nodes := mock.Mock(wraps=typed._products))
    found = jacobian(x.to(g.device), vectorize=True)
    torch.testing.assert_close(found, fuse(False)(jacobian)(x.to(g.device)), rtol=1e-4, atol=1e-4)
    assert on_nodes.called


ATTENTION = {
    "DotGatConv": lambda: dgl.nn.DotGatConv(WIDTH, 16, 2, allow_zero_in_degree=True),
    "GATv2Conv": lambda: dgl.nn.GATv2Conv(WIDTH, 16, 2, allow_zero_in_degree=True),
}


@pytest.mark.parametrize(("name", "scale"), [("DotGatConv", 1e3), ("DotGatConv", 1e5), ("GATv2Conv", 1e7)])
def test_attention_on_features_that_are_not_normalized(name, scale, kernel_device, monkeypatch, log):
    tune(monkeypatch, kernel_device, fuse_scores_from_edges=1)
    g, x = ours(dgl.to_simple(dgl.rand_graph(NODES, EDGES // 4))), torch.randn(NODES, WIDTH) * scale
    assert_as_accurate(lambda layer, g, x: layer(g, x), ATTENTION[name](), g, [x], "float32")
    assert "softmax, mul and the sum" in log()


@pytest.mark.gpu
def test_a_product_has_the_precision_that_was_set_where_it_was_written(log):
    def message(layer, u, v):
        with precision_of("float32", u.device):
            return layer(u)

    (g, x), layer = clusters(0), Linear(WIDTH * 8, 64).cuda()
    expected = fuse(False)(by_message(message))(layer, g, x := x.repeat(1, 8).cuda())
    with precision_of("tf32", g.device):
        torch.testing.assert_close(by_message(message)(layer, g, x), expected, rtol=1e-5, atol=1e-5)
    assert "forced" not in log()


def random_message(seed):
    """A function of four square layers, the sources', the destinations' and the edges' features."""

    def message(layers, u, v, e):
        choose, values = random.Random(seed), [u - v, u, e]

        def other():
            return choose.choice(values)

        def dense(x):
            return choose.choice(layers)(x)

        def joined(*parts):
            weight = torch.cat([layer.weight for layer in layers[: len(parts)]], 1)
            return functional.linear(torch.cat(parts, 1), weight, layers[0].bias)

        starts = [lambda: u - v, lambda: dense(u - v), lambda: dense(u) - dense(v), lambda: joined(v, u - v, e)]
        steps = [
            lambda x: x + other(),
            lambda x: x * other().tanh(),
            lambda x: x / (e.square() + 1),
            lambda x: x * choose.random() - (v - u),
            lambda x: choose.choice([torch.sigmoid, functional.silu, functional.gelu, functional.elu, torch.sin])(x),
            lambda x: x - x.mean(1, keepdim=True),
            lambda x: e * (x * e).sum(1, keepdim=True),
            lambda x: x.float().to(x.dtype) if x.itemsize < 8 else x,
            dense,
            lambda x: joined(x, v - u),
        ]
        values.append(choose.choice(starts)())
        for _ in range(choose.randint(1, 4)):
            values.append(choose.choice(steps)(values[-1]))
        return values[-1] + (u - v)

    return message


@pytest.mark.parametrize("precision", PRECISIONS)
def test_random_message_functions(precision, log):
    wanted = 6 if torch.cuda.is_available() else 13  # on a GPU, each compiles several kernels
    for seed in itertools.takewhile(lambda _: log().count("fused") < wanted, range(30)):
        torch.manual_seed(seed)
        g, x = clusters(OFFSETS[precision] * (seed % 2))
        call = by_message(random_message(seed), [fn.sum, fn.mean, fn.max][seed % 3])
        layers = torch.nn.ModuleList([square() for _ in range(4)])
        assert_as_accurate(call, layers, g, [x, torch.randn(EDGES, WIDTH)], precision)
    assert log().count("fused") >= wanted
