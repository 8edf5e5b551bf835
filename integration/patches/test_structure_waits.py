"""How often a query or a transform waits for the GPU. On all but large graphs, that decides its speed."""

import dgl
import dgl.function as fn
import pytest
import torch

from integration.bridge.test_waits import our_waits
from integration.helpers import random_graph


def typed(g):
    return dgl.heterograph({("a", f"r{number}", "a"): g.edges() for number in range(9)})


def first_message(nodes):
    return {"y": nodes.mailbox["m"][:, 0]}


COPY, SUM = fn.copy_u("x", "m"), fn.sum("m", "y")

# Each takes a batch and some ids.
WAITS = {
    "add_nodes": (0, lambda g, ids: dgl.add_nodes(g, 2)),
    "add_self_loop": (
        0,
        lambda g, ids: dgl.nn.GraphConv(4, 4, weight=False, bias=False)(g.add_self_loop(), g.ndata["x"]),
    ),
    "batch": (0, lambda g, ids: dgl.sum_nodes(dgl.batch([g, g]), "x")),
    "broadcast_nodes": (0, lambda g, ids: dgl.broadcast_nodes(g, g.ndata["x"][:2])),
    "clone": (0, lambda g, ids: g.clone()),
    "softmax_nodes": (0, lambda g, ids: dgl.softmax_nodes(g, "x")),
    "to_homogeneous": (0, lambda g, ids: dgl.to_homogeneous(g)),
    "topk_nodes": (0, lambda g, ids: dgl.topk_nodes(g, "x", 3, sortby=0)),
    "add_edges": (1, lambda g, ids: dgl.add_edges(g, ids, ids)),
    "add_reverse_edges": (1, lambda g, ids: dgl.add_reverse_edges(g)),
    "compact_graphs": (1, lambda g, ids: dgl.compact_graphs(g)),
    "create_block": (1, lambda g, ids: dgl.create_block(g.edges())),
    "edge_ids": (1, lambda g, ids: g.edge_ids(*g.edges())),
    "edge_subgraph": (1, lambda g, ids: g.edge_subgraph(ids)),
    "find_edges": (1, lambda g, ids: g.find_edges(ids)),
    "graph": (1, lambda g, ids: dgl.graph(g.edges())),
    "graph from a CSC": (1, lambda g, ids: dgl.graph(("csc", g.adj_tensors("csc")), num_nodes=40)),
    "has_edges_between": (1, lambda g, ids: g.has_edges_between(ids, ids)),
    "heterograph": (1, lambda g, ids: typed(g)),
    "in_subgraph": (1, lambda g, ids: g.in_subgraph(ids)),
    "line_graph": (1, lambda g, ids: g.line_graph(backtracking=False)),
    "negative sampling": (1, lambda g, ids: g.global_uniform_negative_sampling(9)),
    "node2vec": (1, lambda g, ids: dgl.sampling.node2vec_random_walk(g, ids, 2, 0.5, 4)),
    "out_degrees": (1, lambda g, ids: g.out_degrees(ids)),
    "out_edges": (1, lambda g, ids: g.out_edges(ids)),
    "random_walk": (1, lambda g, ids: dgl.sampling.random_walk(g, ids, length=4, restart_prob=g.ndata["x"][0] * 0)),
    "remove_edges": (1, lambda g, ids: dgl.sum_nodes(dgl.remove_edges(g, ids), "x")),
    "slice_batch": (1, lambda g, ids: dgl.slice_batch(g, 1)),
    "unbatch": (1, lambda g, ids: dgl.unbatch(g)),
    "subgraph": (1, lambda g, ids: g.subgraph(ids)),
    # Each of these needs one answer before it can ask for the next.
    "pull": (2, lambda g, ids: g.pull(ids, COPY, SUM)),
    "ShaDow": (2, lambda g, ids: dgl.dataloading.ShaDowKHopSampler([2, 2, 2]).sample(g, ids)),
    "degree buckets": (2, lambda g, ids: g.update_all(COPY, first_message)),
}


def host_batch():
    g = dgl.batch([dgl.add_self_loop(random_graph(count, 100)) for count in (15, 25)])
    del g.edata["w"]
    return g


@pytest.mark.parametrize("name", WAITS)
def test_the_number_of_waits(kernel_device, monkeypatch, name):
    (expected, call), g = WAITS[name], host_batch().to(kernel_device)
    ids = torch.tensor([7, 0, 3], device=kernel_device)
    call(g, ids)  # the first call may fetch features, read the batch's sizes or upload a plan
    with our_waits(kernel_device, monkeypatch) as found:
        call(g, ids)
    assert len(found) == expected, found


def test_a_small_batch_is_uploaded_and_used_without_a_wait(kernel_device, monkeypatch):
    host, layer = host_batch(), dgl.nn.GATConv(4, 2, 2).to(kernel_device)
    with our_waits(kernel_device, monkeypatch) as found:
        g = host.to(kernel_device)
        dgl.nn.AvgPooling()(g, layer(g, g.ndata["x"])).sum().backward()
    assert found == []
