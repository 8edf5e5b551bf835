"""Layers on blocks, which sum before their dense layer, against stock DGL on the CPU."""

import copy
import functools
import random

import dgl
import pytest
import torch
from dgl.nn import GATConv, GATv2Conv, GraphConv, HeteroGraphConv, SAGEConv
from torch import nn
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

from dgl_hip_ops import fuse
from dgl_hip_ops.fusion import summing_first
from integration.helpers import assert_same, typed_graph
from integration.test_compilers import ours

SOURCES, DESTINATIONS, EDGES = 90, 7, 40


@pytest.fixture
def choices(monkeypatch):
    """Each answer to whether summing first is cheaper."""
    answers, decide = [], summing_first.is_cheaper
    monkeypatch.setattr(summing_first, "is_cheaper", lambda *args: answers.append(decide(*args)) or answers[-1])
    return answers


def block(sources=SOURCES, destinations=DESTINATIONS, edges=EDGES, idtype=torch.int64):
    """Its last destination has no edges."""
    ends = torch.randint(sources, (edges,)), torch.randint(destinations - 1, (edges,))
    return dgl.create_block(ends, sources, destinations, idtype=idtype)


def gat(inputs=6, outputs=4, heads=3, **options):
    layer = GATConv(inputs, outputs, heads, allow_zero_in_degree=True, **options)
    for name, parameter in layer.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(parameter)
    return layer


def derivatives(layer, g, arguments, order):
    """The result, and the gradients of everything, to that order."""
    leaves = [*layer.parameters()]
    arguments = tree_map_only(
        torch.Tensor, lambda x: leaves.append(x.detach().requires_grad_()) or leaves[-1], arguments
    )
    found = [[layer(g, **arguments)]]
    for _ in range(order):
        loss = sum(x.sin().sum() for x in found[-1])
        found.append(torch.autograd.grad(loss, leaves, create_graph=order > 1, materialize_grads=True))
    return found


def check(layer, g, device, tolerance=2e-4, **arguments):
    moved = tree_map_only(torch.Tensor, lambda x: x.to(device), arguments)
    found = derivatives(copy.deepcopy(layer).to(device), g.to(device), moved, 1)
    assert_same(found, derivatives(layer, g, arguments, 1), device, tolerance)
    assert found[0][0].is_contiguous()


@pytest.mark.parametrize("seed", range(24))
def test_attention_with_any_options(device, log, seed):
    torch.manual_seed(seed)
    pick = random.Random(seed).choice
    inputs, outputs, heads, form = pick([1, 5, 8]), pick([4, 7]), pick([1, 2, 3]), pick(["one", "pair", "two widths"])
    other = 3 if form == "two widths" else inputs
    options = {"residual": pick([True, False]), "bias": pick([True, False]), "activation": pick([None, torch.tanh])}
    layer = gat((inputs, other) if form == "two widths" else inputs, outputs, heads, negative_slope=0.3, **options)
    x = torch.randn(inputs, SOURCES).T
    feat = x if form == "one" else (x, torch.randn(DESTINATIONS, other))
    g = block(idtype=pick([torch.int32, torch.int64]))
    check(layer, g, device, feat=feat, edge_weight=pick([None, torch.randn(EDGES)]))
    assert "GATConv sums 90 sources first" in log()


@pytest.mark.parametrize(("edges", "kernel"), [(200, "attention_gradients"), (1200, "merge_chunks")])
def test_attention_on_kernels_with_short_rows_and_with_a_hub(kernel_device, launched, edges, kernel):
    g = dgl.create_block((torch.randint(900, (edges,)), torch.arange(edges).clamp(max=5)), 900, 7)
    check(gat(12), g, kernel_device, feat=torch.randn(900, 12))
    assert kernel in launched


