"""A checkpoint's second run does what its first did, whatever else the program does to its edge values."""

import itertools

import dgl.function as fn
import pytest
import torch
from dgl import nn
from torch.nn import LazyLinear, functional
from torch.utils.checkpoint import checkpoint

from dgl_hip_ops import fuse
from integration.fusion.helpers import EDGES, NODES, compare, offset, summed
from integration.helpers import random_graph
from integration.test_compilers import ours

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def g():
    return ours(random_graph(NODES, EDGES))


def logs_at_first():
    calls = itertools.count()
    return lambda value: next(calls) or float(value.detach().norm())


def hooks_in_training():
    return lambda value: value.requires_grad and value.register_hook(lambda gradient: gradient)


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("make_look", [logs_at_first, hooks_in_training])
def test_a_look_at_a_value_in_one_run_changes_no_mask(g, make_look, is_reentrant, log):
    scale, look = torch.ones(1, device=g.device, requires_grad=True), make_look()

    def message(edges):
        look(value := edges.src["x"].abs() * scale)
        return functional.dropout(value)

    loss = checkpoint(lambda _: summed(g.local_var(), message), scale, use_reentrant=is_reentrant).sum()
    loss.backward()
    torch.testing.assert_close(scale.grad[0], loss, rtol=1e-4, atol=0)  # it is linear in the scale
    assert ("dropout forced" in log()) == is_reentrant


def test_fuse_inside_a_checkpoint_fuses_a_message_function(log):
    def program(g):
        y = checkpoint(fuse()(summed), g, lambda edges: offset(edges).tanh(), use_reentrant=False)
        return torch.autograd.grad(y.sin().sum(), g.ndata["x"])

    compare(program, log, "fused sub, tanh")


def test_a_layer_is_fused_under_a_checkpoint(log):
    def program(g):
        y = checkpoint(
            nn.GATv2Conv(4, 3, 2, allow_zero_in_degree=True).to(g.device), g, g.ndata["x"], use_reentrant=False
        )
        return torch.autograd.grad(y.sin().sum(), g.ndata["x"])

    compare(program, log, "softmax, mul and the sum")


def with_a_lazy_part(g):
    (layer := nn.EdgeConv(4, 4, allow_zero_in_degree=True)).theta = LazyLinear(4)
    return layer.to(g.device)


def with_a_lazy_reducer(g):
    dense = LazyLinear(4).to(g.device)

    def layer(g, x):
        with g.local_scope():
            g.ndata["x"] = x
            g.update_all(fn.copy_u("x", "m"), lambda nodes: {"y": dense(nodes.mailbox["m"]).tanh().sum(1)})
            return g.ndata["y"]

    return layer


@pytest.mark.parametrize("make", [with_a_lazy_part, with_a_lazy_reducer])
def test_what_is_lazy_may_be_called_twice_before_the_second_runs(g, make):
    layer, x = make(g), g.ndata["x"].requires_grad_()
    y = checkpoint(layer, g, checkpoint(layer, g, x, use_reentrant=False), use_reentrant=False)
    found = [torch.autograd.grad(out.sin().sum(), x) for out in (y, layer(g, layer(g, x)))]
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-3)
