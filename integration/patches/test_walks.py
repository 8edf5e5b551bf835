"""node2vec, PinSAGE, packed traces and matchings on a GPU graph. Plain walks are in test_sampling.py."""

import dgl
import pytest
import torch
from dgl.geometry import neighbor_matching
from dgl.sampling import PinSAGESampler, node2vec_random_walk, pack_traces, pinsage, random_walk

from integration.helpers import assert_same
from tests.support import laws


@pytest.mark.parametrize("prob", [None, "w"])
def test_node2vec_follows_edges_and_its_law(kernel_device, prob):
    g = dgl.graph(([1, 2, 1, 0, 1], [3, 0, 2, 1, 0]), idtype=torch.int32).to(kernel_device)
    g.edata["w"] = torch.tensor([1.0, 1, 2, 1, 3], device=kernel_device)
    nodes, edges = node2vec_random_walk(g, [0] * 2000, 2, 0.25, 2, prob, return_eids=True)
    assert_same(g.find_edges(edges[:, 1]), (nodes[:, 1], nodes[:, 2]))
    shares = {0: 3 / 2, 2: 2, 3: 4} if prob else {0: 1 / 2, 2: 1, 3: 4}
    laws.assert_follows(nodes[:, 2].tolist(), {node: share / sum(shares.values()) for node, share in shares.items()})


def test_node2vec_takes_the_only_way_however_unlikely(kernel_device):
    g = dgl.graph(([0, 1], [1, 0])).to(kernel_device)
    assert node2vec_random_walk(g, [0], torch.inf, 1e-300, 3).tolist() == [[0, 1, 0, 1]]


@pytest.mark.parametrize(("seeds", "k"), [(9, 0), (9, 3), (9, 50), (0, 3)])
def test_the_most_visited_nodes_are_stocks(device, seeds, k):
    torch.manual_seed(0)
    visits = torch.randint(-1, 6, (seeds * 12,), dtype=torch.int32)
    visits[:12] = -1
    owners = torch.arange(seeds, dtype=torch.int32).flip(0).repeat_interleave(12)
    found = pinsage._select_pinsage_neighbors(visits.to(device), owners.to(device), 12, k)
    assert_same(found, pinsage._select_pinsage_neighbors(visits.clone(), owners, 12, k))


def test_pinsage_counts_visits(kernel_device):
    g = dgl.heterograph({("item", "by", "user"): ([0, 1], [0, 1]), ("user", "of", "item"): ([0, 1], [1, 2])})
    frontier = PinSAGESampler(g.to(kernel_device), "item", "user", 3, 0.0, 5, 4)([0, 2])
    assert [part.tolist() for part in (*frontier.edges(), frontier.edata["weights"])] == [[2, 1], [0, 0], [5, 5]]


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_packed_traces_are_stocks(device, dtype):
    traces = torch.tensor([[3, 1, -1], [2, -1, 4], [-1, -1, -1], [0, 0, 5]], dtype=dtype)
    types = torch.tensor([1, 0, 1], dtype=dtype)
    assert_same(pack_traces(traces.to(device), types.to(device)), pack_traces(traces, types))


def test_a_matching_reads_weights_by_edge_id(kernel_device):
    g = dgl.graph(([3, 2, 1, 0, 0, 3, 2, 1], [0, 3, 2, 1, 3, 2, 1, 0]), num_nodes=5).int().to(kernel_device)
    weights = torch.tensor([1.0, 5] * 4, device=kernel_device)
    assert neighbor_matching(g, weights, relabel_idx=False).tolist() == [0, 0, 2, 2, 4]
    assert neighbor_matching(g, weights).numpy().tolist() == [0, 0, 1, 1, 2]
    assert not g.edata


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: node2vec_random_walk(g, [2], 1, 1, 3), "nodes holds 2"),
        (lambda g: node2vec_random_walk(g, [0], 0, 1, 3), "must be positive"),
        (lambda g: node2vec_random_walk(g, [0], 1, 1, 3, "typo"), "'typo'"),
        (lambda g: node2vec_random_walk(g, [0], 1, 1, 3, "w"), "is -1.0 for edge 1"),
        (lambda g: random_walk(g, [2], length=0), "nodes holds 2"),
        (lambda g: random_walk(g, [0], length=2, restart_prob=g.edata["w"]), "from 0 to 1, but is -1"),
        (lambda g: pack_traces(g.nodes()[None], g.nodes()[:1]), r"\(1, 2\) and \(1,\)"),
        (lambda g: neighbor_matching(g, g.edata["w"][:1]), "each of 2 edges"),
    ],
)
def test_bad_input_is_named(kernel_device, call, message):
    g = dgl.graph(([0, 1], [1, 0])).to(kernel_device)
    g.edata["w"] = torch.tensor([1.0, -1], device=kernel_device)
    with pytest.raises(dgl.DGLError, match=message):
        call(g)