def test_second_derivatives_of_attention(device, log):
    layer, g = gat().double().to(device), block().to(device)
    arguments = {
        "feat": torch.randn(SOURCES, 6).double().to(device),
        "edge_weight": torch.rand(EDGES).double().to(device),
    }
    assert_same(derivatives(layer, g, arguments, 2), fuse(False)(derivatives)(layer, g, arguments, 2), None, 1e-9)
    assert log().count("sums 90 sources first") == 1


def test_dropout_draws_as_it_does_in_the_other_order(device, log):
    layer, g, x = gat(feat_drop=0.3, attn_drop=0.4).to(device), block().to(device), torch.randn(SOURCES, 6).to(device)
    found = []
    for is_on in (True, False):
        torch.manual_seed(3)
        found.append(fuse(False)(layer)(g, x) if not is_on else checkpoint(layer, g, x, use_reentrant=False))
    assert_same(*found)
    assert "sums 90 sources first" in log()


@pytest.mark.parametrize(
    ("make", "part"),
    [
        (lambda: SAGEConv(6, 4, "mean"), "fc_neigh"),
        (gat, "fc"),
        (lambda: GATv2Conv(6, 4, 2, allow_zero_in_degree=True), "fc_dst"),
    ],
)
def test_a_hook_may_be_gone_by_a_checkpoints_second_run(make, part):
    g = ours(block())
    layer, x = make().to(g.device), torch.randn(SOURCES, 6, device=g.device, requires_grad=True)
    with getattr(layer, part).register_forward_hook(lambda *_: None):
        y = checkpoint(layer, g, x, use_reentrant=False)
    assert_same(*[torch.autograd.grad(out.sin().sum(), x) for out in (y, fuse(False)(layer)(g, x))])


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("how", ["autocast", "cast"])
def test_attention_in_half_precision_keeps_its_type_and_is_as_exact(device, log, how, bias):
    if how == "autocast" and device.type != "cuda":
        pytest.skip("DGL's operators follow only a GPU's autocast")
    dtype = torch.bfloat16 if how == "cast" else torch.float32
    layer, g, x = gat(bias=bias).to(dtype), block(), torch.randn(SOURCES, 6, dtype=dtype)
    exact = copy.deepcopy(layer).double()(g, x.double()).to(device)
    layer, g, x = layer.to(device), g.to(device), x.to(device)
    with torch.autocast("cuda", torch.bfloat16, enabled=how == "autocast"):
        ours, theirs = layer(g, x), fuse(False)(layer)(g, x)
    assert ours.dtype is theirs.dtype
    assert (ours - exact).norm() <= (theirs - exact).norm()
    assert "sums 90 sources first" in log()


