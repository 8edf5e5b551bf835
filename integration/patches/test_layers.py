"""Every convolution and pooling layer of dgl.nn matches stock DGL, forward and backward."""

import copy

import dgl
import pytest
import torch
from dgl import nn
from dgl.nn.pytorch import conv, glob
from torch.nn import Linear

from integration.helpers import assert_same, random_graph

N, E, D = 40, 240, 4  # of the graph below


def kinds(count, limit, g):
    return (torch.arange(count) * limit // count).to(g.device)


def nodes(layer, g, x, e):
    return layer(g, x)


def nodes_and_edges(layer, g, x, e):
    return layer(g, x, e)


def weighted(layer, g, x, e):
    return layer(g, x, edge_weight=e[:, 0].abs())


def atomic(layer, g, x, e):
    return layer(g, kinds(N, 3, g).float()[:, None], e[:, :1].abs())


def dense(layer, g, x, e):
    return layer(x.new_zeros(N, N).index_put(g.edges()[::-1], x.new_ones(E)), x)


def directional(layer, g, x, e):
    return layer(g, x, e, eig_vec=x.detach()[:, :3])


LAYERS = [
    (lambda: nn.AGNNConv(), nodes),
    (lambda: nn.APPNPConv(2, 0.1), weighted),
    (
        lambda: nn.AtomicConv(torch.tensor([2.0]), torch.tensor([0.0]), torch.tensor([4.0]), torch.tensor([1.0, 2])),
        atomic,
    ),
    (lambda: nn.CFConv(D, D, 5, 3), nodes_and_edges),
    (lambda: nn.ChebConv(D, 3, 3), lambda layer, g, x, e: layer(g, x, [2.0, 2.0])),
    (lambda: nn.DenseChebConv(D, 3, 2), lambda layer, g, x, e: dense(lambda adj, x: layer(adj, x, 2.0), g, x, e)),
    (lambda: nn.DenseGraphConv(D, 3), dense),
    (lambda: nn.DenseSAGEConv(D, 3), dense),
    (lambda: nn.DGNConv(D, 3, ["dir1-av", "dir2-dx", "max"], ["identity"], 2.5, edge_feat_size=D), directional),
    (lambda: nn.DotGatConv(D, 3, 2), nodes),
    (lambda: nn.EdgeConv(D, 3, batch_norm=True), nodes),
    (lambda: nn.EdgeGATConv(D, D, 3, 2), nodes_and_edges),
    (lambda: nn.EdgeWeightNorm(), lambda layer, g, x, e: layer(g, e[:, 0].abs())),
    (lambda: nn.EGATConv(D, D, 3, 2, 2), nodes_and_edges),
    (lambda: nn.EGNNConv(D, 5, 3, D), lambda layer, g, x, e: layer(g, x, x[:, :3].detach(), e)),
    (lambda: nn.GATConv(D, 4, 2, residual=True), nodes),
    (lambda: nn.GATv2Conv(D, 3, 2), nodes),
    (lambda: nn.GatedGCNConv(D, D, D), nodes_and_edges),
    (lambda: nn.GatedGraphConv(D, 5, 2, 3), lambda layer, g, x, e: layer(g, x, kinds(E, 3, g))),
    (lambda: nn.GCN2Conv(D, 1), lambda layer, g, x, e: layer(g, x, x)),
    *((lambda how=how: nn.GINConv(Linear(D, 3), how, learn_eps=True), weighted) for how in ("sum", "max", "mean")),
    (lambda: nn.GINEConv(Linear(D, 3)), nodes_and_edges),
    (lambda: nn.GMMConv(D, 3, D, 2), nodes_and_edges),
    (lambda: nn.GraphConv(D, 3), weighted),
    (lambda: nn.GroupRevRes(nn.GraphConv(2, 2)), nodes),
    (lambda: nn.HGTConv(D, 3, 2, 2, 3, dropout=0), lambda layer, g, x, e: layer(g, x, kinds(N, 2, g), kinds(E, 3, g))),
    (lambda: nn.NNConv(D, 3, Linear(D, D * 3), "max"), nodes_and_edges),
    (
        lambda: nn.PNAConv(D, 3, ["mean", "max", "sum"], ["identity", "amplification"], 2.5, edge_feat_size=D),
        nodes_and_edges,
    ),
    *(
        (
            lambda how=how: nn.RelGraphConv(D, 4, 20, how, 2),
            lambda layer, g, x, e, ready=ready: layer(g, x, kinds(E, 20, g), e[:, :1], presorted=ready),
        )
        for how, ready in ((None, False), ("basis", True), ("bdd", False))
    ),
    *((lambda how=how: nn.SAGEConv(D, 3, how), nodes) for how in ("mean", "gcn", "pool", "lstm")),
    (lambda: nn.SGConv(D, 3, 2), nodes),
    (lambda: nn.TAGConv(D, 3), weighted),
    (lambda: nn.TWIRLSConv(D, 3, 5, 4, attention=True), nodes),
    (lambda: nn.TWIRLSUnfoldingAndAttention(D, 0.5, 1, 3), nodes),
    (lambda: nn.AvgPooling(), nodes),
    (lambda: nn.GlobalAttentionPooling(Linear(D, 1), Linear(D, 3)), nodes),
    (lambda: nn.MaxPooling(), nodes),
    (lambda: nn.Set2Set(D, 2, 1), nodes),
    (lambda: nn.SetTransformerDecoder(D, 2, 3, 5, 1, 2), nodes),
    (lambda: nn.SetTransformerEncoder(D, 2, 3, 5), nodes),
    (lambda: nn.SortPooling(3), nodes),
    (lambda: nn.SumPooling(), nodes),
    (lambda: nn.WeightAndSum(D), nodes),
]


def outputs_and_gradients(layer, call, g, *features):
    x, e = (values.to(g.device).detach().requires_grad_() for values in features)
    out = call(layer, g, x + 0, e)
    parts = [part.clone() for part in (out if isinstance(out, tuple) else [out])]  # GroupRevRes frees its output
    sum(part.sin().sum() for part in parts).backward()
    return parts, [value.grad for value in (x, e, *layer.parameters()) if value.grad is not None]


@pytest.mark.parametrize(("make", "call"), LAYERS, ids=[type(make()).__name__ for make, _ in LAYERS])
def test_matches_stock(kernel_device, make, call, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    g, layer = dgl.batch([dgl.add_self_loop(random_graph(count, 100)) for count in (15, 25)]), make()
    if isinstance(layer, nn.GroupRevRes) and kernel_device.type != "cuda":
        pytest.skip("it frees storage by hand, which the simulated device cannot do")
    features = torch.randn(N, D), torch.randn(E, D)
    actual = outputs_and_gradients(copy.deepcopy(layer).to(kernel_device), call, g.to(kernel_device), *features)
    assert_same(actual, outputs_and_gradients(layer, call, g, *features), kernel_device, 2e-3)


def test_no_layer_is_left_out():
    needs_cugraph = {name for name in conv.__all__ if name.startswith("CuGraph")}
    assert {type(make()).__name__ for make, _ in LAYERS} == {*conv.__all__, *glob.__all__} - needs_cugraph


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
def test_hgt_with_strided_types_of_which_one_has_no_nodes(kernel_device, idtype):
    g, layer, results = random_graph(), nn.HGTConv(4, 2, 2, 4, 2, dropout=0), []
    torch.nn.init.normal_(layer.skip)
    node_types, edge_types = torch.randint(3, (g.num_nodes(), 2), dtype=idtype), torch.randint(2, (g.num_edges(), 2))
    for place in ("cpu", kernel_device):
        moved = copy.deepcopy(layer).to(place)
        out = moved(g.to(place), g.ndata["x"].to(place), node_types.to(place)[:, 0], edge_types.to(place)[:, 0])
        results.append([out, *torch.autograd.grad(out.sin().sum(), moved.skip)])
    assert_same(results[1], results[0], tolerance=1e-4)
