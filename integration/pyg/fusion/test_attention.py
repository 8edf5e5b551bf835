"""GATConv and GATv2Conv run their two calls as one, unless a user's code could tell."""

import contextlib
import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric import nn

from dgl_hip_ops import fuse
from dgl_hip_ops.fusion.head_scores import head_scores
from integration.pyg.fusion.helpers import (
    DEVICE,
    EDGES,
    NODES,
    WIDTH,
    compare,
    features,
    random_edge_index,
    with_gradients,
)
from tests.support.device import count_waits, tune
from tests.support.host_driver import simulated_kernels

pytestmark = pytest.mark.filterwarnings("ignore")
KINDS = [nn.GATConv, nn.GATv2Conv]


def with_kernels():
    return contextlib.nullcontext() if DEVICE.type == "cuda" else simulated_kernels(DEVICE, 64)


def assert_scores_are_torchs(x, vectors):
    def derivatives(scores):
        first = torch.autograd.grad(sum(y.sin().sum() for y in scores), [x, *vectors], create_graph=True)
        return scores, first, torch.autograd.grad(sum(y.square().sum() for y in first), [x, *vectors])

    expected = derivatives([(x * vector).sum(-1) for vector in vectors])
    torch.testing.assert_close(derivatives(head_scores(x, *vectors)), expected)


@given(shape=st.sampled_from([(1, 1, 1), (9, 3, 1), (70, 1, 47), (33, 4, 8), (5, 1, 9000)]), count=st.integers(1, 2))
def test_head_scores_and_their_derivatives(monkeypatch, shape, count):
    tune(monkeypatch, DEVICE, own_row_sum_from_rows=20)
    x, vectors = (
        features(*shape, dtype=torch.float64),
        [features(1, *shape[1:], dtype=torch.float64) for _ in range(count)],
    )
    assert_scores_are_torchs(x, vectors)


def test_head_scores_in_the_kernels(monkeypatch, launched):
    with with_kernels():
        tune(monkeypatch, DEVICE, own_row_sum_from_rows=20)
        assert_scores_are_torchs(features(70, 3, 5, dtype=torch.float64), [features(1, 3, 5, dtype=torch.float64)])
    assert {"fused_messages", "spmm"} <= set(launched)


@pytest.mark.parametrize("kind", KINDS)
def test_the_ids_are_compared_once(kind, device):
    layer, x = kind(WIDTH, 4, 2, add_self_loops=False).to(device), features(NODES, WIDTH).detach().to(device)
    edge_index = random_edge_index().to(device)
    layer(x, edge_index)
    assert count_waits(device, lambda: layer(x, edge_index)) == 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"aggr": "max"}, {"concat": False, "residual": True}, {"edge_dim": 3}])
def test_two_kinds_of_nodes(kind, options, log):
    layer, x = kind((WIDTH, 5), 8, 2, add_self_loops=False, **options), (features(30, WIDTH), features(NODES, 5))
    compare(layer, x, random_edge_index(30), features(EDGES, 3) if "edge_dim" in options else None)
    assert "forced" not in log() or options


def test_destinations_without_features():
    compare(nn.GATConv((WIDTH, 5), 8, 2), (features(30, WIDTH), None), random_edge_index(30), size=(30, NODES))


@pytest.mark.parametrize("is_a_subclass", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_propagate_of_your_own_gets_real_weights(kind, is_a_subclass):
    layer, seen = (type("Own", (kind,), {}) if is_a_subclass else kind)(WIDTH, 8, 2).to(DEVICE), []
    propagate = layer.propagate

    def own(*args, alpha, **options):
        seen.append(type(alpha))
        return propagate(*args[-1:], alpha=alpha, **options)

    setattr(type(layer) if is_a_subclass else layer, "propagate", own)  # noqa: B010
    layer(features(NODES, WIDTH), random_edge_index())
    assert seen == [torch.Tensor]


def test_under_fuse_a_subclass_keeps_its_weights_as_an_expression(log):
    with fuse():
        compare(type("Own", (nn.GATv2Conv,), {})(WIDTH, 8, 2), features(NODES, WIDTH), random_edge_index())
    assert "softmax, clone, mul and the sum" in log() and "forced" not in log()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("offset", [0, 10, 100])
def test_they_are_as_accurate_as_pygs(kind, offset):
    layer, edge_index = kind(WIDTH, 8, 2).to(DEVICE), random_edge_index()
    x = (features(NODES, WIDTH) + offset).detach().requires_grad_()
    exact = fuse(False)(with_gradients)(copy.deepcopy(layer).double(), x.detach().double().requires_grad_(), edge_index)
    fused, plain = (run(layer, x, edge_index) for run in (with_gradients, fuse(False)(with_gradients)))
    ratios = [(a - right).norm() / (b - right).norm() for a, b, right in zip(fused, plain, exact, strict=True)]
    assert torch.stack(ratios).log().mean().exp() < 3