class Doubling(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def _hook(layer, name):
    getattr(layer, name).register_forward_hook(lambda module, args, out: out.tanh())


ALTERATIONS = {
    "a hook": _hook,
    "a subclass": lambda layer, name: setattr(layer, name, Doubling(6, getattr(layer, name).out_features, False)),
    "a bias": lambda layer, name: setattr(layer, name, nn.Linear(6, getattr(layer, name).out_features)),
    "a new forward": lambda layer, name: setattr(getattr(layer, name), "forward", lambda x: x[:, [0] * 4].tanh()),
}


@pytest.mark.parametrize("alter", ALTERATIONS.values(), ids=ALTERATIONS)
@pytest.mark.parametrize(("make", "name"), [(lambda: gat(heads=1), "fc"), (lambda: SAGEConv(6, 4, "mean"), "fc_neigh")])
def test_a_dense_layer_that_could_tell_runs_first(device, make, name, alter):
    alter(layer := make(), name)
    check(layer, block(), device, feat=torch.randn(SOURCES, 6))


@pytest.mark.parametrize("name", ["leaky_relu", "attn_drop"])
def test_hooks_on_the_attention_see_it(device, name):
    _hook(layer := gat(), name)
    check(layer, block(), device, feat=torch.randn(SOURCES, 6))


def test_attention_keeps_its_errors_and_other_forms(device):
    g, x = block().to(device), torch.randn(SOURCES, 6).to(device)
    with pytest.raises(dgl.DGLError, match="0-in-degree"):
        GATConv(6, 4, 3).to(device)(g, x)
    with pytest.raises(dgl.DGLError, match="number of nodes"):
        gat().to(device)(g, x[1:])
    assert gat().to(device)(g, x, get_attention=True)[1].shape == (EDGES, 3, 1)
    check(gat(), block(), device, feat=torch.randn(SOURCES, 2, 6))
    check(gat(2000), block(), device, feat=torch.randn(SOURCES, 2000))


@pytest.mark.parametrize("destinations", [0, 3])
def test_attention_without_edges_gives_the_bias_and_gradients_of_zero(kernel_device, log, destinations):
    layer, x = gat(12, residual=True).to(kernel_device), torch.randn(SOURCES, 12).to(kernel_device).requires_grad_()
    g = dgl.create_block(([], []), SOURCES, destinations).to(kernel_device)
    (result := layer(g, x)).sum().backward()
    assert_same(result, x[:destinations].view(-1, 3, 4) + layer.bias.view(3, 4))
    assert not any(parameter.grad.any() for parameter in (layer.fc.weight, layer.attn_l, layer.attn_r))
    assert "sums 90 sources first" in log()


SUMMING = {
    "mean": lambda: SAGEConv(6, 4, "mean"),
    "gcn": lambda: SAGEConv(6, 4, "gcn"),
    "GraphConv": lambda: GraphConv(6, 4, allow_zero_in_degree=True),
}


@pytest.mark.parametrize("make", SUMMING.values(), ids=SUMMING)
@pytest.mark.parametrize("weights", [None, (EDGES,), (EDGES, 1), (EDGES, 4)])
def test_sums_come_first_unless_weights_are_for_mapped_features(device, choices, make, weights):
    check(make(), block(), device, feat=torch.randn(SOURCES, 6), edge_weight=weights and torch.rand(weights))
    assert choices == ([] if weights == (EDGES, 4) else [True])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", SUMMING)
def test_in_16_bits_a_narrowing_layer_cancels_an_offset_before_the_sum(name, dtype):
    g = ours(block())
    layer = SAGEConv(6, 4, name) if name != "GraphConv" else GraphConv(6, 4, "right", allow_zero_in_degree=True)
    for weight in (x.data.T if name == "GraphConv" else x.data for x in layer.parameters() if x.dim() == 2):
        weight[:, 3:] = -weight[:, :3]
    layer, x = layer.to(g.device, dtype), (100 + torch.randn(SOURCES, 6)).to(g.device, dtype)
    found, exact = layer(g, x), fuse(False)(layer.double())(g, x.double())
    assert (found - exact).norm() <= 2 * torch.finfo(dtype).eps * exact.norm()


@pytest.mark.parametrize("make", [gat, SUMMING["mean"]])
@pytest.mark.parametrize("how", ["frozen", "autocast"])
def test_what_dgls_order_does_not_save_may_change_before_the_backward_pass(make, how, log):
    g = ours(block())
    if how == "autocast" and g.device.type != "cuda":
        pytest.skip("DGL's operators follow only a GPU's autocast")
    layer, given = make().to(g.device).requires_grad_(how != "frozen"), (torch.randn(SOURCES, 6), torch.rand(EDGES))

    def program():
        leaves = [x.to(g.device, copy=True).requires_grad_() for x in given]
        x, weights = (leaf * 1 for leaf in leaves)
        with torch.autocast("cuda", torch.bfloat16, enabled=how == "autocast"):
            y = layer(g, x, edge_weight=weights)
        x.zero_()
        weights.zero_() if make is gat else None
        return torch.autograd.grad(y.float().sum(), leaves)

    assert_same(program(), fuse(False)(program)(), None, 0.05 if how == "autocast" else 2e-4)
    assert ("GATConv sums 90 sources first" in log()) == (make is gat)


def test_a_jacobian_of_attention_in_one_call(log):
    g = ours(block())
    layer, x = gat().to(g.device), torch.randn(SOURCES, 6, device=g.device)
    jacobian = functools.partial(torch.autograd.functional.jacobian, lambda x: layer(g, x).sum((1, 2)), x)
    assert_same(jacobian(vectorize=True), fuse(False)(jacobian)())
    assert "sums 90 sources first" in log()


def test_many_wide_messages_are_mapped_first(device, choices):
    check(SAGEConv(64, 2, "mean"), block(edges=500), device, feat=torch.randn(SOURCES, 64))
    assert set(choices) == {False}


def test_gatv2_maps_only_the_destinations(device, monkeypatch):
    layer, rows, linear = GATv2Conv(6, 4, 2, residual=True, allow_zero_in_degree=True), [], nn.functional.linear
    monkeypatch.setattr(nn.functional, "linear", lambda x, *rest: rows.append(len(x)) or linear(x, *rest))
    check(layer, block(), device, feat=torch.randn(SOURCES, 6))
    assert rows[:2] == [SOURCES, DESTINATIONS]


@pytest.mark.parametrize("aggregate", ["sum", "mean", "stack"])
def test_a_layer_for_each_relation(device, log, aggregate):
    g = typed_graph()
    (typed,) = dgl.dataloading.NeighborSampler([3]).sample_blocks(g, {"item": torch.tensor([0, 5])})[2]
    layer = HeteroGraphConv({etype: gat(4) for etype in g.etypes}, aggregate)
    models = copy.deepcopy(layer).to(device), layer
    found = [model(b, dict(b.srcdata["x"])) for model, b in zip(models, (typed.to(device), typed), strict=True)]
    for result in found:
        sum(x.sin().sum() for x in result.values()).backward()
    assert_same(*[[x, [p.grad for p in model.parameters()]] for x, model in zip(found, models, strict=True)])
    assert "sources first" in log()


@pytest.mark.parametrize("make", [gat, SUMMING["mean"], lambda: GraphConv(6, 4, "right", allow_zero_in_degree=True)])
def test_sparse_features_are_mapped_first(make):
    layer, g, x = make(), block(), torch.randn(SOURCES, 6).relu()
    device = ours(g).device
    found = copy.deepcopy(layer).to(device)(ours(g), (x.to_sparse().to(device), x[:DESTINATIONS].to(device)))
    assert_same(found, layer(g, x))


@pytest.mark.parametrize("seed", range(8))
def test_graphsage_in_one_product_with_any_options(device, log, seed):
    torch.manual_seed(seed)
    pick = random.Random(seed).choice
    options = {
        "bias": pick([True, False]),
        "activation": pick([None, torch.tanh]),
        "norm": pick([None, nn.LayerNorm(4)]),
    }
    x, other = torch.randn(6, SOURCES).T, pick([None, 3, 6])
    feat = x if other is None else (x, torch.randn(DESTINATIONS, other))
    check(SAGEConv((6, other or 6), 4, "mean", **options), block(edges=pick([0, EDGES, EDGES])), device, feat=feat)
    assert "SAGEConv sums 90 sources first" in log()


def test_graphsage_keeps_its_dropout_its_type_and_its_hooks(device, log):
    layer, g, x = SAGEConv(6, 8, "mean", 0.5).to(device), block().to(device), torch.randn(SOURCES, 6).to(device)
    found = []
    for run in (layer, fuse(False)(layer)):
        torch.manual_seed(3)
        with torch.autocast("cuda", torch.bfloat16, enabled=device.type == "cuda"):
            found.append(run(g, x))
    assert_same(*found, None, 0.05)
    _hook(layer := SAGEConv(6, 8, "mean"), "fc_self")
    check(layer, block(), device, feat=torch.randn(SOURCES, 6))
    assert log().count("SAGEConv sums") == 1
