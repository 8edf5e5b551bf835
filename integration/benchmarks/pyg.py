"""Programs and layers of PyTorch Geometric, beside the same ones on PyG alone, eager and compiled."""

import copy
import itertools

import torch
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader, NeighborLoader
from torch_geometric.utils import add_self_loops, remove_self_loops

from integration.benchmarks.cases import PYG_ALONE, Case, assert_near, features, workload
from integration.benchmarks.graphs import molecules
from integration.benchmarks.layers import DEPTH, HEADS, WIDTH, gradients
from integration.benchmarks.models import ATOMS, BONDS, CLASSES
from integration.benchmarks.programs import HIDDEN, molecule_set
from integration.benchmarks.sampling import shuffled_nodes
from integration.benchmarks.training import Program, trains

GROUP = "PyG programs"


class Gated(pyg.MessagePassing):
    def __init__(self):
        super().__init__(aggr="mean")
        self.gate = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j):
        return nn.functional.silu(self.gate(torch.cat([x_i, x_j], 1))) * x_j


LAYERS = {
    "GCNConv": lambda: pyg.GCNConv(WIDTH, WIDTH),
    "SAGEConv": lambda: pyg.SAGEConv(WIDTH, WIDTH),
    "GATConv": lambda: pyg.GATConv(WIDTH, DEPTH, HEADS),
    "GATv2Conv": lambda: pyg.GATv2Conv(WIDTH, DEPTH, HEADS),
    "TransformerConv": lambda: pyg.TransformerConv(WIDTH, DEPTH, HEADS),
    "GINEConv": lambda: pyg.GINEConv(nn.Linear(WIDTH, WIDTH)),
    "EdgeConv": lambda: pyg.EdgeConv(nn.Linear(2 * WIDTH, WIDTH)),
    "ResGatedGraphConv": lambda: pyg.ResGatedGraphConv(WIDTH, WIDTH),
    "MessagePassing, a user's": Gated,
}


def compiled(layer):
    """torch 2.11's Inductor faults on a GPU where attention adds self loops, so those are added ahead of it."""
    if not isinstance(layer, pyg.GATConv | pyg.GATv2Conv):
        return torch.compile(layer)
    (twin := copy.copy(layer)).add_self_loops = False
    core = torch.compile(twin)
    return lambda x, edge_index: core(x, add_self_loops(remove_self_loops(edge_index)[0], num_nodes=len(x))[0])


def edge_index_of(g):
    return torch.stack(g.edges())


@workload("PyG layers", {f"PyG's {name}": (name,) for name in LAYERS}, ("arxiv",), PYG_ALONE)
def one_layer(g, name):
    def inputs_on(g):
        bonds = [features(g, g.num_edges(), WIDTH)] if name == "GINEConv" else []
        return features(g, g.num_nodes(), WIDTH).requires_grad_(), edge_index_of(g), *bonds

    layer, inputs = LAYERS[name]().to(g.device), inputs_on(g)

    def check(found):
        small = inputs_on(molecules(4))
        assert_near(layer(*(x.to(g.device) for x in small)).cpu(), copy.deepcopy(layer).cpu()(*small))
        assert found[0].isfinite().all()

    def through(call):
        return lambda: gradients(layer, inputs[0], call(*inputs))

    return Case(through(layer), check, lambda peer: through(layer if peer == "PyG" else compiled(layer)))


class MoleculeModel(nn.Module):
    def __init__(self, width=96):
        super().__init__()
        self.of_atom, self.of_bond = nn.Embedding(ATOMS, width), nn.Embedding(BONDS, width)
        self.layers = nn.ModuleList(pyg.GINEConv(pyg.MLP([width] * 3)) for _ in range(4))
        self.predict = nn.Linear(width, 1)

    def forward(self, batch):
        h, bonds = self.of_atom(batch.x), self.of_bond(batch.edge_attr)
        for layer in self.layers:
            h = layer(h, batch.edge_index, bonds).relu()
        return self.predict(pyg.global_mean_pool(h, batch.batch))


@trains({"PyG's GINE": ()}, "molecules", GROUP, PYG_ALONE)
def regression(g):
    items = [Data(x.ndata["kind"], edge_index_of(x), x.edata["kind"], target[None]) for x, target in molecule_set()]
    loader = DataLoader(items, batch_size=128, shuffle=True)
    return Program(MoleculeModel(), lambda: ((x.to(g.device), x.y) for x in loader), nn.functional.l1_loss)


@trains({"PyG's GCN, small": (pyg.GCN, 64, {})}, "cora", GROUP, PYG_ALONE, turns=3)
@trains({"PyG's GAT": (pyg.GAT, HIDDEN, {"heads": HEADS, "add_self_loops": False})}, "arxiv", GROUP, PYG_ALONE)
def whole_graph(g, kind, hidden, options):
    batch = features(g, g.num_nodes(), WIDTH), edge_index_of(g), g.nodes() % CLASSES
    return Program(kind(WIDTH, hidden, 2, CLASSES, **options), lambda: itertools.repeat(batch), steps=5)


@trains({"PyG's GraphSAGE, sampled": ()}, "products", GROUP)  # PyG alone cannot sample
def sampled(g):
    data = Data(features(g, g.num_nodes(), WIDTH), edge_index_of(g), y=g.nodes() % CLASSES)
    loader = NeighborLoader(data, [10, 10], shuffled_nodes(g), batch_size=1024, shuffle=True)
    return Program(
        pyg.GraphSAGE(WIDTH, HIDDEN, 2, CLASSES),
        lambda: ((batch.x, batch.edge_index, batch.y[: batch.batch_size]) for batch in loader),
        lambda scores, labels: nn.functional.cross_entropy(scores[: len(labels)], labels),
    )
