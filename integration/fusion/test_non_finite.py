"""NaN and infinity reach the same results and gradients, fused or not."""

import math

import dgl
import dgl.function as fn
import pytest
import torch
from dgl import nn
from torch.nn import Linear

from integration.fusion.helpers import EDGES, NODES, compare, offset, summed
from integration.helpers import random_graph
from integration.test_compilers import ours


def types(g):
    return torch.arange(g.num_edges(), device=g.device) % 3


SOURCES_ONLY = {
    "linear": (lambda: Linear(4, 3), lambda layer, g, x: summed(g, lambda e: layer(e.src["x"]).tanh())),
    "difference": (lambda: Linear(4, 3), lambda layer, g, x: summed(g, lambda e: layer(offset(e)))),
    "cat": (
        lambda: Linear(8, 3),
        lambda layer, g, x: summed(g, lambda e: layer(torch.cat([e.src["x"], e.dst["x"]], 1))),
    ),
    "quotient": (
        lambda: Linear(4, 4),
        lambda layer, g, x: summed(g, lambda e: layer(e.src["x"]).detach() / e.dst["x"]),
    ),
    "typed": (
        lambda: nn.TypedLinear(4, 3, 3),
        lambda layer, g, x: summed(g, lambda e: layer(e.src["x"], types(g)).tanh()),
    ),
    "RelGraphConv": (lambda: nn.RelGraphConv(4, 4, 3, "bdd", 2, self_loop=False), lambda f, g, x: f(g, x, types(g))),
}


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("name", SOURCES_ONLY)
def test_a_row_that_no_edge_reads_reaches_nothing(name, bad, log):
    make, call = SOURCES_ONLY[name]

    def program(g):
        g, layer = ours(dgl.add_nodes(random_graph(NODES, EDGES), 1)), make().to(g.device)
        g.ndata["x"] = x = (
            g.ndata["x"].detach().index_fill(0, torch.tensor(NODES, device=g.device), bad).requires_grad_()
        )
        y = call(layer, g, x)
        found = y, *torch.autograd.grad(y.sum(), [x, *layer.parameters()], materialize_grads=True)
        assert all(part.isfinite().all() for part in found)
        return found

    compare(program, log, "" if name == "RelGraphConv" else "and the sum")


@pytest.mark.parametrize("bad", [math.nan, -math.inf])
@pytest.mark.parametrize("where", ["features", "weights"])
def test_a_typed_product_that_no_edge_reads_reaches_nothing(where, bad, log):
    """Node 0 sends only edges of type 0, and no edge has type 3."""

    def program(g):
        layer, x = nn.TypedLinear(4, 3, 4).to(g.device), g.ndata["x"]
        (x.data[0] if where == "features" else layer.W.data[3])[1] = bad
        y = summed(g, lambda e: layer(e.src["x"], types(g) * (g.edges()[0] != 0)) * 2 + e.dst["x"][:, :3].detach())
        of_features, of_weights = torch.autograd.grad(y.sum(), [x, layer.W])
        assert of_features.isfinite().all() and of_weights[1:].isfinite().all()
        return y, of_features, of_weights

    compare(program, log, "mul, add and the sum")


@pytest.mark.parametrize("bad", [math.nan, -math.inf])
def test_a_types_weights_reach_only_the_sources_of_its_edges(bad, log):
    def program(g):
        layer, x = nn.TypedLinear(4, 3, 3).to(g.device), g.ndata["x"]
        layer.W.data[2, 1, 0] = bad
        y = summed(g, lambda e: layer(e.src["x"], g.edges()[0] % 3) * 2 + e.dst["x"][:, :3].detach())
        of_features, of_weights = torch.autograd.grad(y.sum(), [x, layer.W])
        assert of_features.isfinite().logical_not().nonzero().tolist() == [[node, 1] for node in range(2, NODES, 3)]
        return y, of_features, of_weights

    compare(program, log, "mul, add and the sum")


def test_nan_stays_in_its_block_of_a_typed_product(log):
    def program(g):
        layer, x = nn.RelGraphConv(4, 4, 3, "bdd", 2, self_loop=False).to(g.device), g.ndata["x"].detach()
        y = layer(g, x.index_fill(1, torch.tensor(0, device=g.device), math.nan), types(g))
        assert y[:, 2:].isfinite().all()
        return y

    compare(program, log, "")


@pytest.mark.parametrize("message", [lambda e: e.src["x"] * e.data["w"][:, None], lambda e: e.src["x"] * e.dst["x"]])
def test_a_maximum_has_torchs_gradient_at_infinity(message, log):
    def program(g):
        g.ndata["x"] = x = (
            g.ndata["x"].detach().index_fill(0, torch.arange(3, device=g.device), -math.inf).requires_grad_()
        )
        w = g.edata["w"] = g.edata["w"].clone().requires_grad_()
        return torch.autograd.grad(summed(g, message, fn.max).sum(), [x, w], materialize_grads=True)

    compare(program, log, "fused mul and the max")
