"""Expressions give the same fused and unfused. integration/ has the layers and the hazards."""

import logging
import math
import random

import pytest
import torch
from torch.nn import functional

from dgl_hip_ops import fuse
from dgl_hip_ops.fusion import scope
from dgl_hip_ops.fusion.deferred import Deferred
from dgl_hip_ops.fusion.formulas import FORMULAS
from dgl_hip_ops.fusion.messages import pass_messages, softmax_by_destination
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC
from tests.support.device import accelerator, tune
from tests.support.graphs import assert_close, random_edges


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(scope, "is_worthwhile", lambda _: True)


def gathered(relation, table, target):
    return pass_messages(relation, Message("copy", target, out_target=EDGE), table, None)


def reduced(relation, values, reduce="sum"):
    empty = {"max": -math.inf, "min": math.inf}.get(reduce, 0.0)
    return pass_messages(relation, Message("copy", EDGE, reduce=reduce, empty=empty), values, None)


CALLS = {
    **dict.fromkeys(["add", "sub", "subtract", "mul", "multiply", "div", "divide", "true_divide"], (0.5,)),
    **dict.fromkeys([f"__{side}{op}__" for op in ("add", "sub", "mul", "div", "truediv") for side in ("", "r")], (2,)),
    **dict.fromkeys(["maximum", "minimum", "clamp_min", "clamp_max"], (torch.tensor(1.0),)),
    **{"clamp": (-1, 1), "clip": (None, 1), "pow": (3,), "__pow__": (-0.5,), "to": (torch.float64,)},
    **{"softplus": (2, 1), "elu": (0.5,), "leaky_relu": (0.2,)},
}


SPECIAL = torch.tensor([-math.inf, -100, -2, -1, -0.3, 0, 0.4, 1, 6, 30, math.inf, math.nan])


def compare_on_special_values(function, count, device):
    """Each of `count` operands and the gradient take every value, in all combinations."""
    *operands, seed = torch.cartesian_prod(*[SPECIAL] * count, torch.tensor([0, 1.5, math.inf, math.nan])).T.to(device)
    operands = [x[:, None].clone().requires_grad_() for x in operands]
    ids = torch.arange(len(seed), device=device)
    relation = Adjacency.from_coo(ids, ids, len(ids), len(ids))
    with fuse():
        value = function(*[gathered(relation, x, SRC) for x in operands])
        assert type(value) is Deferred
        actual = reduced(relation, value.clone())
    # Strided, since torch's vector code for the CPU treats some NaN unlike its other code, and unlike a GPU.
    expected = function(*[x.expand(-1, 2).contiguous()[:, :1] for x in operands])
    found = [[y, *torch.autograd.grad(y, operands, seed[:, None].to(y.dtype))] for y in (actual, expected)]
    torch.testing.assert_close(*found, equal_nan=True, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("function", FORMULAS, ids=lambda function: function.__name__)
def test_each_formula_agrees_with_torch_at_kinks_nan_and_infinity(function):
    compare_on_special_values(lambda x: function(x, *CALLS.get(function.__name__, ())), 1, "cpu")


OF_TWO = {
    **{function.__name__: function for function in (torch.mul, torch.div, torch.sub, torch.maximum, torch.minimum)},
    **{function.__name__: function for function in (torch.clamp_min, torch.clamp_max)},
    "clamp": lambda x, y: x.clamp(-1, 1) + x.clamp(max=y),
    "powers": lambda x, y: x**0.5 + y**2,
    "inverse powers": lambda x, y: x**-1 + y**-2,
    "gelu": lambda x, y: functional.gelu(x, approximate="tanh") + functional.gelu(y),
    "gates": lambda x, y: functional.silu(x) + functional.elu(y, 0.5),
    "masked": lambda x, y: (x * y).clamp(-1, 1).sigmoid(),
    "casts": lambda x, y: (x.bfloat16().float() - x) + (y * 1000).half().float(),
}


@pytest.mark.parametrize("name", OF_TWO)
def test_two_operands_at_kinks_nan_and_infinity(name):
    compare_on_special_values(OF_TWO[name], 2, "cpu")


@pytest.mark.parametrize("name", ["maximum", "clamp", "gelu", "gates", "casts"])
def test_the_kernels_at_kinks_nan_and_infinity(kernel_device, name):
    compare_on_special_values(OF_TWO[name], 2, kernel_device)


def test_equal_products_cancel_exactly(device):
    ids, x = torch.arange(9, device=device), torch.randn(9, 16, device=device)
    relation = Adjacency.from_coo(ids, ids, 9, 9)
    with fuse():
        difference = gathered(relation, x, SRC) * 0.3 - gathered(relation, x, DST) * 0.3
        assert type(difference) is Deferred and not reduced(relation, difference).any()


def random_model(seed, device, dtype):
    """A result and its inputs. The same seed takes the same steps, whether or not they are fused."""
    choose, inputs = random.Random(seed), []
    torch.manual_seed(seed)
    edges = random_edges(choose.choice([40, 1100]), 7, 6, choose.choice(["even", "hub"]))
    relation = Adjacency.from_coo(edges.rows.to(device), edges.cols.to(device), 7, 6)
    heads, depth = choose.choice([(1, 5), (2, 4), (3, 3)])

    def new(*shape):
        inputs.append(torch.randn(shape, dtype=dtype).to(device).requires_grad_())
        return inputs[-1]

    def leaf():
        shape = choose.choice([(heads, depth)] * 4 + [(heads, 1), (1, depth), (1, 1)])
        target = choose.choice([SRC, SRC, DST, DST, EDGE])
        table = new(relation.sizes[target], *shape)
        return table if target == EDGE else gathered(relation, table, target)

    def wide(x):
        return x + gathered(relation, new(7, heads, depth), SRC)

    steps = [
        lambda x: x + choose.choice(values),
        lambda x: x * choose.choice(values).tanh(),
        lambda x: leaf() - x,
        lambda x: x / (leaf().square() + 1),
        lambda x: new(*choose.choice([(), (depth,), (1, heads, 1)])) * x * choose.random(),
        lambda x: choose.choice([torch.sigmoid, functional.silu, functional.elu, functional.leaky_relu, torch.sin])(x),
        lambda x: x.sum(-1, keepdim=True),
        lambda x: x.mean((1, 2))[:, None, None],
        lambda x: softmax_by_destination(relation, x) * leaf(),
        lambda x: (wide(x).flatten(1) * new(heads * depth)).view(-1, heads, depth),
        lambda x: functional.linear(
            torch.cat([wide(x), gathered(relation, new(6, heads, 2), DST)], -1), new(depth, depth + 2), new(depth)
        ),
        lambda x: pass_messages(relation, Message("dot", DST, EDGE, EDGE), new(6, x.shape[-1]), x),
    ]
    values = [leaf(), leaf()]
    for _ in range(choose.randint(1, 6)):
        values.append(choose.choice(steps)(values[-1]))
    reduce = choose.choice(["sum", "sum", "mean", "max", "min", None])
    out = (
        reduced(relation, wide(values[-1]) if reduce in ("max", "min") else values[-1], reduce)
        if reduce
        else values[-1]
    )
    return out.nan_to_num(0, 0, 0), inputs


def derivatives(out, inputs, order):
    found = [out]
    for _ in range(order):
        loss = sum(part.sin().sum() for part in found)
        found += torch.autograd.grad(loss, inputs, create_graph=True, materialize_grads=True)
    return torch.cat([part.flatten() for part in found])


def compare(seed, device, dtype, order):
    with fuse():
        fused = random_model(seed, device, dtype)
    assert_close(derivatives(*fused, order), derivatives(*random_model(seed, device, dtype), order), torch.float32)


@pytest.mark.parametrize("seed", range(30))
def test_random_expressions_and_their_first_and_second_derivatives(seed):
    compare(seed, torch.device("cpu"), torch.float64, 2)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(100, 112))
