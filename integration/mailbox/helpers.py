"""A small graph with every kind of row, and reduce functions on it beside stock DGL's buckets."""

import copy

import dgl
import torch
from torch import nn

from integration.helpers import assert_same

DEGREES = [0, 1, 3, 3, 2, 0, 7, 1, 4]
NODES, EDGES = len(DEGREES), sum(DEGREES)


def uneven_graph(degrees=DEGREES, idtype=torch.int64):
    """Its nodes have those in-degrees, and its edges are shuffled."""
    dst = torch.arange(len(degrees)).repeat_interleave(torch.tensor(degrees))[torch.randperm(sum(degrees))]
    return dgl.graph((torch.randint(len(degrees), dst.shape), dst), num_nodes=len(degrees), idtype=idtype)


class Parts(nn.Module):
    """What a reduce function may take from its layer. Features are 4 wide."""

    def __init__(self):
        super().__init__()
        self.linear, self.score, self.norm = nn.Linear(4, 4), nn.Linear(8, 1), nn.LayerNorm(4)
        self.mlp = nn.Sequential(nn.Linear(4, 6), nn.ReLU(inplace=True), nn.Dropout(0.5), nn.Linear(6, 4), nn.PReLU())
        self.cell, self.batch_norm = nn.GRUCell(4, 4), nn.BatchNorm1d(4)
        self.vector, self.matrix = nn.Parameter(torch.rand(4) + 0.5), nn.Parameter(torch.randn(4, 3))
        self.eval()


def reduced(g, parts, function, m, s, x):
    """function(parts, messages, scores, the nodes' own features), reduced on g."""

    def reduce(nodes):
        return {"y": function(parts, nodes.mailbox["m"], nodes.mailbox["s"], nodes.data["x"])}

    with g.local_scope():
        g.dstdata["x"] = x
        g.update_all(lambda edges: {"m": m, "s": s}, reduce)
        return g.dstdata["y"]


def with_derivatives(out, inputs, orders):
    """The result, and that many orders of gradients. One that is not computed counts as zeros."""
    found, last = [out], [out]
    for _ in range(orders):
        if not (terms := [(x * torch.linspace(-1, 2, x.numel()).to(x).view(x.shape)).sin().sum() for x in last]):
            break
        total = sum([x for x in terms if x.requires_grad], 0 * inputs[0].nan_to_num(0, 0, 0).sum())
        last = torch.autograd.grad(total, inputs, create_graph=True, allow_unused=True, materialize_grads=True)
        found += last
    return found


def compare(device, function, g=None, m=None, orders=2, dtype=torch.float64, tolerance=1e-9, move=None):
    """Holds the function's result and derivatives on the device to stock DGL's on the CPU."""
    g, parts, seen = uneven_graph() if g is None else g, Parts().to(dtype), []
    edges, nodes = g.num_edges(), g.num_dst_nodes()
    m = torch.randn(edges, 4) if m is None else m
    tensors = [x.to(dtype) for x in (m, torch.randn(edges, 1), torch.randn(nodes, 4))]
    for graph in (g, g.to(device) if move is None else move(g)):
        layer = copy.deepcopy(parts).to(graph.device)
        inputs = [x.to(graph.device, copy=True).requires_grad_() for x in tensors]
        out = reduced(graph, layer, function, *inputs)
        seen.append(with_derivatives(out, [*inputs, *layer.parameters()], orders * out.is_floating_point()))
    assert_same(seen[1], seen[0], device, tolerance)
