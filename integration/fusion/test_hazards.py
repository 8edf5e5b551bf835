"""A deferred edge value behaves as the tensor would. Most cases run the same code fused and unfused."""

import copy
import math
import pickle

import dgl
import dgl.function as fn
import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from dgl_hip_ops import fuse
from dgl_hip_ops.fusion.deferred import Deferred
from integration.helpers import assert_same, random_graph
from integration.test_compilers import ours

CASES = []


def case(function):
    """It takes a graph and (nodes, 4) features that need a gradient, and returns a tensor."""
    CASES.append(function)
    return function


def on_edges(g, x):
    return dgl.ops.u_sub_v(g, x, x * x).tanh()


def total(g, values):
    return dgl.ops.copy_e_sum(g, values * 2)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0] ** 2 * gradient


@case
def no_rule(g, x):
    value = on_edges(g, x)
    return value.cumsum(0)[:30] + value[3] + value.T.sum() + total(g, value)


@case
def a_custom_function(g, x):
    return total(g, Cube.apply(on_edges(g, x)))


@case
def a_custom_function_differentiated_twice(g, x):
    return torch.autograd.grad(Cube.apply(on_edges(g, x)).sum(), x, create_graph=True)[0]


@case
def a_custom_function_after_a_change_in_place(g, x):
    value = on_edges(g, x) + 1
    value.mul_(3)
    return Cube.apply(value) / 100


@case
def a_custom_function_after_requires_grad(g, x):
    value = on_edges(g, x.detach())
    value.requires_grad_()
    Cube.apply(value).sum().backward()
    return total(g, value.grad) * x


@case
def torchscript_and_torch_func(g, x):
    trace = getattr(torch.jit, "trace", lambda function, example: function)  # torch 2.16 has none
    traced = trace(lambda value: value.sin() * value, torch.ones(1, device=g.device))
    return total(g, traced(on_edges(g, x)) + torch.vmap(torch.fliplr)(on_edges(g, x).view(-1, 2, 2)).flatten(1))


@case
def hooks(g, x):
    value, module = on_edges(g, x), torch.nn.Sigmoid()
    value.register_hook(lambda gradient: gradient * 3)
    module.register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] * 5,))
    return total(g, module(on_edges(g, x)) + value) + total(g, Cube.apply(value))


@case
def checkpoints_given_the_value(g, x):
    return sum(checkpoint(lambda v: total(g, v.exp()), on_edges(g, x), use_reentrant=how) for how in (False, True))


@case
def checkpoints_around_the_value(g, x):
    return sum(checkpoint(lambda x: total(g, on_edges(g, x)), x, use_reentrant=how) for how in (False, True))


@case
def checkpoints_that_return_the_value(g, x):
    return sum(total(g, checkpoint(fuse()(on_edges), g, x, use_reentrant=how)) for how in (False, True))


@case
def operands_changed_before_the_use(g, x):
    h, weights, scale = x * 1, g.edata["w"][:, None] * 1, x[0] * 1
    value = dgl.ops.u_add_v(g, h, h) + weights + scale
    h.relu_(), weights.zero_(), scale.add_(1)
    return total(g, value.sigmoid()) + dgl.ops.u_mul_e_sum(g, h, value)


@case
def the_value_changed_after_another_was_made_of_it(g, x):
    value = on_edges(g, x) + 1
    earlier, view = value + 1, value.view(-1, 2, 2)
    of_view = view * 3
    value /= 4
    value[0] = 7
    return total(g, earlier) + total(g, value) + total(g, view).flatten(1) + total(g, of_view).flatten(1)


@case
def a_view_changed(g, x):
    value = on_edges(g, x) + 1
    functional.relu(value.unsqueeze(1).sub_(1), inplace=True)
    return total(g, value)


@case
def the_result_changed(g, x):
    out = dgl.ops.u_mul_e_sum(g, x, dgl.ops.edge_softmax(g, dgl.ops.u_dot_v(g, x, x)))
    return out.relu_() + total(g, on_edges(g, x)).mul_(2)


