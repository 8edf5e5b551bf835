"""GraphBolt's loaders beside dgl.dataloading's, on the same work: 20 batches, each with its blocks."""

import functools
import statistics

import dgl.graphbolt as gb
import torch
from dgl import dataloading as load

from integration.benchmarks.cases import Case, workload
from integration.benchmarks.graphs import with_two_types
from integration.benchmarks.sampling import link_sampler

BATCH_SIZE = 1024


def items(seeds, device):
    named = functools.partial(gb.ItemSet, names="seeds")
    item_set = gb.HeteroItemSet({k: named(v) for k, v in seeds.items()}) if isinstance(seeds, dict) else named(seeds)
    return gb.ItemSampler(item_set, BATCH_SIZE, shuffle=True).copy_to(device)


def converted(g):
    """With the graph's own type of id, and on its device."""
    if not g.is_homogeneous:
        return gb.from_dglgraph(g.cpu()).to(g.device)
    return gb.fused_csc_sampling_graph(*g.adj_tensors("csc")[:2])


def classic(g, seeds, sampler, **options):
    return load.DataLoader(g, seeds, sampler, batch_size=BATCH_SIZE, shuffle=True, **options)


def nodes(g, seeds):
    pipe = items(seeds.cpu(), g.device).sample_neighbor(converted(g), [10] * 3)
    return pipe, classic(g, seeds, load.NeighborSampler([10] * 3))


def with_features(g, seeds, pinned=False):
    pinned = pinned and g.device.type == "cuda"
    device, g = g.device, g.formats("csc").cpu() if pinned else g.local_var()
    g.ndata["x"] = torch.randn(g.num_nodes(), 100, device=g.device)
    graph, feature = converted(g), gb.TorchBasedFeature(g.ndata["x"])
    if pinned:
        graph.pin_memory_(), feature.pin_memory_()
    store = gb.BasicFeatureStore({("node", None, "x"): feature})
    pipe = items(seeds.cpu(), device).sample_neighbor(graph, [10] * 3).fetch_feature(store, ["x"])
    sampler = load.NeighborSampler([10] * 3, prefetch_node_feats=["x"])
    return pipe, classic(g, seeds, sampler, device=device, use_uva=pinned)


def links(g, seeds):
    graph, pairs = converted(g), torch.stack(g.find_edges(seeds), 1).cpu()
    pipe = items(pairs, g.device).sample_uniform_negative(graph, 1).sample_neighbor(graph, [10, 10])
    return pipe.exclude_seed_edges(), classic(g, seeds, link_sampler([10, 10]))


def typed(g, seeds):
    g = with_two_types(g)
    pipe = items({"a": seeds.cpu()}, g.device).sample_neighbor(converted(g), [torch.full((4,), 5)] * 3)
    return pipe, classic(g, {"a": seeds}, load.NeighborSampler([5] * 3))


def labor(g, seeds):
    pipe = items(seeds.cpu(), g.device).sample_layer_neighbor(converted(g), [10] * 3)
    return pipe, classic(g, seeds, load.LaborSampler([10] * 3))


PAIRS = {
    "nodes": nodes,
    "nodes and features": with_features,
    "pinned graph and features": functools.partial(with_features, pinned=True),
    "links": links,
    "heterogeneous": typed,
    "LABOR": labor,
}


def edges_a_batch(loader):
    blocks = (batch.blocks if isinstance(batch, gb.MiniBatch) else batch[-1] for batch in loader)
    return statistics.mean(first._graph.num_edges(0) for first, *_ in blocks)


@workload(
    "GraphBolt",
    {f"GraphBolt {name}": (pair,) for name, pair in PAIRS.items()},
    ("arxiv",),
    ("dgl.dataloading",),
    turns=7,
)
def same_work(g, pair):
    pipe, other = pair(g, torch.randperm(g.num_nodes(), device=g.device)[: 20 * BATCH_SIZE])
    loader = gb.DataLoader(pipe)

    def check(edges):
        assert abs(edges / edges_a_batch(other) - 1) < 0.2, "the two loaders do different work"

    return Case(lambda: edges_a_batch(loader), check, lambda _: lambda: edges_a_batch(other))