def test_random_expressions_on_the_gpu(seed):
    compare(seed, accelerator(), torch.float64, 1)


@pytest.mark.parametrize(("shape", "last_step"), [((64,), "sum"), ((2, 48), "max"), ((64,), "softmax")])
def test_features_that_do_not_interact_are_taken_in_sweeps(kernel_device, monkeypatch, caplog, shape, last_step):
    tune(monkeypatch, kernel_device, sweep_from_bytes=0, sweep_bytes=2)
    edges = random_edges(60, 7, 6)
    relation = Adjacency.from_coo(edges.rows.to(kernel_device), edges.cols.to(kernel_device), 7, 6)
    u, v, shared = inputs = [torch.randn(rows, *shape, device=kernel_device, requires_grad=True) for rows in (7, 6, 1)]

    def model():
        value = (gathered(relation, u, SRC) + gathered(relation, v, DST) * shared) * 0.5
        if last_step == "softmax":
            return reduced(relation, softmax_by_destination(relation, value) * gathered(relation, u, SRC)), inputs
        return reduced(relation, value, last_step).nan_to_num(0, 0, 0), inputs

    with fuse(), caplog.at_level(logging.DEBUG, "dgl_hip_ops.fusion"):
        fused = model()
    assert "fused mul, add, mul" in caplog.text and "forced" not in caplog.text
    assert_close(derivatives(*fused, 1), derivatives(*model(), 1))


def test_what_is_too_long_or_too_wide_is_split(caplog):
    relation = Adjacency.from_coo(*random_edges(9, 3, 3))
    x = torch.randn(3, 2000, dtype=torch.float64, requires_grad=True)

    def model():
        value = gathered(relation, x, SRC)
        for _ in range(300):
            value = value.tanh() + 0.1
        wide = gathered(relation, x, SRC).tanh() * gathered(relation, x, DST)
        return reduced(relation, value) + reduced(relation, wide.sum(1, keepdim=True)), [x]

    with fuse(), caplog.at_level(logging.DEBUG, "dgl_hip_ops.fusion"):
        fused = model()
    assert "fused tanh, add" in caplog.text
    assert "fits in no kernel" in caplog.text
    assert_close(derivatives(*fused, 1), derivatives(*model(), 1))
