"""A program that never asks for fusion cannot tell that it happens. Each case also runs under fuse(False)."""

import cProfile
from concurrent.futures import ThreadPoolExecutor

import dgl
import pytest
import torch
from dgl import nn
from torch.nn import Linear, functional
from torch.utils.checkpoint import checkpoint
from torch.utils.dlpack import to_dlpack

from dgl_hip_ops.primitives.fused_messages import reference
from integration.fusion.helpers import EDGES, NODES, compare, offset, summed
from integration.fusion.test_hazards import Cube
from integration.helpers import random_graph
from integration.test_compilers import ours
from tests.support.tools import needs_jit_trace


def mlp(g, inputs, inplace=False):
    parts = Linear(inputs, 5), torch.nn.SiLU(inplace), Linear(5, 4), torch.nn.LayerNorm(4)
    return torch.nn.Sequential(*parts).to(g.device)


@pytest.mark.parametrize("inplace", [False, True])
def test_the_dense_layer_of_a_whole_module_moves_to_the_nodes(inplace, log):
    def program(g):
        layer = mlp(g, 12, inplace)
        y = summed(g, lambda e: layer(torch.cat([e.src["x"], e.dst["x"], e.src["x"] - e.dst["x"]], 1)))
        return y, torch.autograd.grad(y.sin().sum(), [g.ndata["x"], *layer.parameters()])

    compare(program, log, "fused add, sub, add, add, silu and the store")


@pytest.mark.parametrize("kept", range(4), ids=["gathered", "cat", "inner", "message"])
def test_a_value_that_the_function_keeps_is_real_and_has_its_gradient(kept, log):
    def program(g):
        layer, values = mlp(g, 8), []

        def message(edges):
            both = torch.cat([edges.src["x"], edges.dst["x"]], 1)
            steps = edges.src["x"], both, (inner := layer(both)), inner * edges.src["other"].tanh()
            values.append(steps[kept])
            return (steps[-1] + edges.dst["other"]).tanh()

        g.ndata["other"] = g.ndata["x"].detach() * 2
        y, (value,) = summed(g, message), values
        assert type(value) is type(y)
        gradient = torch.autograd.grad(y.sin().sum(), value)
        with torch.no_grad():
            g.ndata["x"].add_(1), layer[0].weight.add_(1)
        return y, value, gradient

    compare(program, log, "add, tanh and the sum")


@pytest.mark.parametrize("use", ["sum", "cat", "both"])
def test_a_value_that_the_function_keeps_may_be_changed_before_the_backward_pass(use, log):
    def program(g):
        layer, kept = Linear(12, 4).to(g.device), []

        def message(edges):
            kept.extend([offset(edges), edges.src["x"] * 2 if use == "both" else 0])
            if use == "cat":
                return layer(torch.cat([edges.src["x"], edges.dst["x"], kept[0]], 1))
            return (kept[0] + kept[1] + edges.src["x"]).tanh().sigmoid()

        y = summed(g, message)
        kept[0] += 1
        kept[1] += 1
        return torch.autograd.grad(y.sin().sum(), [g.ndata["x"], layer.weight], materialize_grads=True)

    compare(program, log, "add and the sum" if use == "cat" else "tanh, sigmoid and the sum")


def test_a_value_that_leaves_by_an_exception_is_real(log):
    def message(edges):
        raise ValueError(offset(edges))

    def program(g):
        with pytest.raises(ValueError) as caught:
            summed(g, message)
        return torch.from_dlpack(to_dlpack(caught.value.args[0]))

    compare(program, log, "outliving")


def test_edges_that_the_function_keeps_have_real_features(log):
    def program(g):
        batches = []
        y = summed(g, lambda edges: batches.append(edges) or (edges.src["x"] * edges.dst["other"]).tanh())
        assert type(batches[0].src["x"]) is type(batches[0].dst["x"]) is type(y)
        return batches[0].dst["x"], torch.autograd.grad(y.sin().sum(), batches[0].src["x"])

    compare(lambda g: g.ndata.update(other=g.ndata["x"].detach()) or program(g), log, "fused mul, tanh and the sum")


def force(energy, by):
    return torch.autograd.grad(energy.sum(), by, create_graph=True)[0]


def after_a_change_through_data(edges):
    scale = torch.ones(4, device=edges.src["x"].device)
    first = edges.src["x"] + scale
    scale.data.mul_(3)
    return first * (edges.dst["x"] + scale)


