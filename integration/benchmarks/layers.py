"""Forward and backward passes of one layer, beside the same layer in PyTorch Geometric."""

import copy
import sys
from contextlib import nullcontext

import dgl.function as fn
import torch
from dgl import nn as conv
from torch import nn

from integration.benchmarks.cases import PYG_ALONE, Case, assert_near, features, workload
from integration.benchmarks.graphs import molecules

WIDTH, HEADS, RELATIONS = 128, 4, 16
DEPTH = WIDTH // HEADS
ANY_DEGREE = {"allow_zero_in_degree": True}
fuse = getattr(sys.modules.get("dgl_hip_ops"), "fuse", nullcontext)  # stock DGL has none


class Gated(nn.Module):
    """A layer as users write their own: a sigmoid gate for every edge and feature."""

    def __init__(self):
        super().__init__()
        self.linears = nn.ModuleDict({name: nn.Linear(WIDTH, WIDTH) for name in "qkv"})

    def forward(self, g, x):
        def message(edges):
            return {"m": torch.sigmoid(edges.dst["q"] + edges.src["k"]) * edges.src["v"]}

        with fuse(), g.local_scope():
            g.ndata.update({name: linear(x) for name, linear in self.linears.items()})
            g.update_all(message, fn.sum("m", "y"))
            return g.ndata["y"]


LAYERS = {
    "GraphConv": lambda: conv.GraphConv(WIDTH, WIDTH, **ANY_DEGREE),
    "SAGEConv, pool": lambda: conv.SAGEConv(WIDTH, WIDTH, "pool"),
    "GATConv": lambda: conv.GATConv(WIDTH, DEPTH, HEADS, **ANY_DEGREE),
    "GATv2Conv": lambda: conv.GATv2Conv(WIDTH, DEPTH, HEADS, **ANY_DEGREE),
    "GINEConv": lambda: conv.GINEConv(nn.Linear(WIDTH, WIDTH)),
    "gated, in fuse()": Gated,
    "EdgeConv": lambda: conv.EdgeConv(WIDTH, WIDTH, **ANY_DEGREE),
    "RelGraphConv": lambda: conv.RelGraphConv(WIDTH, DEPTH, RELATIONS),
    "HGTConv": lambda: conv.HGTConv(WIDTH, DEPTH, HEADS, 3, RELATIONS, dropout=0.0),
}
PYG_LAYERS = {
    "GraphConv": lambda pyg: pyg.GCNConv(WIDTH, WIDTH, add_self_loops=False),
    "SAGEConv, pool": lambda pyg: pyg.SAGEConv(WIDTH, WIDTH, "max", project=True),
    "GATConv": lambda pyg: pyg.GATConv(WIDTH, DEPTH, HEADS, add_self_loops=False),
    "GATv2Conv": lambda pyg: pyg.GATv2Conv(WIDTH, DEPTH, HEADS, add_self_loops=False),
    "GINEConv": lambda pyg: pyg.GINEConv(nn.Linear(WIDTH, WIDTH)),
    "gated, in fuse()": lambda pyg: pyg.ResGatedGraphConv(WIDTH, WIDTH, root_weight=False, bias=False),
    "EdgeConv": lambda pyg: pyg.EdgeConv(nn.Linear(2 * WIDTH, WIDTH)),
    "RelGraphConv": lambda pyg: pyg.RGCNConv(WIDTH, DEPTH, RELATIONS, aggr="add"),
}


def inputs_of(name, g):
    """What the layer takes after the graph."""
    x, types = features(g, g.num_nodes(), WIDTH).requires_grad_(), g.edges("eid") % RELATIONS
    if name == "GINEConv":
        return x, features(g, g.num_edges(), WIDTH)
    return {"RelGraphConv": (x, types), "HGTConv": (x, g.nodes() % 3, types)}.get(name, (x,))


def gradients(layer, x, out):
    return torch.autograd.grad(out.square().sum(), [x, *layer.parameters()], allow_unused=True)


GRAPHS = ("molecules", "arxiv", "reddit/16")


@workload("Layers", {name: (name,) for name in PYG_LAYERS}, GRAPHS, PYG_ALONE)
@workload("Layers", {name: (name,) for name in LAYERS if name not in PYG_LAYERS}, GRAPHS)
def one_layer(g, name):
    """A batch of graphs is moved from the host at every call, as a loader's are."""
    layer, (x, *rest) = LAYERS[name]().to(g.device), inputs_of(name, g)
    source = g.cpu() if g.batch_size > 1 else g

    def check(found):
        small = molecules(4)
        inputs = inputs_of(name, small)
        out = layer(small.to(g.device), *(tensor.to(g.device) for tensor in inputs))
        assert_near(out.cpu(), copy.deepcopy(layer).cpu()(small, *inputs))
        assert found[0].isfinite().all()

    def make_peer(peer):
        from torch_geometric import nn as pyg

        other, edge_index = PYG_LAYERS[name](pyg).to(g.device), torch.stack(source.edges())
        call = torch.compile(other) if peer == "PyG compiled" else other
        return lambda: gradients(other, x, call(x, edge_index.to(g.device), *rest))

    return Case(lambda: gradients(layer, x, layer(source.to(g.device), x, *rest)), check, make_peer)


if fuse is not nullcontext:  # one tensor of edges x features would be 58 GB
    workload("Layers", {f"{name}, ours alone": (name,) for name in ("GATv2Conv", "gated, in fuse()")}, ("reddit",))(
        one_layer
    )
