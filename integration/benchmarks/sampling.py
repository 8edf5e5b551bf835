"""Samplers and loaders. A loader's time is that of 20 batches."""

import itertools

import dgl
import torch
from dgl import dataloading as load

from integration.benchmarks.cases import Case, features, workload
from integration.benchmarks.graphs import with_two_types

GROUP, LARGE_GRAPHS = "Samplers and loaders", ("arxiv", "reddit", "products")


def frontier_nodes(g):
    """Reached by edges, so biased to high degree."""
    return g.edges()[0][:200_000].unique()


def check_block(g, block):
    for etype in g.canonical_etypes:
        src, dst = block.edges(etype=etype)
        ends = block.srcnodes[etype[0]].data[dgl.NID][src], block.dstnodes[etype[2]].data[dgl.NID][dst]
        assert all(map(torch.equal, ends, g.find_edges(block.edges[etype].data[dgl.EID], etype)))
    assert block.num_edges()


def twenty(loader):
    """Returns the last batch."""
    *_, last = (batch for number, batch in enumerate(itertools.islice(loader, 20), 1) if number == min(20, len(loader)))
    return last


def shuffled_nodes(g):
    return torch.randperm(g.num_nodes(), device=g.device)[:160_000]


def link_sampler(fanouts):
    """Draws a negative for each seed edge, and keeps the seed edges out of the blocks."""
    negatives = load.negative_sampler.Uniform(1)
    return load.as_edge_prediction_sampler(load.NeighborSampler(fanouts), "self", negative_sampler=negatives)


@workload(
    GROUP,
    {
        "sample 1k seeds": (False, {}),
        "sample frontier": (True, {}),
        "sample frontier replace": (True, {"replace": True}),
        "sample frontier weighted": (True, {"prob": "w"}),
    },
    LARGE_GRAPHS,
)
def one_hop(g, is_frontier, options):
    g, seeds = g.local_var(), frontier_nodes(g) if is_frontier else shuffled_nodes(g)[:1024]
    g.edata["w"] = torch.rand(g.num_edges(), device=g.device) + 1e-3

    def check(frontier):
        degrees = g.in_degrees(seeds)
        assert torch.equal(
            frontier.in_degrees(seeds), (degrees > 0) * 10 if "replace" in options else degrees.clamp(max=10)
        )
        assert all(map(torch.equal, frontier.edges(), g.find_edges(frontier.edata[dgl.EID])))

    return Case(lambda: g.sample_neighbors(seeds, 10, **options), check)


@workload(GROUP, {"to_block": ()}, LARGE_GRAPHS)
def block(g):
    seeds = frontier_nodes(g)
    frontier = g.sample_neighbors(seeds, 10)
    return Case(lambda: dgl.to_block(frontier, seeds), lambda result: check_block(frontier, result))


@workload(GROUP, {"LABOR loader": (1024, load.LaborSampler)}, ("products",))
@workload(GROUP, {f"loader, batches of {size}": (size, load.NeighborSampler) for size in (1024, 8000)}, LARGE_GRAPHS)
def node_loader(g, size, sampler):
    loader = load.DataLoader(g, shuffled_nodes(g), sampler([10] * 3), batch_size=size, shuffle=True)
    return Case(lambda: twenty(loader), lambda batch: check_block(g, batch[-1][0]))


@workload(GROUP, {"link loader": ()}, ("products",))
def link_loader(g):
    loader = load.DataLoader(g, shuffled_nodes(g), link_sampler([10, 10]), batch_size=1024)
    return Case(lambda: twenty(loader), lambda batch: check_block(g, batch[-1][0]))


@workload(GROUP, {"heterogeneous loader": ()}, ("products",))
def typed_loader(g):
    typed = with_two_types(g)
    loader = load.DataLoader(typed, {"a": shuffled_nodes(g)}, load.NeighborSampler([5] * 3), batch_size=1024)
    return Case(lambda: twenty(loader), lambda batch: check_block(typed, batch[-1][0]))


@workload(GROUP, {"UVA loader": ()}, ("products",))
def pinned_loader(g):
    host = g.formats("csc").cpu()
    host.ndata["x"] = features(host, g.num_nodes(), 100)
    sampler = load.NeighborSampler([10] * 3, prefetch_node_feats=["x"])
    loader = load.DataLoader(
        host, shuffled_nodes(g), sampler, g.device, batch_size=1024, use_uva=g.device.type == "cuda"
    )

    def check(batch):
        check_block(g, batch[-1][0])
        assert torch.equal(batch[-1][0].srcdata["x"].cpu(), host.ndata["x"][batch[0].cpu()])

    return Case(lambda: twenty(loader), check)