@case
def used_after_its_scopes(g, x):
    with fuse(), g.local_scope():
        g.ndata["x"] = x
        g.apply_edges(fn.u_mul_v("x", "x", "m"))
        value = g.edata["m"]
    with fuse(False):
        return total(g, value)


@case
def its_gradient_when_asked_for_in_time(g, x):
    watched, used = on_edges(g, x), on_edges(g, x)
    later = watched * 2
    watched.retain_grad()
    energy = total(g, later).square().sum() + used.norm(dim=1).sum()
    forces = torch.autograd.grad(energy, [watched, used], create_graph=True)
    return total(g, forces[0] / 100 + forces[1])


@case
def grad_mode_differs(g, x):
    with torch.no_grad():
        constant = on_edges(g, x)
    value = on_edges(g, x)
    with torch.no_grad():
        cut = value * 2
    with torch.inference_mode():
        (other := on_edges(g, x)).sum()
    return total(g, constant * value + cut) + total(g, value) + other.mean().item()


@case
def rows_without_edges_or_finite_scores(g, x):
    g = dgl.graph(([0, 1, 2, 3, 4, 5], [0, 0, 1, 1, 2, 2]), num_nodes=30).to(g.device)
    offsets = torch.tensor([-math.inf, -math.inf, -math.inf, 0, math.nan, 0]).to(g.device)[:, None]
    scores = dgl.ops.u_dot_v(g, x.detach(), x.detach()) + offsets
    return dgl.ops.u_mul_e_sum(g, x, dgl.ops.edge_softmax(g, scores))


@case
def softmax_by_source_or_used_twice(g, x):
    weights = dgl.ops.edge_softmax(g, on_edges(g, x))
    return total(g, weights * weights.exp()) + total(
        g, dgl.ops.edge_softmax(g, on_edges(g, x), norm_by="src") * weights
    )


@case
def a_user_reducer_and_the_edges_ids(g, x):
    g.ndata["x"], g.ndata["id"] = x, g.nodes()

    def message(edges):
        assert len(edges) == 200 and torch.equal(edges.src["id"], edges.edges()[0])
        return {"m": edges.src["x"] * edges.dst["x"] * edges.edges()[2][:, None] / 200}

    g.update_all(message, lambda nodes: {"y": nodes.mailbox["m"].sum(1)})
    return g.ndata["y"]


def with_gradient(function, g):
    x = g.ndata["x"].clone().requires_grad_()
    out = function(g.local_var(), x)
    out.sin().sum().backward()
    return out, x.grad


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("function", CASES)
def test_as_without_fusion(function, monkeypatch):
    g = ours(random_graph())
    fused = with_gradient(fuse()(function), g)
    monkeypatch.setenv("DGL_HIP_OPS_NO_FUSE", "1")
    assert_same(fused, with_gradient(function, g), None, 3e-4)


@pytest.fixture
def g():
    g = ours(random_graph())
    g.ndata["x"].requires_grad_()
    return g


def test_a_real_use_computes_it_once_and_says_where(g, log):
    with fuse():
        value = on_edges(g, g.ndata["x"].detach())
    assert (type(value), value.shape, len(value), value.device, log()) == (Deferred, (200, 4), 200, g.device, "")
    expected = on_edges(g, g.ndata["x"].detach())
    assert value.data_ptr() == value.data_ptr() != 0
    assert str(value.cpu()) == str(expected.cpu())
    assert "tensor" in str(value)
    assert_same([pickle.loads(pickle.dumps(value)), copy.deepcopy(value)], [expected] * 2)
    if g.device.type == "cuda":
        assert_same(torch.from_dlpack(value), expected)
    assert log().count("forced") == 1
    assert f"{__file__}:" in log() and "data_ptr forced an edge tensor of shape (200, 4)" in log()


