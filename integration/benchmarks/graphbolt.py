"""Times GraphBolt's loaders beside dgl.dataloading's, on the same work: an epoch of batches, each with its blocks."""

import argparse
import functools
import statistics
import time

import dgl_hip_ops  # noqa: F401

# isort: split
import dgl
import dgl.graphbolt as gb
import torch
from dgl import dataloading as load

from integration.benchmarks import graphs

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
    negatives = load.negative_sampler.Uniform(1)
    sampler = load.as_edge_prediction_sampler(load.NeighborSampler([10, 10]), "self", negative_sampler=negatives)
    return pipe.exclude_seed_edges(), classic(g, seeds, sampler)


def typed(g, seeds):
    parts = zip(*(ids.chunk(4) for ids in g.edges()), strict=True)
    g = dgl.heterograph({(s, s + d, d): next(parts) for s in "ab" for d in "ab"}, dict.fromkeys("ab", g.num_nodes()))
    pipe = items({"a": seeds.cpu()}, g.device).sample_neighbor(converted(g), [torch.full((4,), 5)] * 3)
    return pipe, classic(g, {"a": seeds}, load.NeighborSampler([5] * 3))


def labor(g, seeds):
    pipe = items(seeds.cpu(), g.device).sample_layer_neighbor(converted(g), [10] * 3)
    return pipe, classic(g, seeds, load.LaborSampler([10] * 3))


WORKLOADS = {
    "nodes": nodes,
    "nodes and features": with_features,
    "pinned graph and features": functools.partial(with_features, pinned=True),
    "links": links,
    "heterogeneous": typed,
    "LABOR": labor,
}


def epoch(loader, device):
    """The milliseconds and the edges of an average batch."""
    start, edges = time.perf_counter(), []
    for batch in loader:
        blocks = batch.blocks if isinstance(batch, gb.MiniBatch) else batch[-1]
        edges.append(blocks[0]._graph.num_edges(0))
    if device.type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3 / len(edges), statistics.mean(edges)


def compare(workload, g, batches, rounds):
    """The median milliseconds a batch, of GraphBolt and of dgl.dataloading. They take turns."""
    seeds = torch.randperm(g.num_nodes(), device=g.device)[: batches * BATCH_SIZE]
    pipe, other = WORKLOADS[workload](g, seeds)
    loaders = gb.DataLoader(pipe), other
    edges = [epoch(loader, g.device)[1] for loader in loaders]
    assert abs(edges[0] / edges[1] - 1) < 0.2, f"the two loaders do different work: {edges} edges"
    times = [[epoch(loader, g.device)[0] for loader in loaders] for _ in range(rounds)]
    return [statistics.median(of_loader) for of_loader in zip(*times, strict=True)]


def main():
    parser = argparse.ArgumentParser("python -m integration.benchmarks.graphbolt", description=__doc__)
    parser.add_argument("--graphs", nargs="+", default=["arxiv", "products"], choices=graphs.SHAPES)
    parser.add_argument("--workloads", nargs="+", default=list(WORKLOADS), choices=WORKLOADS)
    parser.add_argument("--batches", type=int, default=50, help="in an epoch")
    parser.add_argument("--rounds", type=int, default=5)
    chosen = parser.parse_args()
    print("| Graph | Work | GraphBolt, ms a batch | dgl.dataloading | Ratio |\n|---|---|---|---|---|")
    for name in chosen.graphs:
        for workload in chosen.workloads:
            ours, other = compare(workload, graphs.graph(name, torch.device("cuda:0")), chosen.batches, chosen.rounds)
            print(f"| {name} | {workload} | {ours:.2f} | {other:.2f} | {ours / other:.2f} |", flush=True)


if __name__ == "__main__":
    main()
