"""Layers under torch.compile, torch.jit.trace, forward-mode derivatives and torch's own graph capture."""

import copy

import dgl
import pytest
import torch
from dgl import nn
from torch.autograd import forward_ad

from dgl_hip_ops.fusion.messages import pass_messages
from dgl_hip_ops.graph.formats.named import checked_relation
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.plugin.bridge import transfer
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC
from integration.helpers import assert_same, random_graph
from integration.patches.test_layers import LAYERS, D, E, N, outputs_and_gradients
from tests.support.device import accelerator
from tests.support.tools import needs_jit_trace

pytestmark = pytest.mark.filterwarnings("ignore")

COMMON = {
    "SAGEConv": lambda: nn.SAGEConv(4, 3, "pool"),
    "GraphConv": lambda: nn.GraphConv(4, 3),
    "GATConv": lambda: nn.GATConv(4, 3, 2),
}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def ours(g):
    """On the GPU. torch cannot trace the simulated device, so otherwise our index is put over host memory."""
    if accelerator().type == "cuda":
        return g.to("cuda")
    moved = g.local_var()
    moved._graph = DeviceIndex(transfer.from_host(g._graph, torch.Tensor.clone))
    moved._graph.ctx = g._graph.ctx
    return moved


def with_gradient(call, x):
    out = call(x := x.detach().requires_grad_())
    return out.clone(), torch.autograd.grad(out.sin().sum(), x)[0].clone()


@pytest.mark.gpu
@pytest.mark.parametrize(("make", "call"), LAYERS, ids=[type(make()).__name__ for make, _ in LAYERS])
def test_every_layer_compiles(make, call, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    g, layer = dgl.batch([dgl.add_self_loop(random_graph(count, 100)) for count in (15, 25)]), make()
    features, compiled = (torch.randn(N, D), torch.randn(E, D)), copy.deepcopy(layer).cuda()
    compiled.compile(backend="aot_eager")
    actual = outputs_and_gradients(compiled, call, ours(g), *features)
    assert_same(actual, outputs_and_gradients(layer, call, g, *features), None, 2e-3)


def test_a_message_whose_targets_become_symbolic_gets_its_formats():
    """After a graph break, the function that takes the message is compiled by itself, for several messages."""
    g, x = ours(random_graph()), torch.randn(30, 4)
    compiled, relation = torch.compile(pass_messages, backend="aot_eager"), g._graph.graph.relations[0]
    for message in (Message("copy", SRC, EDGE, EDGE), Message("copy", SRC, EDGE, DST, "mean")):
        actual, expected = (
            with_gradient(lambda x, run=run, message=message: run(relation, message, x, None), x.to(g.device))
            for run in (compiled, pass_messages)
        )
        assert_same(actual, expected)


@pytest.mark.parametrize("layout", ["coo", "csc"])
def test_a_graph_built_in_inference_mode_trains_when_compiled(layout):
    g, layer = ours(random_graph()), nn.GATConv(4, 3, 2, allow_zero_in_degree=True)
    built, x = g.local_var(), torch.randn(30, 4, device=g.device)
    with torch.inference_mode():
        arrays = [ids.clone() for ids in g._graph.graph.arrays(0, layout)]
        built._graph = DeviceIndex(Graph.single(checked_relation(layout, arrays, (30, 30)), False))
        built._graph.ctx = g._graph.ctx
    compiled = torch.compile(layer.to(g.device), fullgraph=True, backend="aot_eager")
    assert_same(with_gradient(lambda x: compiled(built, x), x), with_gradient(lambda x: layer(g, x), x), None, 1e-4)


@pytest.mark.parametrize("name", COMMON)
def test_common_layers_compile_to_one_graph_for_any_size(name):
    layer = COMMON[name]()
    compiled = torch.compile(copy.deepcopy(layer).to(ours(random_graph()).device), fullgraph=True, backend="aot_eager")
    for nodes in range(20, 32 if name == "SAGEConv" else 21):  # more sizes than torch would compile again for
        g = dgl.add_self_loop(random_graph(nodes, 5 * nodes))
        moved = ours(g)
        actual = with_gradient(lambda x, moved=moved: compiled(moved, x), g.ndata["x"].to(moved.device))
        assert_same(actual, with_gradient(lambda x, g=g: layer(g, x), g.ndata["x"]), None, 1e-4)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)])
def test_a_compiled_layer_still_refuses_a_node_without_in_edges(backend):
    g = ours(dgl.graph(([0], [1])))
    with pytest.raises(dgl.DGLError, match="0-in-degree"):
        torch.compile(nn.GraphConv(4, 3).to(g.device), backend=backend)(g, torch.ones(2, 4, device=g.device))


@pytest.mark.parametrize("name", COMMON)
@needs_jit_trace
def test_a_jit_trace_gives_the_eager_result_on_other_inputs(name):
    g = ours(dgl.add_self_loop(random_graph()))
    layer = COMMON[name]().to(g.device).requires_grad_(False)
    traced, x = torch.jit.trace(lambda x: layer(g, x), g.ndata["x"]), torch.randn(30, 4, device=g.device)
    assert_same(with_gradient(traced, x), with_gradient(lambda x: layer(g, x), x))


def test_a_forward_mode_derivative_is_refused_as_on_stock():
    g = ours(random_graph())
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        dgl.ops.copy_u_sum(g, forward_ad.make_dual(g.ndata["x"], torch.ones_like(g.ndata["x"])))


class OnGraph(torch.nn.Module):
    def __init__(self, g, layer):
        super().__init__()
        self.g, self.layer = g, layer

    def forward(self, x):
        return nn.AvgPooling()(self.g, self.layer(self.g, x))


@pytest.mark.gpu
@pytest.mark.parametrize("how", ["make_graphed_callables", "reduce-overhead"])
@pytest.mark.parametrize("name", COMMON)
def test_torch_replays_a_layer(name, how):
    g, layer = dgl.batch([dgl.add_self_loop(random_graph()) for _ in range(3)]), COMMON[name]().cuda()
    plain, model = OnGraph(ours(g), copy.deepcopy(layer)), OnGraph(ours(g), layer)
    if how == "reduce-overhead":
        model = torch.compile(model, mode=how)
    else:
        model = torch.cuda.make_graphed_callables(model, (torch.randn(90, 4, device="cuda", requires_grad=True),))
    for x in torch.randn(5, 90, 4, device="cuda"):
        assert_same(with_gradient(model, x), with_gradient(plain, x), None, 1e-4)


@pytest.mark.gpu
def test_a_format_first_needed_in_a_recording_is_not_used_outside_it():
    g, x = ours(random_graph()), torch.ones(30, device="cuda")
    expected = dgl.ops.copy_u_sum(ours(g.cpu()), x)
    with torch.cuda.graph(recording := torch.cuda.CUDAGraph()):
        recorded = dgl.ops.copy_u_sum(g, x)
    assert torch.equal(dgl.ops.copy_u_sum(g, x), expected)
    recording.replay()
    assert torch.equal(recorded, expected)
