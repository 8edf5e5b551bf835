"""The models of the whole programs."""

import itertools

import dgl.function as fn
import torch
from dgl import nn as conv
from torch import nn

WIDTH, CLASSES = 100, 48
ATOMS, BONDS = 30, 4  # kinds of each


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


class OwnReducer(nn.Module):
    """Attention in a reduce function, which DGL calls once for each distinct in-degree."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.project, self.attend = nn.Linear(inputs, outputs), nn.Linear(2 * outputs, 1)

    def message(self, edges):
        logit = self.attend(torch.cat([edges.src["h"], edges.dst["h"]], 1))
        return {"value": edges.src["h"], "logit": nn.functional.leaky_relu(logit)}

    def reduce(self, nodes):
        weights = torch.softmax(nodes.mailbox["logit"], 1)
        return {"sum": torch.sum(weights * nodes.mailbox["value"], 1)}

    def forward(self, g, h):
        with g.local_scope():
            g.ndata["h"] = self.project(h)
            g.update_all(self.message, self.reduce)
            return g.ndata["sum"]


LAYERS = {
    "GCN": lambda a, b: conv.GraphConv(a, b, allow_zero_in_degree=True),
    "GraphSAGE": lambda a, b: conv.SAGEConv(a, b, "mean"),
    "GAT": lambda a, b: conv.GATConv(a, b // 4, 4, allow_zero_in_degree=True),
    "MeshGraphNet": MeshBlock,
    "own reducer": OwnReducer,
}


class NodeModel(nn.Module):
    """Takes a block for each layer, or one graph for all."""

    def __init__(self, kind, *widths):
        super().__init__()
        self.layers = nn.ModuleList(LAYERS[kind](*sizes) for sizes in itertools.pairwise((WIDTH, *widths)))
        self.dropout = nn.Dropout(0.5)

    def forward(self, g, h):
        for depth, layer in enumerate(self.layers):
            h = layer(g[depth] if isinstance(g, list) else g, self.dropout(h.relu()) if depth else h).flatten(1)
        return h


class LinkModel(NodeModel):
    """Scores the edges of each of `pair_graphs` by the dot product of their ends."""

    def forward(self, pair_graphs, blocks, x):
        h = super().forward(blocks, x)
        return [torch.sum(h[src] * h[dst], 1) for src, dst in [pairs.edges() for pairs in pair_graphs]]


class TypedModel(nn.Module):
    """A layer of its own for each relation. It classifies the nodes of type "a"."""

    def __init__(self, kind, etypes, *widths):
        super().__init__()
        self.layers = nn.ModuleList(
            conv.HeteroGraphConv({etype: LAYERS[kind](*sizes) for etype in etypes})
            for sizes in itertools.pairwise((WIDTH, *widths))
        )

    def forward(self, blocks, h):
        for depth, layer in enumerate(self.layers):
            h = layer(blocks[depth], {ntype: x.flatten(1).relu() for ntype, x in h.items()} if depth else h)
        return h["a"].flatten(1)


BOND_LAYERS = {
    "GINE": lambda n: conv.GINEConv(nn.Sequential(nn.Linear(n, n), nn.ReLU(), nn.Linear(n, n), nn.BatchNorm1d(n))),
    "GatedGCN": lambda n: conv.GatedGCNConv(n, n, n),
    "PNA": lambda n: conv.PNAConv(n, n, ["mean", "max", "std"], ["identity", "amplification"], 1.2, edge_feat_size=n),
}


class MoleculeModel(nn.Module):
    """Predicts a number for each molecule, from the kinds of its atoms and bonds."""

    def __init__(self, kind, width=96):
        super().__init__()
        self.of_atom, self.of_bond = nn.Embedding(ATOMS, width), nn.Embedding(BONDS, width)
        self.layers = nn.ModuleList(BOND_LAYERS[kind](width) for _ in range(4))
        self.pool, self.predict = conv.AvgPooling(), nn.Linear(width, 1)

    def forward(self, g):
        h, bonds = self.of_atom(g.ndata["kind"]), self.of_bond(g.edata["kind"])
        for layer in self.layers:
            if isinstance(layer, conv.GatedGCNConv):
                h, bonds = layer(g, h, bonds)
            else:
                h = layer(g, h, bonds).relu()
        return self.predict(self.pool(g, h))


class ForceField(nn.Module):
    """Each molecule's energy, and the force on each atom. That is a gradient, so training differentiates twice."""

    def __init__(self, width=64, radii=32):
        super().__init__()
        self.register_buffer("radii", torch.linspace(0, 5, radii))
        self.of_atom, self.predict = nn.Embedding(ATOMS, width), nn.Linear(width, 1)
        self.layers = nn.ModuleList(conv.CFConv(width, radii, width, width) for _ in range(3))
        self.pool = conv.SumPooling()

    def forward(self, g):
        src, dst = g.edges()
        h, positions = self.of_atom(g.ndata["kind"]), g.ndata["position"].requires_grad_()
        # The offset gives a loop's length a gradient.
        lengths = torch.sqrt((positions[src] - positions[dst]).square().sum(1, keepdim=True) + 0.01)
        expanded = torch.exp(-(lengths - self.radii).square())
        for layer in self.layers:
            h = h + layer(g, h, expanded)
        energies = self.pool(g, self.predict(h))
        return energies, -torch.autograd.grad(energies.sum(), positions, create_graph=True)[0]
