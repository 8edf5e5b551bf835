"""DGL's layers fuse by themselves, and give what they gave."""

import copy
import functools
import gc
import weakref

import dgl
import dgl.function as fn
import pytest
import torch
from dgl import nn
from torch.nn import Linear

import dgl_hip_ops
from dgl_hip_ops.fusion import scope
from dgl_hip_ops.fusion.scope import is_worthwhile
from dgl_hip_ops.fusion.value import Value
from dgl_hip_ops.primitives import fused_messages
from dgl_hip_ops.primitives.fused_messages import source
from dgl_hip_ops.runtime.tuning import tuning_for
from integration.bridge.test_waits import batch_with_formats, our_waits, step
from integration.helpers import assert_same, python, random_graph, typed_graph
from integration.patches import test_layers
from integration.patches.test_layers import LAYERS, D, E, N, kinds, nodes, outputs_and_gradients
from integration.test_compilers import ours, with_gradient
from tests.support.device import accelerator, tune
from tests.support.graphs import assert_close


def among_all(*names):
    return [(make, call) for make, call in LAYERS if type(make()).__name__ in names]


def typed(layer, g, x, e):
    return layer(g, x, test_layers.kinds(E, 3, g))


WHOLLY_FUSED = [
    *among_all("AGNNConv", "DotGatConv", "GATConv", "GATv2Conv", "GINEConv", "HGTConv"),
    (lambda: nn.EdgeConv(D, 3), nodes),
    (lambda: nn.GATv2Conv((D, D), 3, 2, activation=torch.nn.ReLU(True)), lambda layer, g, x, e: layer(g, (x, x * x))),
    *((lambda how=how: nn.RelGraphConv(D, 4, 3, how, 2), typed) for how in (None, "basis", "bdd")),
]
CASES = [
    *WHOLLY_FUSED,
    *among_all("EdgeConv", "EdgeGATConv", "EGNNConv", "RelGraphConv"),
    (lambda: nn.GATConv(D, 3, 2), lambda layer, g, x, e: layer(g, x, e[:, 0])),
    (
        lambda: nn.HGTConv(D, 3, 2, 3, 13, dropout=0),
        lambda layer, g, x, e: layer(g, x, test_layers.kinds(N, 3, g), test_layers.kinds(E, 13, g)),
    ),
]
each_layer = pytest.mark.parametrize(("make", "call"), CASES, ids=[type(make()).__name__ for make, _ in CASES])


def batch():
    return dgl.batch([dgl.add_self_loop(random_graph(count, 100)) for count in (15, 25)])


@each_layer
def test_outputs_and_gradients_match_stock(device, make, call):
    g, layer, features = batch(), make(), (torch.randn(N, D), torch.randn(E, D))
    actual = outputs_and_gradients(copy.deepcopy(layer).to(device), call, g.to(device), *features)
    assert_same(actual, outputs_and_gradients(layer, call, g, *features), device, 2e-4)


ON_KERNELS = [*among_all("GATv2Conv", "GINEConv"), (lambda: nn.EdgeConv(D, 3), nodes)]


@pytest.mark.parametrize(("make", "call"), ON_KERNELS, ids=[type(make()).__name__ for make, _ in ON_KERNELS])
def test_the_fused_kernels_match_stock(kernel_device, launched, make, call):
    test_outputs_and_gradients_match_stock(kernel_device, make, call)
    assert "fused_messages" in launched


@each_layer
def test_second_derivatives_match_the_unfused(device, make, call, monkeypatch):
    """Stock's are wrong for a softmax."""
    g, layer = batch().to(device), make().to(device)
    inputs = [torch.randn(count, D).to(device).requires_grad_() for count in (N, E)]

    def derivatives():
        out = call(layer, g, *inputs)
        (first,) = torch.autograd.grad(
            (out[0] if type(out) is tuple else out).sin().sum(), inputs[0], create_graph=True
        )
        found = torch.autograd.grad(first.sin().sum(), [*inputs, *layer.parameters()], allow_unused=True)
        return [part for part in found if part is not None]

    fused = derivatives()
    monkeypatch.setenv("DGL_HIP_OPS_NO_FUSE", "1")
    assert_same(fused, derivatives(), device, 2e-3)


