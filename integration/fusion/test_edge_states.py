"""Models that keep a state on the edges: dense layers move to the nodes, and no stored value is computed twice."""

import dgl.function as fn
import pytest
import torch
from torch.nn import Linear

from dgl_hip_ops import fuse
from dgl_hip_ops.fusion import expression, hoisting
from dgl_hip_ops.fusion.deferred import Deferred
from integration.fusion.helpers import EDGES, NODES, compare, offset
from integration.fusion.test_accuracy import OFFSETS, PRECISIONS, WIDTH, assert_as_accurate, clusters
from integration.fusion.test_by_default import MESSAGES, mlp
from integration.helpers import assert_same, random_graph, typed_graph
from integration.test_compilers import ours
from tests.support.device import tune


@pytest.fixture(autouse=True)
def at_any_width(device, monkeypatch):
    tune(monkeypatch, device, fused_store_from_width=1)


def applied(g, function, **options):
    g.apply_edges(lambda edges: {"new": function(edges)}, **options)
    return g.edges[options.get("etype")].data["new"]


def joined(edges, e):
    return torch.cat([e, edges.src["x"], edges.dst["x"]], 1)


def counting(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or function(*args))
    return calls


@pytest.mark.parametrize("names_the_cat", [False, True])
def test_an_edge_mlp_moves_to_the_nodes_and_its_result_is_real(names_the_cat, log):
    def program(g):
        layer, e = mlp(g, 12), torch.randn(EDGES, 4).to(g.device).requires_grad_()

        def update(edges):
            cats = [joined(edges, e)]
            return layer(cats[0] if names_the_cat else cats.pop()) + e

        new = applied(g, update)
        assert type(new) is type(e)
        return new, torch.autograd.grad(new.sin().sum(), [new, e, g.ndata["x"], *layer.parameters()])

    compare(program, log, "fused add, add, add, silu and the store")
    assert "(400, 12)" not in log()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["a change behind a later value", "activations in place", "an extension"])
def test_under_a_profiler_that_records_shapes(name, log):
    def program(g):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True):
            results = applied(g, MESSAGES[name]), applied(g, lambda edges: offset(edges).tanh())
        assert Deferred not in map(type, results)
        return results, torch.autograd.grad(sum(results).sin().sum(), g.ndata["x"])

    compare(program, log, "fused sub, tanh and the store")


def test_one_relation_of_several_is_fused_too(device, log):
    g, layer = typed_graph(), Linear(8, 3)

    def update(edges):
        return layer.to(edges.src["x"].device)(torch.cat([edges.src["x"], edges.dst["x"]], 1))

    expected = applied(g.local_var(), update, etype="like")
    assert_same(applied(g.to(device), update, etype="like"), expected, device)
    assert "fused add, add and the store" in log() and ", 8)" not in log()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MESSAGES)
def test_what_runs_unfused_runs_in_apply_edges(name, log):
    def program(g):
        new = applied(g, MESSAGES[name])
        return new, torch.autograd.grad(new.sin().sum(), g.ndata["x"])

    compare(program, log, "")


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_edges_part_of_a_dense_layer_cancels_with_the_nodes(precision, log):
    (g, x), layer = clusters(OFFSETS[precision]), Linear(3 * WIDTH, WIDTH)
    own, of_sources, of_destinations = layer.weight.data.split(WIDTH, 1)
    of_sources.copy_(own / -2), of_destinations.copy_(own / -2)

    def call(layer, g, x, e):
        g.ndata["x"] = x
        return applied(g, lambda edges: layer(joined(edges, e)))

    assert_as_accurate(call, layer, g, [x, x[g.edges()[0].cpu()] + torch.randn(g.num_edges(), WIDTH)], precision)
    assert "fused add, add, add and the store" in log()


@pytest.mark.parametrize("depth", [1, 4])
def test_two_results_share_the_layers_before_them(depth, monkeypatch):
    g = ours(random_graph(NODES, EDGES))
    layer, e = mlp(g, 12)[:depth], torch.randn(EDGES, 4).to(g.device)

    def update(edges):
        hidden = layer(joined(edges, e))
        return {"gate": hidden.sigmoid(), "state": hidden.tanh()}

    products = counting(monkeypatch, hoisting, "wide_product")
    g.apply_edges(update)
    assert len(products) == 3


@pytest.mark.parametrize("is_dense", [False, True])
def test_a_gated_layer_computes_its_state_once_under_fuse(is_dense, monkeypatch, log):
    g = ours(random_graph(NODES, EDGES))
    layer, e = Linear(12, 4).to(g.device), torch.randn(EDGES, 4).to(g.device).requires_grad_()

    def program(g):
        if is_dense:
            score = applied(g, lambda edges: layer(joined(edges, e)))
        else:
            g.apply_edges(fn.u_add_v("x", "x", "s"))
            score = g.edata["s"] + e
            assert type(score) is not Deferred
        g.edata["gate"] = score.sigmoid()
        g.update_all(fn.u_mul_e("x", "gate", "m"), fn.sum("m", "top"))
        g.update_all(fn.copy_e("gate", "m"), fn.sum("m", "bottom"))
        results = [g.ndata["top"] / (g.ndata["bottom"] + 1), score - score.mean(0)]
        return results, torch.autograd.grad(sum(x.sin().sum() for x in results), e)

    expected, kernels = fuse(False)(program)(g.local_var()), counting(monkeypatch, expression, "fused_messages")
    assert_same(fuse()(program)(g.local_var()), expected, None, 1e-4)
    assert len(kernels) == 1
