"""A program run with fusion and without, side by side."""

import dgl.function as fn
import torch

from dgl_hip_ops import fuse
from integration.helpers import assert_same, random_graph
from integration.test_compilers import ours

NODES, EDGES = 30, 400


def summed(g, message, reducer=fn.sum):
    g.update_all(lambda edges: {"m": message(edges)}, reducer("m", "y"))
    return g.ndata["y"]


def compare(program, log, fused):
    """`program` takes a graph with features "x" that need a gradient. `fused` must be in the log."""
    g, found = ours(random_graph(NODES, EDGES)), []
    for run in (program, fuse(False)(program)):
        torch.manual_seed(1)
        local = g.local_var()
        local.ndata["x"] = g.ndata["x"].clone().requires_grad_()
        found.append(run(local))
    assert_same(*found, None, 2e-4)
    assert fused in log()


def offset(edges):
    return edges.src["x"] - edges.dst["x"]