@pytest.mark.parametrize(("make", "call"), LAYERS, ids=[type(make()).__name__ for make, _ in LAYERS])
def test_any_layer_matches_stock_under_fuse(device, make, call, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    g, layer, features = batch(), make(), (torch.randn(N, D), torch.randn(E, D))
    if isinstance(layer, nn.GroupRevRes) and device.type != "cuda":
        pytest.skip("it frees storage by hand, which the simulated device cannot do")
    actual = outputs_and_gradients(copy.deepcopy(layer).to(device), dgl_hip_ops.fuse()(call), g.to(device), *features)
    assert_same(actual, outputs_and_gradients(layer, call, g, *features), device, 2e-3)


@pytest.mark.parametrize(("make", "call"), WHOLLY_FUSED, ids=[type(make()).__name__ for make, _ in WHOLLY_FUSED])
def test_no_edge_tensor_is_saved_and_nothing_is_left_for_the_collector(device, make, call, monkeypatch):
    layer, g, sizes, values = make().to(device), batch().to(device), [], weakref.WeakSet()
    x, e = (torch.randn(count, D).to(device).requires_grad_() for count in (N, E))
    monkeypatch.setattr(Value, "__init__", lambda *args, init=Value.__init__: values.add(args[0]) or init(*args))

    def note(saved):
        sizes.append(saved.is_floating_point() and saved.shape[:1])
        return saved.detach()

    gc.disable()
    try:
        with torch.autograd.graph.saved_tensors_hooks(note, lambda saved: saved):
            call(layer, g, x, e)
        assert not values
    finally:
        gc.enable()
    assert sizes and (E,) not in sizes


def test_blocks_subclasses_and_one_relation_of_several(device, log, monkeypatch):
    class Subclass(nn.GATConv):
        pass

    monkeypatch.setattr("dgl_hip_ops.fusion.summing_first.is_cheaper", lambda *_: False)
    g = typed_graph().edge_type_subgraph(["like", "sold", "buys"])
    seeds = {"item": torch.arange(5), "user": torch.arange(7)}
    block = dgl.to_block(g.in_subgraph(seeds), seeds)
    layer = nn.HeteroGraphConv({name: Subclass(4, 3, 2, allow_zero_in_degree=True) for name in g.etypes})
    expected, block = layer(block, block.srcdata["x"]), block.to(device)
    assert_same(layer.to(device)(block, block.srcdata["x"]), expected, device)
    assert log().count("fused add, leaky_relu, softmax, mul and the sum") == 3


def test_one_update_all_fuses_by_itself_also_for_each_relation(device, log):
    def totals(g):
        message = (lambda edges: {"m": torch.tanh(edges.src["x"] - edges.dst["x"])}, fn.max("m", "y"))
        g.update_all(*message, etype="like")
        first = g.nodes["item"].data["y"]
        g.multi_update_all({"like": message, "sold": message}, "sum")
        return first, g.ndata["y"]

    g = typed_graph()
    assert_same(totals(g.to(device)), totals(g), device)
    assert log().count("fused sub, tanh and the max") == 3


@pytest.mark.parametrize("by", ["get_attention", "hook"])
def test_attention_that_the_caller_sees_is_real(device, by, log):
    g, layer, seen = batch().to(device), nn.GATConv(D, 3, 2).to(device), []
    if by == "hook":
        layer.attn_drop.register_forward_hook(lambda module, inputs, output: seen.append(output))
    out = layer(g, torch.randn(N, D).to(device), get_attention=by != "hook")
    out, attention = (out, *seen) if by == "hook" else out
    assert torch.autograd.grad(out.square().sum(), attention)[0].abs().sum() > 0
    assert not log()


@pytest.mark.parametrize("edges", [E, N])
def test_a_layers_input_may_be_changed_in_place_before_the_backward_pass(device, edges):
    def gradient(g, layer, x):
        h = (x := x.to(g.device).requires_grad_()) * 1
        h += layer(g, h, torch.ones(edges, D, device=g.device))
        return torch.autograd.grad(h.sin().sum(), x)

    g, layer, x = random_graph(N, edges), nn.GINEConv(Linear(D, D)), torch.randn(N, D)
    assert_same(gradient(g.to(device), copy.deepcopy(layer).to(device), x), gradient(g, layer, x), device, 1e-4)


def test_a_bad_edge_type_is_refused(device):
    with pytest.raises(dgl.DGLError, match="holds 3, but must be at least 0 and below 3"):
        nn.RelGraphConv(D, D, 3).to(device)(
            batch().to(device), torch.ones(N, D).to(device), kinds(E, 4, batch()).to(device)
        )


def test_new_sizes_and_numbers_compile_nothing(device, monkeypatch):
    programs, run = set(), fused_messages._run

    def note(work, *rest):
        programs.add(str(source.parameters(work, source.shares_of(work, 32, tuning_for("")))))
        return run(work, *rest)

    monkeypatch.setattr(fused_messages, "_run", note)
    layer = nn.GATv2Conv(D, 3, 2, attn_drop=0.5).to(device)
    for count in (5, 9, 33):
        layer.leaky_relu.negative_slope = layer.attn_drop.p = 1 / count
        layer(
            dgl.add_self_loop(random_graph(count, 3 * count)).to(device), torch.ones(count, D).to(device)
        ).sum().backward()
    assert len(programs) == 5  # three over the edges, and the quotient with its gradient


@each_layer
def test_nothing_waits(device, make, call, monkeypatch):
    monkeypatch.setattr(test_layers, "kinds", functools.cache(kinds))
    arguments = (
        make().to(device),
        call,
        batch_with_formats(device),
        *(torch.randn(n, D).to(device).requires_grad_() for n in (N, E)),
    )
    step(*arguments)
    with our_waits(device, monkeypatch) as waits:
        step(*arguments)
    assert all("segment_mm/reference.py" in line for line in waits)  # only where there are no kernels


def test_a_small_graph_is_left_alone_and_the_log_says_so(device, log, monkeypatch):
    monkeypatch.setattr(scope, "is_worthwhile", is_worthwhile)
    nn.GATConv(D, 3, 2).to(device)(batch().to(device), torch.ones(N, D).to(device))
    assert "nothing is fused on as few as 240 edges" in log()
    assert "softmax" not in log()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_large_graph_under_autocast_takes_less_than_one_edge_tensor(device, dtype, monkeypatch):
    monkeypatch.setattr(scope, "is_worthwhile", is_worthwhile)
    g = dgl.graph(tuple((torch.rand(2, 1 << 21, device=device) ** 2 * 5000).long()))
    layer, x = nn.GATv2Conv(8, 32, 4).to(device), torch.randn(g.num_nodes(), 8, device=device)
    model = torch.autocast("cuda", dtype)(lambda x: layer(g, x))
    expected, before = with_gradient(dgl_hip_ops.fuse(False)(model), x), torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    actual = with_gradient(model, x)
    assert torch.cuda.max_memory_allocated() - before < g.num_edges() * 128 * dtype.itemsize / 8
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair, torch.bfloat16)
    assert actual[0].dtype is dtype


