"""Twenty training steps, from the loader to the optimiser: the program as it is, and with `capture`."""

import copy
import itertools
import sys

import dgl
import dgl.function as fn
import torch
from dgl import dataloading as load
from dgl import nn as conv
from torch import nn

from integration.benchmarks.cases import IS_TRIAL, Case, assert_near, features, workload
from integration.benchmarks.graphs import molecules
from integration.benchmarks.sampling import LARGE_GRAPHS, shuffled_nodes

STEPS = 2 if IS_TRIAL else 20
WIDTH, CLASSES = 100, 48
capture = getattr(sys.modules.get("dgl_hip_ops"), "capture", lambda model: model)  # stock DGL has none


class MeshBlock(nn.Module):
    """A network on each edge's two ends, and another on each node's sum of those."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.edge, self.node = (
            nn.Sequential(nn.Linear(size, outputs), nn.SiLU(), nn.Linear(outputs, outputs), nn.LayerNorm(outputs))
            for size in (2 * inputs, inputs + outputs)
        )

    def forward(self, g, h):
        with g.local_scope():
            g.ndata["h"] = h
            g.apply_edges(lambda edges: {"m": self.edge(torch.cat([edges.src["h"], edges.dst["h"]], 1))})
            g.update_all(fn.copy_e("m", "m"), fn.sum("m", "sum"))
            return self.node(torch.cat([h, g.ndata["sum"]], 1))


LAYERS = {
    "GCN": lambda a, b: conv.GraphConv(a, b, allow_zero_in_degree=True),
    "GraphSAGE": lambda a, b: conv.SAGEConv(a, b, "mean"),
    "GAT": lambda a, b: conv.GATConv(a, b // 4, 4, allow_zero_in_degree=True),
    "MeshGraphNet": MeshBlock,
    "GIN": lambda a, b: conv.GINConv(nn.Sequential(nn.Linear(a, b), nn.BatchNorm1d(b), nn.ReLU(), nn.Linear(b, b))),
}


class Model(nn.Module):
    """Takes a block for each layer, or one graph for all. A batch of graphs is pooled."""

    def __init__(self, kind, hidden):
        super().__init__()
        self.layers = nn.ModuleList(LAYERS[kind](*sizes) for sizes in itertools.pairwise((WIDTH, *hidden, CLASSES)))
        self.dropout, self.pool = nn.Dropout(0.5), conv.AvgPooling()

    def forward(self, g, h, is_batch=False):
        for depth, layer in enumerate(self.layers):
            h = layer(g[depth] if isinstance(g, list) else g, self.dropout(h.relu()) if depth else h).flatten(1)
        return self.pool(g, h) if is_batch else h


def training(model, batches, is_captured):
    """`batches()` yields the model's arguments, then the labels."""
    optimizer, call = torch.optim.Adam(model.parameters()), capture(model) if is_captured else model
    on_host, small = copy.deepcopy(model).cpu().eval(), molecules(4)
    untrained, x = copy.deepcopy(model).eval(), features(small, small.num_nodes(), WIDTH)

    def train():
        for *arguments, labels in itertools.islice(batches(), STEPS):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(call(*arguments), labels)
            loss.backward()
            optimizer.step()
        return loss.detach()

    def check(loss):
        assert_near(untrained(small.to(loss.device), x.to(loss.device)).cpu(), on_host(small, x))
        assert loss.isfinite()

    return Case(train, check)


def plain_and_captured(kinds, how, graphs=()):
    def register(function):
        workload("Training steps", {f"{kind}, {how}": (kind, False) for kind in kinds}, graphs)(function)
        captured = {f"{kind}, {how}, captured": (kind, True) for kind in kinds}
        return workload("Training steps with capture", captured, graphs)(function)

    return register


@plain_and_captured(["GraphSAGE", "GAT"], "sampled", LARGE_GRAPHS)
def sampled(g, kind, is_captured):
    x, labels = features(g, g.num_nodes(), WIDTH), g.nodes() % CLASSES
    loader = load.DataLoader(g, shuffled_nodes(g), load.NeighborSampler([10] * 3), batch_size=1024, shuffle=True)
    model = Model(kind, (256, 256)).to(g.device)
    return training(model, lambda: ((blocks, x[src], labels[dst]) for src, dst, blocks in loader), is_captured)


@plain_and_captured(["GIN", "GAT"], "batches of 128 molecules")
def batched(device, kind, is_captured):
    batches, labels = [molecules(128) for _ in range(STEPS)], torch.randint(CLASSES, (128,), device=device)
    inputs = [(batch, features(labels, batch.num_nodes(), WIDTH)) for batch in batches]
    model = Model(kind, (64, 64, 64)).to(device)
    return training(model, lambda: ((batch.to(device), x, True, labels) for batch, x in inputs), is_captured)


@plain_and_captured(["GCN", "GAT", "MeshGraphNet"], "a whole graph of Cora's size")
def whole_graph(device, kind, is_captured):
    g = dgl.add_self_loop(dgl.rand_graph(2708, 10_556)).to(device)
    batch = g, features(g, g.num_nodes(), WIDTH), g.nodes() % CLASSES
    hidden = (128, 128, 128) if kind == "MeshGraphNet" else (64,)
    return training(Model(kind, hidden).to(device), lambda: itertools.repeat(batch), is_captured)
