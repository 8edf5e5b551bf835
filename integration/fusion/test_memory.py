"""Fusing never needs much more memory than not fusing. The kernels run here, since the reference stores every step."""

import contextlib
import itertools

import dgl
import dgl.function as fn
import pytest
import torch

from dgl_hip_ops import fuse
from integration.test_compilers import ours
from tests.support.host_driver import simulated_kernels

NODES, EDGES, WIDTH, TERMS = 320, 1280, 64, 12


def peak_bytes(program, device):
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        program()
        return torch.cuda.max_memory_allocated() - before
    with torch.profiler.profile(profile_memory=True) as profile:
        program()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events))


def also_stored(value):
    value.sum()
    return value


def joined(edges, *rest):
    return torch.cat([edges.src["x"], *rest], 1)


def assert_no_larger(g, message, trains):
    @torch.set_grad_enabled(trains)
    def program():
        with g.local_scope():
            g.update_all(lambda edges: {"m": message(edges)}, fn.sum("m", "y"))

    with contextlib.nullcontext() if g.device.type == "cuda" else simulated_kernels(g.device, 64):
        program()  # makes the formats, and BLAS its workspace
        assert peak_bytes(program, g.device) <= 1.4 * peak_bytes(fuse(False)(program), g.device)


TERM = {
    "edge features": lambda edges, layer, e: edges.src["x"] * e,
    "real terms": lambda edges, layer, e: e.sin(),
    "dense layers": lambda edges, layer, e: layer(edges.src["x"]),
    "terms that are also stored": lambda edges, layer, e: also_stored(edges.src["x"] * 2),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("name", TERM)
def test_a_long_sum(name, trains, log):
    g = ours(dgl.rand_graph(NODES, EDGES))
    g.ndata["x"] = torch.randn(NODES, WIDTH, device=g.device, requires_grad=True)
    layer, features = torch.nn.Linear(WIDTH, WIDTH).to(g.device), torch.randn(TERMS, EDGES, WIDTH, device=g.device)
    assert_no_larger(g, lambda edges: sum((TERM[name](edges, layer, e) for e in features), edges.dst["x"]), trains)
    assert log()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["typed products", "narrow gathers", "narrow parts of a cat", "layers on one cat"])
def test_many_wide_products(name, log):
    g = ours(dgl.rand_graph(NODES // 2, EDGES))
    g.ndata.update({i: torch.randn(NODES // 2, 1, device=g.device) for i in range(TERMS)})
    g.ndata["x"] = torch.randn(NODES // 2, WIDTH, device=g.device)
    typed, types = dgl.nn.TypedLinear(WIDTH, WIDTH, 16).to(g.device), torch.arange(EDGES, device=g.device) % 16
    layer, features = torch.nn.Linear(WIDTH + TERMS, WIDTH).to(g.device), torch.randn(TERMS, EDGES, WIDTH).to(g.device)
    messages = {
        "typed products": lambda edges: sum(typed(edges.src["x"], types) for _ in range(TERMS)),
        "narrow gathers": lambda edges: sum(edges.src[i] + e for i, e in enumerate(features)),
        "narrow parts of a cat": lambda edges: layer(joined(edges, *features[:, :, :1])),
        "layers on one cat": lambda edges: sum(map(layer, [joined(edges, features[0, :, :TERMS])] * TERMS)),
    }
    assert_no_larger(g, messages[name], False)
    assert log()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("parts", ["uv", "ue", "uve"])
def test_a_long_sum_of_dense_layers_on_different_cats(parts, log):
    g = ours(dgl.rand_graph(NODES // 2, EDGES))
    g.ndata["x"], features = torch.randn(NODES // 2, WIDTH).to(g.device), torch.randn(TERMS, EDGES, WIDTH).to(g.device)
    layer = torch.nn.Linear(len(parts) * WIDTH, WIDTH).to(g.device)

    def term(edges, e):
        return layer(torch.cat([{"u": edges.src["x"], "v": edges.dst["x"], "e": e}[part] for part in parts], 1))

    assert_no_larger(g, lambda edges: sum(term(edges, e) for e in features), False)
    assert log()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["a cat with an edge feature", "a difference", "by type"])
def test_a_dense_layer_that_widens(name, dtype):
    g = ours(dgl.rand_graph(NODES, EDGES))
    g.ndata["x"], e = torch.randn(NODES, 4).to(g.device, dtype), torch.randn(EDGES, 1).to(g.device, dtype)
    layer, typed = torch.nn.Linear(5, 2 * WIDTH).to(e), dgl.nn.TypedLinear(4, 2 * WIDTH, 8).to(e)
    types = torch.arange(EDGES, device=g.device) % 8
    messages = {
        "a cat with an edge feature": lambda edges: layer(joined(edges, e)),
        "a difference": lambda edges: torch.nn.functional.linear(edges.src["x"] - edges.dst["x"], layer.weight[:, :4]),
        "by type": lambda edges: typed(edges.src["x"], types),
    }

    def program():
        g.local_var().apply_edges(lambda edges: {"m": messages[name](edges)})

    with contextlib.nullcontext() if g.device.type == "cuda" else simulated_kernels(g.device, 64):
        program()
        assert peak_bytes(program, g.device) <= 1.4 * peak_bytes(fuse(False)(program), g.device)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["u_add_v", "u_mul_v", "u_add_e", "u_mul_e", "copy_u"])
@pytest.mark.parametrize("trains", [False, True])
def test_a_long_sum_of_built_in_messages(name, trains, log):
    g, rows = ours(dgl.rand_graph(NODES, EDGES)), {"u": NODES, "v": NODES, "e": EDGES}
    operands = [torch.randn(rows[x], WIDTH).to(g.device).requires_grad_(trains) for x in name.split("_") if x in rows]

    def program():
        dgl.ops.copy_e_sum(g, sum(getattr(dgl.ops, name)(g, *operands) for _ in range(TERMS)))

    with contextlib.nullcontext() if g.device.type == "cuda" else simulated_kernels(g.device, 64):
        program()
        saved = 2 * operands[0].nbytes * (trains and name == "u_mul_v")  # by the term that outgrew the budget
        assert peak_bytes(fuse()(program), g.device) <= 1.4 * peak_bytes(program, g.device) + saved


@pytest.mark.filterwarnings("ignore")
def test_built_in_products_keep_no_copies_of_an_edge_feature():
    g = ours(dgl.rand_graph(NODES, EDGES))
    x, e = torch.randn(NODES, WIDTH, device=g.device, requires_grad=True), torch.randn(EDGES, WIDTH, device=g.device)

    def program():
        dgl.ops.copy_e_sum(g, sum(dgl.ops.u_mul_e(g, x, e) for _ in range(TERMS)))

    program()
    assert peak_bytes(fuse()(program), g.device) <= 1.4 * peak_bytes(program, g.device)