def changed_in_place(edges):
    value = edges.src["x"] + edges.dst["x"]
    before = value * 2
    assert value.relu_() is value
    edges.src["x"].add_(1)
    return before + value + edges.src["x"] + (value * 3).detach_()


def changed_behind_a_later_value(edges):
    value = offset(edges)
    later, of_a_view = value * 2 + 1, value.view(-1, 2, 2) + 1
    value.data.mul_(3)
    value.register_hook(lambda gradient: gradient * 5)
    return value.relu_() + later + of_a_view.flatten(1)


def activated_in_place(edges):
    value, viewed = offset(edges), offset(edges)
    earlier, view = value + 1, viewed.view(-1, 2, 2)
    assert functional.leaky_relu(value, inplace=True) is value
    functional.relu(viewed, inplace=True), functional.relu(edges.src["x"], inplace=True)
    return earlier + force(value.sin(), value) + view.flatten(1) + edges.src["x"]


def transposed_behind_a_view(edges):
    value, viewed = offset(edges).view(-1, 2, 2) * 2, offset(edges).view(-1, 2, 2)
    views = value.view(-1, 4), viewed.view(-1, 4)
    value.transpose_(1, 2), viewed.transpose_(1, 2)
    return views[0] * views[1]


def given_as_data(edges):
    value = torch.empty(0, device=edges.src["x"].device)
    value.data = offset(edges)
    return value * edges.src["x"]


def with_attributes(edges):
    result = offset(edges)
    result.value = result.region = 3
    return (result * result.value).sin() + result.region


def in_a_thread(edges):
    with ThreadPoolExecutor(1) as pool:
        value = pool.submit(torch.tanh, offset(edges)).result()
    return force(value.sigmoid() * value, value)


class Tagged(torch.Tensor):
    pass


MESSAGES = {
    "a change behind a later value": changed_behind_a_later_value,
    "a new shape behind a view": transposed_behind_a_view,
    "activations in place": activated_in_place,
    "a value that replaces another's memory": given_as_data,
    "attributes": with_attributes,
    "a thread": in_a_thread,
    "a subclass": lambda e: offset(e).as_subclass(Tagged).sin().as_subclass(torch.Tensor),
    "float32 before a cast": lambda e: (offset(e) + 3 * 2**22 - 3 * 2**22).double(),
    "a gradient by a gather": lambda e: force(offset(e).exp().cumsum(1), e.src["x"]),
    "a gradient by a step": lambda e: force((step := offset(e)).tanh().norm(dim=1), step),
    "a gradient through a custom function": lambda e: force(Cube.apply((step := offset(e)) / 3), step),
    "jvp": lambda e: torch.func.jvp(torch.sin, (offset(e),), (e.src["x"] * 2,))[1],
    "grad": lambda e: torch.func.grad(lambda value: value.sin().sum())(offset(e)),
    "vmap": lambda e: torch.vmap(torch.outer)(offset(e), e.src["x"]),
    "a closure in vmap": lambda e: torch.vmap(lambda k, x=offset(e): x * k)(e.data["w"][:2]).sum(0),  # noqa: B008
    "a checkpoint": lambda e: checkpoint(torch.sin, offset(e), use_reentrant=False) * e.src["x"],
    "an extension": lambda e: e.src["x"] * torch.from_dlpack(to_dlpack(offset(e))),
    "a change through data": after_a_change_through_data,
    "changes in place": changed_in_place,
    "a cast that is meant": lambda e: e.src["x"].bfloat16().float() - e.src["x"],
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MESSAGES)
def test_what_runs_unfused_runs_once(name, log):
    def program(g):
        calls = []
        y = summed(g, lambda edges: calls.append(edges.src["x"].shape) or MESSAGES[name](edges))
        assert len(calls) == 1
        return y, torch.autograd.grad(y.sin().sum(), g.ndata["x"])

    compare(program, log, "edge tensor" if "cast" not in name and "data" not in name else "and the sum")


@pytest.mark.filterwarnings("ignore")
def test_torch_func_where_a_profiler_leaves_no_watch(log):
    def program(g):
        with cProfile.Profile():
            return summed(g, MESSAGES["jvp"])

    compare(program, log, "edge tensor")


