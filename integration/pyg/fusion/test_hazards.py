"""A PyG program cannot tell that it is fused, and whatever looks inside a layer gets PyG's own code."""

import copy
import pickle

import pytest
import torch
from torch.nn import Linear
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.utils import add_remaining_self_loops, add_self_loops, remove_self_loops, scatter, softmax

import dgl_hip_ops
from dgl_hip_ops import fuse
from dgl_hip_ops.fusion import scope
from dgl_hip_ops.fusion.scope import is_worthwhile
from dgl_hip_ops.pyg import relations
from dgl_hip_ops.replay.recorder import Recorder
from integration.fusion.test_hazards import Cube
from integration.pyg.fusion.helpers import DEVICE, EDGES, NODES, WIDTH, Layer, compare, features, random_edge_index
from tests.support.device import accelerator
from tests.support.tools import needs_jit_trace

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def inputs():
    return features(NODES, WIDTH), random_edge_index()


@pytest.fixture
def never_fused(monkeypatch):
    monkeypatch.delattr(relations, "relation_of")


def changed_later(x_j, e, **_):
    total = x_j + (own := e * 1)
    own.data.zero_()
    return total.tanh()


def by_another_index(x_j, index, size_i, **_):
    other = index.flip(0)
    return x_j * softmax(x_j.sum(1, keepdim=True), other, None, size_i)


def with_changed_weights(x_j, index, size_i, **_):
    deferred, real = (softmax(x.sum(1, keepdim=True), index, None, size_i) for x in (x_j, x_j.sin()))
    return deferred.mul_(2) * real.mul_(3) * x_j


MESSAGES = {
    "weights that are changed in place": with_changed_weights,
    "a custom function": lambda x_i, x_j, **_: Cube.apply((x_j - x_i).tanh()),
    "a checkpoint": lambda x_j, index, size_i, **_: checkpoint(softmax, x_j, index, None, size_i, use_reentrant=False),
    "a gradient by a gather": lambda x_j, **_: torch.autograd.grad(x_j.sin().sum(), x_j, create_graph=True)[0],
    "a scatter of its own": lambda x_j, index, size_i, **_: x_j.tanh() - scatter(x_j, index, 0, size_i, "mean")[index],
    "a softmax without a size": lambda x_j, index, **_: softmax(x_j, index),
    "an operand that is changed later": changed_later,
    "another index": by_another_index,
    "a tensor of a gather's size": lambda x_j, **_: x_j * x_j.new(x_j.shape[:1]).bernoulli_(0.5)[:, None],
    "integers": lambda x_j, **_: (x_j > 0).long(),
}


@pytest.mark.parametrize("name", MESSAGES)
def test_what_runs_plainly_runs_fused(name, inputs, log):
    compare(Layer(MESSAGES[name]), *inputs, features(EDGES, WIDTH))
    assert "forced" in log() or "fused" in log()


def gated_in_place(x, gate):
    x *= torch.sigmoid(gate)
    return x


def rectified_through_a_view(x, other):
    x.view(-1).relu_()
    return x * other


@needs_jit_trace
@pytest.mark.parametrize("function", [gated_in_place, rectified_through_a_view])
def test_torchscript_may_change_an_edge_value(function, inputs, log):
    scripted = torch.jit.script(function)
    compare(Layer(lambda x_i, x_j, e, **_: scripted(x_j - x_i, e).tanh()), *inputs, features(EDGES, WIDTH))
    assert "forced" in log()


@needs_jit_trace
def test_torchscript_may_be_given_a_view_or_give_one(inputs):
    rectify = torch.jit.script(torch.nn.ReLU(inplace=True))
    first_half = torch.jit.trace(lambda x: x[:, :8], inputs[0])

    def message(x_i, x_j, **_):
        rectify((difference := x_j - x_i).view(-1, 4, 4))
        first_half(total := x_j + x_i).mul_(3)
        return difference.sin() + total.tanh()

    compare(Layer(message), *inputs)


def test_a_layer_that_sizes_its_own_result_takes_ids_that_have_grown(inputs):
    class Pool(nn.MessagePassing):
        def forward(self, x, edge_index):
            return self.propagate(edge_index, x=x)

        def aggregate(self, messages, index):
            return scatter(messages, index)

    compare(Pool(), *inputs)
    inputs[1][1] += 10
    assert len(compare(Pool(), *inputs)[0]) > NODES


@pytest.mark.parametrize("loops", [add_remaining_self_loops, add_self_loops, remove_self_loops])
def test_torch_fx_traces_the_functions_for_self_loops(loops, inputs):
    class Looped(torch.nn.Module):
        def forward(self, x, edge_index):
            return loops(edge_index, **{} if loops is remove_self_loops else {"num_nodes": x.size(0)})[0]

    def traced():
        return torch.fx.symbolic_trace(Looped())(*inputs)

    dgl_hip_ops.disable()
    try:
        expected = traced()
    finally:
        dgl_hip_ops.enable()
    assert torch.equal(traced(), expected)


@pytest.mark.parametrize("kind", [nn.GATConv, nn.GATv2Conv, nn.TransformerConv])
def test_attention_weights_are_real_and_have_their_gradient(kind, inputs):
    layer, found = kind(WIDTH, 8, 2).to(DEVICE), []
    for run in (layer, fuse(False)(layer)):
        y, (_, weights) = run(*inputs, return_attention_weights=True)
        assert type(weights) is torch.Tensor
        found.append([weights, torch.autograd.grad(y.sin().sum(), weights)])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


def test_what_edge_updater_returns_may_be_changed(inputs):
    class Scaled(nn.GATConv):
        def forward(self, x, edge_index):
            return self.edge_updater(edge_index, alpha=(x, x), edge_attr=None).mul_(2)

    compare(Scaled(WIDTH, 1), *inputs)


