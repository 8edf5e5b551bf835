"""A checkpoint's second run of a fused layer does what its first did."""

import pytest
import torch
from torch.nn import Dropout, Linear, ReLU, Sequential
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn

from dgl_hip_ops import fuse
from integration.pyg.fusion.helpers import DEVICE, EDGES, NODES, WIDTH, Layer, features, random_edge_index

pytestmark = pytest.mark.filterwarnings("ignore")


def edge_mlp():
    last = Linear(WIDTH, WIDTH, bias=False)
    return nn.EdgeConv(Sequential(Linear(2 * WIDTH, WIDTH), ReLU(), last, Dropout(0.5)), "add").to(DEVICE), last.weight


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_both_runs_draw_the_same_mask(is_reentrant, log):
    layer, weight = edge_mlp()
    loss = checkpoint(layer, features(NODES, WIDTH), random_edge_index(), use_reentrant=is_reentrant).sum()
    loss.backward()
    torch.testing.assert_close((weight * weight.grad).sum(), loss, rtol=1e-3, atol=1e-3)  # it is linear in the weight
    assert "dropout forced" in log()


def after_a_stored_step(x_i, x_j, **_):
    difference = x_j - x_i
    length = (difference * 2).norm(dim=1, keepdim=True)
    return torch.nn.functional.dropout(difference * 3) * length


@pytest.mark.parametrize("make", [lambda: edge_mlp()[0], lambda: Layer(after_a_stored_step)])
def test_a_seed_gives_the_same_mask_with_and_without_gradients(make, log):
    layer, x, edge_index = make(), features(NODES, WIDTH), random_edge_index()
    found = [torch.manual_seed(1) and run(x, edge_index) for run in (layer, torch.no_grad()(layer))]
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
    assert "mask" in log() or "dropout forced" in log()


def added_in_place(x_i, x_j, e, **_):
    message = x_j * e
    message += x_i
    return message


@pytest.mark.parametrize(
    "message", [added_in_place, lambda x_j, e, **_: (x_j.view(-1, 4, 4) * e.view(-1, 4, 4)).mean(1)]
)
def test_the_second_run_may_stop_inside_the_message_function(message, log):
    layer, inputs = Layer(message).to(DEVICE), (features(NODES, WIDTH), random_edge_index(), features(EDGES, WIDTH))
    results = checkpoint(fuse()(layer), *inputs, use_reentrant=False), fuse(False)(layer)(*inputs)
    torch.testing.assert_close(
        *[torch.autograd.grad(y.sin().sum(), inputs[::2]) for y in results], rtol=1e-4, atol=1e-4
    )
    assert "forced" in log()


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_pygs_own_layer_is_fused_with_dropout(is_reentrant, log):
    layer, x = nn.GATv2Conv(WIDTH, 4, 4, dropout=0.5).to(DEVICE), features(NODES, WIDTH)
    edge_index, runs = random_edge_index(), []
    y = checkpoint(lambda x: runs.append(layer(x, edge_index)) or runs[-1].sin(), x, use_reentrant=is_reentrant)
    y.sum().backward()
    assert torch.equal(*runs) and "fused add, leaky_relu, mul, sum" in log()


HOOKS = {
    "a lazy layer's": lambda layer: None,
    "torch's": lambda layer: layer.lin_edge.register_forward_hook(lambda *_: None),
    "PyG's": lambda layer: layer.register_message_forward_hook(lambda *_: None),
}


@pytest.mark.parametrize("name", HOOKS)
def test_a_hook_may_be_gone_by_the_second_run(name):
    layer = nn.GATv2Conv(WIDTH, 4, 4, edge_dim=-1 if "lazy" in name else WIDTH).to(DEVICE)
    inputs, handle = (features(NODES, WIDTH), random_edge_index(), features(EDGES, WIDTH)), HOOKS[name](layer)
    results = checkpoint(layer, *inputs, use_reentrant=False), fuse(False)(layer)(*inputs)
    if handle:
        handle.remove()
    torch.testing.assert_close(
        *[torch.autograd.grad(y.sin().sum(), inputs[::2]) for y in results], rtol=1e-4, atol=1e-4
    )