def test_a_widening_cast_rounds_its_gradient(log):
    def program(g):
        g.ndata["half"] = x = g.ndata["x"].half()
        y = summed(g, lambda e: (e.src["half"] + e.dst["half"]).float() - e.src["half"].float() - e.dst["half"].float())
        return torch.autograd.grad(y, x, torch.rand_like(y) * 100)

    compare(program, log, "float, sub and the sum")


def test_what_our_operators_call_does_not_end_the_fusing(monkeypatch, log):
    """A kernel's first launch runs a compiler, which calls C functions of its own."""
    monkeypatch.setattr(
        reference, "run_pass", lambda *args, run=reference.run_pass: to_dlpack(args[3][0]) and run(*args)
    )
    g = ours(random_graph(NODES, EDGES))
    summed(g, lambda edges: (offset(edges).bfloat16().sin() + edges.src["x"]).tanh())
    assert "fused sub, bfloat16 and the store" in log() and "fused add, tanh and the sum" in log()


@pytest.mark.filterwarnings("ignore")
@needs_jit_trace
def test_a_gradient_through_torchscript(log):
    def program(g):
        traced = torch.jit.trace(lambda value: value.sin() * value, torch.ones(1, device=g.device))
        return summed(g, lambda edges: force(traced((step := offset(edges)) * 2) + step, step))

    compare(program, log, "edge tensor")


class Keeping(torch.nn.Module):
    def forward(self, x):
        self.kept = x
        return x.relu()


@pytest.mark.parametrize("how", ["module", "method"])
def test_what_a_part_of_a_layer_keeps_stays_as_it_was(how, log):
    def program(g):
        layer, keeping = nn.GATv2Conv(4, 3, 2, allow_zero_in_degree=True).to(g.device), Keeping()
        layer(g, g.ndata["x"])
        if how == "module":
            layer.attn_drop = keeping
        else:
            layer.attn_drop.forward = keeping.forward
        gradients = torch.autograd.grad(layer(g, g.ndata["x"]).sin().sum(), [keeping.kept, layer.attn])
        layer.attn.data.add_(1)
        return keeping.kept, gradients

    compare(program, log, "softmax")


def test_an_edge_value_that_a_hook_makes_inside_a_layer_is_real_afterwards(log):
    def program(g):
        layer, kept = nn.GATv2Conv(4, 3, 2, allow_zero_in_degree=True).to(g.device), []
        layer.fc_dst.register_forward_hook(lambda _, __, h: kept.extend([h, dgl.ops.u_mul_v(g, h, h)]))
        layer(g, g.ndata["x"])
        kept[0].data.add_(1)
        assert type(kept[0]) is type(kept[1])
        return kept[1]

    compare(program, log, "softmax")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("how", ["in place", "compiled"])
def test_a_part_of_a_layer_may_be_replaced(how, log):
    def program(g):
        layer = nn.EdgeConv(4, 3, allow_zero_in_degree=True).to(g.device)
        layer(g, g.ndata["x"])
        if how == "compiled":
            layer.theta = torch.compile(torch.nn.Sequential(layer.theta), fullgraph=True, backend="eager")
        else:
            layer.phi = torch.nn.Sequential(torch.nn.ReLU(inplace=True), layer.phi)
        return layer(g, g.ndata["x"] * 1)

    compare(program, log, "and the max")


def test_a_parameter_that_torch_does_not_save_may_be_changed_before_the_backward_pass(log):
    def program(g):
        layer = nn.AGNNConv(allow_zero_in_degree=True).to(g.device)
        y = layer(g, g.ndata["x"].detach())
        layer.beta.detach().add_(1)
        return torch.autograd.grad(y.sin().sum(), layer.beta)

    compare(program, log, "softmax")


@pytest.mark.parametrize(
    "make", [lambda: nn.GINEConv(Linear(4, 4)), lambda: nn.EGNNConv(4, 5, 4, 4)], ids=["GINE", "EGNN"]
)
def test_edge_features_may_be_changed_before_the_backward_pass(make, log):
    def program(g):
        layer, x = make().to(g.device), g.ndata["x"]
        e = (leaf := torch.randn(EDGES, 4).to(g.device).requires_grad_()) * 1
        y = layer(g, x, edge_feat=e) if isinstance(layer, nn.GINEConv) else layer(g, x, x.detach(), edge_feat=e)[0]
        e += 1
        return torch.autograd.grad(y.sin().sum(), [x, leaf, next(layer.parameters())])

    compare(program, log, "fused")
