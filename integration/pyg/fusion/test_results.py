"""A fused MessagePassing layer gives PyG's results, at PyG's edge cases too."""

import contextlib
import math
import random

import pytest
import torch
from torch.nn import Linear, functional
from torch_geometric import EdgeIndex, nn
from torch_geometric.utils import softmax

from dgl_hip_ops import fuse
from dgl_hip_ops.fusion import scope
from dgl_hip_ops.graph.formats import adjacency
from integration.pyg.fusion.helpers import (
    DEVICE,
    EDGES,
    NODES,
    WIDTH,
    Layer,
    compare,
    features,
    random_edge_index,
    with_gradients,
)
from tests.support.host_driver import simulated_kernels

REDUCERS = ["sum", "mean", "max", "min"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("aggr", REDUCERS)
def test_ties_empty_rows_and_values_that_are_not_finite(aggr, flow, log):
    x = torch.randint(-1, 2, (NODES, 4)).float()
    x[0, 1], x[1, 2], x[2, 3] = math.inf, -math.inf, math.nan
    layer = Layer(lambda x_i, x_j, **_: x_j * 2 + x_j, aggr=aggr, flow=flow)
    compare(layer, x.to(DEVICE).requires_grad_(), random_edge_index())
    assert "fused mul, add and the" in log() and "forced" not in log()


def test_a_tie_shares_its_gradient():
    x = torch.tensor([[3.0], [3.0], [1.0]], device=DEVICE, requires_grad=True)
    y = nn.SimpleConv("max")(x, torch.tensor([[0, 1, 2], [2, 2, 2]], device=DEVICE))
    assert y.flatten().tolist() == [0, 0, 3] and torch.autograd.grad(y.sum(), x)[0].flatten().tolist() == [0.5, 0.5, 0]


def random_message(seed):
    def message(layer, x_i, x_j, e, index, size_i):
        choose = random.Random(seed)
        steps = [
            lambda x: x + choose.choice([x_i, e]),
            lambda x: x * x_j.tanh(),
            lambda x: layer.linear(torch.cat([x_i, x], 1)),
            lambda x: choose.choice([functional.silu, torch.relu, torch.sin])(x),
            lambda x: x_j * softmax((x * x_i).mean(1, keepdim=True), index, None, size_i),
            lambda x: x * softmax(e, index, None, size_i),
        ]
        x = choose.choice([x_j, x_j - x_i])
        for _ in range(choose.randint(1, 4)):
            x = choose.choice(steps)(x)
        return x

    return message


@pytest.mark.filterwarnings("ignore")
def test_random_messages_between_two_kinds_of_nodes(log):
    seeds = range(8 if DEVICE.type == "cuda" else 40)  # on a GPU, each compiles several kernels
    for seed in seeds:
        layer, edges = Layer(random_message(seed), aggr=REDUCERS[seed % 4]).to(DEVICE), random_edge_index(30, 9)
        x, e = (features(30, WIDTH), features(9, WIDTH)), features(EDGES, WIDTH)
        fused, plain = with_gradients(layer, x, edges, e), fuse(False)(with_gradients)(layer, x, edges, e)
        exact = fuse(False)(with_gradients)(layer.double(), (x[0].double(), x[1].double()), edges, e.double())
        for ours, theirs, right in zip(fused, plain, exact, strict=True):
            assert (ours - right).norm() <= 4 * (theirs - right).norm() + 5e-6 * (right.norm() + 1)
    assert log().count("fused") >= len(seeds) / 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "aggr",
    ["softmax", "powermean", "std", "mul", "median", ["sum", "max", "var"], nn.SoftmaxAggregation(learn=True)],
    ids=str,
)
def test_other_aggregations(aggr, log):
    compare(Layer(lambda x_i, x_j, **_: (x_j - x_i).tanh(), aggr=aggr), features(NODES, WIDTH), random_edge_index())
    assert "fused sub, tanh" in log()


LAYERS = {
    "GCN": lambda **options: nn.GCNConv(WIDTH, WIDTH, **options),
    "SAGE": lambda **options: nn.SAGEConv(WIDTH, WIDTH, "max", **options),
    "GAT": lambda **options: nn.GATConv(WIDTH, 8, 2, **options),
    "GATv2": lambda **options: nn.GATv2Conv(WIDTH, 8, 2, **options),
    "Transformer": lambda **options: nn.TransformerConv(WIDTH, 8, 2, **options),
    "Edge": lambda **options: nn.EdgeConv(Linear(2 * WIDTH, WIDTH), **options),
}
FORMS = {
    "strided": lambda ids: ids.T.contiguous().T,
    "EdgeIndex": EdgeIndex,
    "sorted EdgeIndex": lambda ids: EdgeIndex(ids, sparse_size=(NODES, NODES)).sort_by("col")[0],
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", LAYERS)
def test_each_form_of_edge_index_is_sorted_once(name, form, flow, monkeypatch):
    sorts, sort = [], adjacency.coo_to_csr
    monkeypatch.setattr(adjacency, "coo_to_csr", lambda *args: sorts.append(args) or sort(*args))
    layer, x, edge_index = LAYERS[name](flow=flow), features(NODES, WIDTH), FORMS[form](random_edge_index())
    first = compare(layer, x, edge_index)
    assert all(map(torch.equal, first, with_gradients(layer, x, edge_index)))
    assert 1 <= len(sorts) <= 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("aggr", ["sum", "mean", "max"])
def test_a_layer_that_would_multiply_by_a_sorted_edge_index(aggr, flow):
    edge_index = FORMS["sorted EdgeIndex"](random_edge_index())
    compare(
        nn.GraphConv(WIDTH, 4, aggr, flow=flow),
        features(NODES, WIDTH),
        edge_index,
        features(EDGES).detach() if aggr == "sum" else None,
    )


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("name", ["GCN", "GAT"])
def test_edge_weights_and_the_features_of_loops_are_not_added_atomically(name, flow, monkeypatch):
    layer = LAYERS[name](flow=flow, **{"edge_dim": 1} if name == "GAT" else {})
    inputs = features(NODES, WIDTH), random_edge_index(), features(EDGES).detach().exp().requires_grad_()
    compare(layer, *inputs)
    monkeypatch.setattr(torch.Tensor, "scatter_add_", None)
    layer(*inputs)


def test_self_loops_that_make_a_graph_large_cost_no_second_sort(monkeypatch):
    sorts, sort = [], adjacency.coo_to_csr
    monkeypatch.setattr(adjacency, "coo_to_csr", lambda *args: sorts.append(args) or sort(*args))
    monkeypatch.setattr(scope, "is_worthwhile", lambda relation: relation.num_edges > EDGES)
    layer, inputs = LAYERS["GAT"]().to(DEVICE), (features(NODES, WIDTH), random_edge_index())
    layer(*inputs), layer(*inputs)
    assert len(sorts) == 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["attentional", "deep sets", "equilibrium"])