@pytest.mark.parametrize("use", [total, lambda g, value: Cube.apply(value)])
def test_the_gradient_of_a_value_that_was_skipped_is_an_error(g, use):
    with fuse():
        y = use(g, value := on_edges(g, g.ndata["x"])).sum()
    for ask in (lambda: torch.autograd.grad(y, value, allow_unused=True), value.retain_grad, lambda: value.grad):
        with pytest.raises(RuntimeError, match=r"dgl_hip_ops\.fuse\(False\)"):
            ask()


@pytest.mark.parametrize("reentrant", [False, True])
def test_dropout_has_one_mask_which_follows_torchs_seed(g, reentrant):
    @fuse()
    def model(x):
        dropped = functional.dropout(dgl.ops.copy_u(g, x), 0.25)
        return total(g, dropped), dropped + 0

    x = torch.ones_like(g.ndata["x"]).requires_grad_()
    torch.manual_seed(1)
    sums, dropped = model(x)
    assert_same(sums, total(g, dropped))
    assert_same(torch.autograd.grad(sums.sum(), x)[0], total(g.reverse(), dropped))
    assert dropped.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (dropped == 0).float().mean().item() == pytest.approx(0.25, abs=0.06)
    assert not torch.equal(model(x)[0], sums)
    torch.manual_seed(1)
    checkpoint(lambda x: model(x)[0], x, use_reentrant=reentrant).sum().backward()
    assert_same(x.grad, total(g.reverse(), dropped))


def test_errors_are_those_of_the_real_tensor(g):
    with fuse():
        with pytest.raises(RuntimeError, match="must match the size"):
            on_edges(g, g.ndata["x"]) + torch.ones(3, device=g.device)
        with pytest.raises(RuntimeError, match="is invalid for input of size"):
            on_edges(g, g.ndata["x"]).view(200, 3)
    with pytest.raises(TypeError, match=r"write @fuse\(\)"):
        fuse(total)


@pytest.mark.gpu
def test_autocast_is_as_when_it_was_written(g):
    dense = torch.nn.Linear(4, 4).cuda()

    def values():
        with torch.autocast("cuda", torch.bfloat16):
            low = dense(on_edges(g, g.ndata["x"]).float()), dense(dgl.ops.u_add_v(g, g.ndata["x"], g.ndata["x"]))
            low += (low[1].exp(), low[1].sum(1), low[1] * g.ndata["x"][0])
        full = dense(dgl.ops.copy_u(g, g.ndata["x"]))
        with torch.autocast("cuda", torch.float16):
            return [value.cpu() for value in (*low, full)] + [total(g, full)]

    assert_same(fuse()(values)(), values(), None, 0.2)


@pytest.mark.gpu
def test_a_use_on_another_stream_waits_for_the_writing(g):
    expected, stream = total(g, on_edges(g, g.ndata["x"] * 3)), torch.cuda.Stream()
    with fuse():
        total(g, on_edges(g, g.ndata["x"]))  # compiles
        torch.cuda._sleep(10**8)
        value = on_edges(g, g.ndata["x"] * 3)
        with torch.cuda.stream(stream):
            assert_same(total(g, value), expected, None, 1e-4)


@pytest.mark.gpu
def test_a_recording_replays_with_new_features_and_masks(g):
    g, x = dgl.add_self_loop(g), torch.ones_like(g.ndata["x"])
    layer, recording = dgl.nn.GATv2Conv(4, 4, 2, attn_drop=0.5).cuda(), torch.cuda.CUDAGraph()
    layer(g, x)
    with torch.cuda.graph(recording):
        out = layer(g, x)
    for seed in (1, 2):
        x.normal_()
        torch.manual_seed(seed)
        recording.replay()
        torch.manual_seed(seed)
        assert_same(out, layer(g, x))


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="a CPU build of torch cannot forbid reading")
def test_a_value_that_is_given_as_data_raises_when_it_is_read():
    g = ours(random_graph())
    kept = torch.empty(0, device=g.device)
    with fuse():
        kept.data = on_edges(g, g.ndata["x"])
    with pytest.raises(RuntimeError, match=r"value\.contiguous"):
        kept.sum()