@pytest.mark.parametrize("kind", ["GINE", "GEN", "CG", "GCN", "Edge", "max"])
def test_inputs_may_be_changed_before_the_backward_pass(kind, inputs):
    class Residual(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = {
                "GINE": nn.GINEConv(Linear(WIDTH, WIDTH)),
                "GEN": nn.GENConv(WIDTH, WIDTH, norm=None),
                "CG": nn.CGConv(WIDTH, WIDTH),
                "GCN": nn.SimpleConv(),
                "Edge": nn.EdgeConv(Linear(2 * WIDTH, WIDTH)),
                "max": nn.SimpleConv("max"),
            }[kind]

        def forward(self, x, edge_index, e):
            x, e = x * 1, e * 1
            rest = {"GCN": [e[:, 0] * 1], "Edge": [], "max": []}.get(kind, [e])
            y = self.layer(x, edge_index, *rest)
            x += 1
            e += 1
            return y

    compare(Residual(), *inputs, features(EDGES, WIDTH))


@pytest.mark.parametrize("bad", [-1, NODES])
def test_an_id_out_of_range_gets_pygs_error(bad):
    edge_index = random_edge_index().cpu()  # on a GPU, that is an assertion on the device
    edge_index[0, 5] = bad
    with pytest.raises(IndexError, match="valid indices"):
        nn.SAGEConv(WIDTH, 4)(torch.randn(NODES, WIDTH), edge_index)


@pytest.mark.parametrize("step", ["propagate", "message", "aggregate"])
@pytest.mark.parametrize("when", ["", "_pre"])
def test_a_hook_sees_real_tensors(step, when, inputs, never_fused):
    layer, calls = nn.SAGEConv(WIDTH, 4).to(DEVICE), []
    getattr(layer, f"register_{step}_forward{when}_hook")(lambda *args: calls.append(args))
    layer(*inputs)
    assert len(calls) == 1


def test_an_explainer_and_what_follows_it(inputs, monkeypatch, log):
    model = nn.GIN(WIDTH, WIDTH, 1).to(DEVICE)
    settings = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(model, GNNExplainer(2), "model", settings, edge_mask_type="object")
    masks = [
        torch.manual_seed(0) and run(inputs[0].detach(), inputs[1]).edge_mask
        for run in (explainer, fuse(False)(explainer))
    ]
    torch.testing.assert_close(*masks, rtol=1e-3, atol=1e-3)
    monkeypatch.delattr(relations, "relation_of")
    with pytest.raises(NameError, match="relation_of"):
        model(*inputs)


def test_decomposed_layers_and_sparse_matrices_run_plainly(inputs, never_fused):
    x, edge_index = inputs
    matrix = torch.sparse_coo_tensor(
        edge_index.flip(0), torch.ones(EDGES, device=DEVICE), (NODES, NODES)
    ).to_sparse_csr()
    torch.testing.assert_close(nn.LGConv(False, decomposed_layers=2)(*inputs), nn.LGConv(False)(x, matrix))


@needs_jit_trace
@pytest.mark.parametrize("kind", [nn.GCNConv, nn.AGNNConv])
@pytest.mark.parametrize("how", ["script", "trace", "compile"])
def test_compilers_take_pygs_own_code(kind, how, inputs, monkeypatch):
    layer = kind(*[WIDTH] * 2 * (kind is nn.GCNConv), add_self_loops=how != "compile").to(DEVICE)
    expected = layer(*inputs)
    monkeypatch.delattr(relations, "relation_of")
    compilers = {
        "script": lambda: torch.jit.script(layer),
        "trace": lambda: torch.jit.trace(layer, inputs, check_trace=False),
        "compile": lambda: torch.compile(layer, fullgraph=True, backend="eager"),
    }
    torch.testing.assert_close(compilers[how]()(*inputs), expected, rtol=1e-4, atol=1e-4)


def test_a_small_graph_runs_plainly(inputs, never_fused, monkeypatch, log):
    monkeypatch.setattr(scope, "is_worthwhile", is_worthwhile)
    nn.GATConv(WIDTH, 4).to(DEVICE)(*inputs)
    assert "nothing is fused on as few as" in log()


def test_a_layer_is_copied_and_pickled_as_before(inputs):
    layer = nn.GATv2Conv(WIDTH, 4).to(DEVICE)
    assert pickle.loads(pickle.dumps(nn.GATv2Conv.propagate)) is nn.GATv2Conv.propagate
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert torch.equal(other(*inputs), layer(*inputs))


def test_disable_restores_a_class_and_enable_finds_it_again(inputs, log):
    layer = nn.GINEConv(Linear(WIDTH, 4)).to(DEVICE)
    dgl_hip_ops.disable()
    try:
        layer(*inputs, features(EDGES, WIDTH))
    finally:
        dgl_hip_ops.enable()
    assert not log()
    layer(*inputs, features(EDGES, WIDTH))
    assert "fused add, relu and the sum" in log()


def test_a_recording_does_not_wait_and_reads_the_edges_anew(log):
    if (device := accelerator()).type != "cuda":
        import tests.support.recorder  # noqa: F401 (it puts the imitation under the recorder)
    layer, x, edge_index = Layer(lambda x_i, x_j, **_: (x_j - x_i).tanh()), features(NODES, WIDTH), random_edge_index()
    layer, x, edge_index = layer.to(device), x.detach().to(device), edge_index.to(device)
    layer(x, edge_index)
    replay, found = Recorder(device).record(lambda: layer(x, edge_index))
    edge_index.copy_(random_edge_index())
    replay()
    assert torch.equal(found, layer(x, edge_index)) and log().count("fused sub, tanh and the sum") == 3