def test_aggregations_with_layers_of_their_own(name):
    aggr = {
        "attentional": nn.AttentionalAggregation(nn.MLP([WIDTH, 4, 1], norm="layer_norm"), Linear(WIDTH, WIDTH)),
        "deep sets": nn.aggr.DeepSetsAggregation(nn.MLP([WIDTH, WIDTH, WIDTH])),
        "equilibrium": nn.aggr.EquilibriumAggregation(WIDTH, WIDTH, [4], grad_iter=2),
    }[name]
    edge_index = random_edge_index()
    edge_index[1, 0] = NODES - 1  # the equilibrium counts its groups itself
    compare(nn.SimpleConv(aggr), features(NODES, WIDTH), edge_index)


def test_several_aggregations_share_the_dense_layers():
    inner = torch.nn.Sequential(Linear(2 * WIDTH, WIDTH), torch.nn.ReLU(), Linear(WIDTH, WIDTH), torch.nn.ReLU())
    layer, inputs = nn.EdgeConv(inner, ["sum", "max", "std"]), (features(NODES, WIDTH), random_edge_index())
    compare(layer, *inputs)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
        layer(*inputs)
    assert sum(x.name == "aten::linear" and x.input_shapes[0][0] == EDGES for x in profile.events()) == 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", LAYERS)
def test_a_write_through_data_is_seen(name):
    layer, x, edge_index = LAYERS[name](), features(NODES, WIDTH), random_edge_index()
    before = compare(layer, x, edge_index)[0]
    edge_index.data.copy_(edge_index.flip(0))
    assert not torch.allclose(compare(layer, x, edge_index)[0], before)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["GATv2", "Edge"])
def test_the_kernels(name, log):
    with contextlib.nullcontext() if DEVICE.type == "cuda" else simulated_kernels(DEVICE, 64), fuse():
        compare(LAYERS[name](), features(NODES, WIDTH), random_edge_index())
    assert ("softmax, mul and the sum" if name == "GATv2" else "and the amax") in log() and "forced" not in log()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", LAYERS)
def test_second_derivatives(name):
    class Force(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = LAYERS[name]()

        def forward(self, x, edge_index):
            return torch.autograd.grad(self.layer(x, edge_index).sin().mean(), x, create_graph=True)

    compare(Force(), features(NODES, WIDTH), random_edge_index())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", LAYERS)
def test_a_batch_of_gradients(name):
    layer, x, edge_index = LAYERS[name]().to(DEVICE), features(NODES, WIDTH), random_edge_index()
    seeds = features(3, NODES, WIDTH).detach()

    def gradients():
        y = layer(x, edge_index)
        mapped = torch.vmap(lambda seed: torch.autograd.grad(y, x, seed, retain_graph=True))(seeds)
        (batched,) = torch.autograd.grad(y.sin(), x, seeds, is_grads_batched=True, create_graph=True)
        return mapped, batched, torch.autograd.grad(batched[0], x, seeds, is_grads_batched=True)

    torch.testing.assert_close(gradients(), fuse(False)(gradients)(), rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", LAYERS)
def test_autocast_and_inference_mode_give_pygs_types(name):
    layer, x, edge_index = LAYERS[name]().to(DEVICE), features(NODES, WIDTH), random_edge_index()
    with torch.autocast(DEVICE.type, torch.bfloat16), torch.inference_mode():
        torch.testing.assert_close(layer(x, edge_index), fuse(False)(layer)(x, edge_index), rtol=0.05, atol=0.05)
    compare(layer, x, edge_index)


@pytest.mark.filterwarnings("ignore")
def test_to_hetero(log):
    kinds = [("a", "to", "b"), ("b", "to", "a"), ("a", "to", "a")]
    model, counts = (
        nn.to_hetero(nn.GAT(WIDTH, WIDTH, 2, v2=True, add_self_loops=False), (["a", "b"], kinds)),
        {"a": 30, "b": 9},
    )
    edges = {kind: random_edge_index(counts[kind[0]], counts[kind[2]]) for kind in kinds}
    compare(model, {kind: features(count, WIDTH) for kind, count in counts.items()}, edges)
    assert log().count("fused add, leaky_relu, mul, sum") == 6
