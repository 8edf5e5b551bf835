"""The calls and the layers that reach a reduce function need no buckets and no waits."""

import copy

import dgl
import dgl.function as fn
import pytest
import torch
from dgl.nn.pytorch.conv.pnaconv import AGGREGATORS, SCALERS
from torch import nn
from torch.utils.checkpoint import checkpoint

from integration.capture.helpers import Model, molecules
from integration.helpers import assert_same, random_graph, typed_graph
from integration.mailbox.helpers import uneven_graph
from tests.support.device import count_waits

COPY = fn.copy_u("x", "m")


def spread(nodes):
    m = nodes.mailbox["m"]
    return {"y": m.amax(1) - m.mean(1) * nodes.data["x"] + nodes.nodes()[:, None]}


def on_a_block(g):
    block = dgl.to_block(dgl.in_subgraph(g, ids := torch.tensor([7, 3, 11]).to(g.device)), ids)
    block.update_all(COPY, spread)
    return block.dstdata["y"]


def with_an_unused_type():
    g = dgl.heterograph({("a", "to", "c"): ([0, 1, 2], [1, 1, 2])}, dict.fromkeys("abc", 3))
    g.ndata["x"] = {name: torch.randn(3, 4) for name in "abc"}
    return g


ENTRIES = {
    "unused types": (with_an_unused_type, lambda g: g.update_all(COPY, spread)),
    "update_all": (random_graph, lambda g: g.update_all(COPY, spread, lambda nodes: {"z": nodes.data["y"] + 1})),
    "pull": (random_graph, lambda g: g.pull([5, 2, 9], COPY, spread)),
    "push": (random_graph, lambda g: g.push([5, 2, 9], COPY, spread)),
    "send_and_recv": (random_graph, lambda g: g.send_and_recv([40, 3, 17, 18, 90], COPY, spread)),
    "block": (random_graph, on_a_block),
    "one relation": (typed_graph, lambda g: g.update_all(COPY, spread, etype="buys")),
    "multi_update_all": (
        typed_graph,
        lambda g: g.multi_update_all(dict.fromkeys(("like", "sold", "buys"), (COPY, spread)), "sum"),
    ),
}


@pytest.mark.parametrize(("make", "call"), ENTRIES.values(), ids=ENTRIES)
def test_every_way_to_a_reduce_function(device, bucketings, make, call):
    g = make()
    seen = [[call(graph) is None or call(graph), graph] for graph in (g.to(device), g)]
    assert_same(*seen, device)
    assert not bucketings


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.score = nn.Linear(4, 4), nn.Linear(8, 1)

    def message(self, edges):
        return {"z": edges.src["z"], "s": self.score(torch.cat([edges.src["z"], edges.dst["z"]], 1))}

    def reduce(self, nodes):
        weights = nodes.mailbox["s"].tanh().softmax(1)
        return {"y": self.linear((weights * nodes.mailbox["z"]).sum(1)) * nodes.data["z"]}

    def forward(self, g, x):
        with g.local_scope():
            g.srcdata["z"] = z = self.linear(x)
            g.dstdata["z"] = z[: g.num_dst_nodes()]
            g.update_all(self.message, self.reduce)
            return g.dstdata["y"]


def pna(aggregators=("mean", "max", "min", "sum", "var", "moment3")):
    return dgl.nn.PNAConv(4, 4, list(aggregators), list(SCALERS), 1.3, num_towers=2)


def dgn(aggregators=("dir1-av", "dir2-dx", "max")):
    layer = dgl.nn.DGNConv(4, 4, list(aggregators), list(SCALERS), 1.3)
    return Model(lambda model, g, x: model.layer(g, x, eig_vec=x.detach()[:, :3].cos()), layer=layer)


@pytest.mark.parametrize("aggregator", AGGREGATORS)
def test_pna_and_dgn_with_every_aggregator_and_scaler(device, bucketings, aggregator):
    g = dgl.batch([uneven_graph(), uneven_graph([2, 0, 1])])
    model, x, seen = (dgn if "dir" in aggregator else pna)([aggregator]).double(), torch.randn(12, 4).double(), []
    for graph in (g, g.to(device)):
        layer, leaf = copy.deepcopy(model).to(graph.device), x.to(graph.device, copy=True).requires_grad_()
        out = layer(graph, leaf)
        seen.append([out, torch.autograd.grad(out.sin().sum(), [leaf, *layer.parameters()]), layer.state_dict()])
    # An odd moment of two messages is 0 but for rounding, and its root magnifies that.
    assert_same(*[each[:1] if aggregator in ("moment3", "moment5") else each for each in seen[::-1]], tolerance=1e-6)
    assert not bucketings


@pytest.mark.parametrize("make", [Attention, pna, dgn])
def test_a_step_never_waits(device, make):
    ((g, x),), model = molecules(device, [3]), make().to(device)
    assert count_waits(device, lambda: model(g, x).sum().backward()) == 0


def test_a_checkpoint_and_inference_mode(device, bucketings):
    g, x, model = uneven_graph().to(device), torch.randn(9, 4).to(device).requires_grad_(), Attention().to(device)
    with torch.inference_mode():
        inferred = model(g, x)
    outs = model(g, x), checkpoint(model, g, x, use_reentrant=False)
    assert_same(*[[out, torch.autograd.grad(out.sum(), x)] for out in outs])
    assert_same(inferred, outs[0])
    assert not bucketings


@pytest.mark.parametrize("last", [lambda m: (m.softmax(1) * m).sum(1), lambda m: m.sin().sum(1).flip(0).exp()])
def test_a_checkpoint_may_stop_inside_the_function(device, bucketings, last):
    def layer(g, x):
        with g.local_scope():
            g.ndata["x"] = x
            g.update_all(COPY, lambda nodes: {"y": last(nodes.mailbox["m"])})
            return g.ndata["y"]

    g, x, seen = uneven_graph(), torch.randn(9, 4), []
    for graph in (g, g.to(device), g.to(device)):
        leaf = x.to(graph.device, copy=True).requires_grad_()
        seen.append(torch.autograd.grad(checkpoint(layer, graph, leaf, use_reentrant=False).sum(), leaf))
    assert_same(seen[1:], seen[:1] * 2)