@pytest.mark.parametrize("how", ["DGL_HIP_OPS_NO_FUSE", "fuse(False)"])
def test_it_can_be_turned_off(device, how, log, monkeypatch):
    monkeypatch.setenv("DGL_HIP_OPS_NO_FUSE", str(int(how != "fuse(False)")))
    with dgl_hip_ops.fuse(how != "fuse(False)"):
        nn.GATConv(D, 3, 2).to(device)(batch().to(device), torch.ones(N, D).to(device))
    assert not log()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("fullgraph", "enabled"), [(False, True), (False, False), (True, True)])
def test_torch_compile_leaves_a_layer_fused_if_it_may_break_the_graph(fullgraph, enabled, log, monkeypatch):
    def model(x):
        with dgl_hip_ops.fuse(enabled), g.local_scope():
            g.ndata["x"] = layer(g, x.cos())
            g.update_all(lambda edges: {"m": edges.src["x"].tanh()}, fn.sum("m", "y"))
            return g.ndata["y"]

    torch.compiler.reset()
    tune(monkeypatch, accelerator(), fuse_from_edges=1)
    g = ours(batch())
    layer, x = nn.GATConv(D, 3, 2).to(g.device), torch.randn(N, D).to(g.device)
    actual = with_gradient(torch.compile(model, fullgraph=fullgraph, backend="aot_eager"), x)
    assert ("softmax" in log()) == ("tanh" in log()) == (enabled and not fullgraph)
    assert_same(actual, with_gradient(model, x), None, 1e-4)


@pytest.mark.filterwarnings("ignore")
def test_a_message_function_may_call_code_that_is_compiled_whole():
    def gate(a, b):
        return a.sigmoid() * b

    def model(gate, x):
        g.ndata["x"] = x
        g.update_all(lambda edges: {"m": gate(edges.src["x"], edges.dst["x"])}, fn.sum("m", "y"))
        return g.ndata["y"]

    torch.compiler.reset()
    g, compiled = ours(batch()), torch.compile(gate, fullgraph=True, backend="aot_eager")
    for x in torch.randn(10, N, D).to(g.device):  # more calls than torch would compile again for
        found, expected = (with_gradient(functools.partial(model, how), x) for how in (compiled, gate))
        assert_same(found, expected, None, 1e-4)


def test_run_passes_fuse_on_to_the_program():
    program = "import os, sys; print(os.environ['DGL_HIP_OPS_FUSE'], sys.argv[1:])"
    assert python("-m", "dgl_hip_ops", "run", "--fuse", "-c", program, "--fuse").stdout == "1 ['--fuse']\n"
