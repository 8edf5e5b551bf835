"""DGL's DataLoader and its samplers."""

import copy
import gc
import os
import weakref
from types import SimpleNamespace

import dgl
import numpy as np
import pytest
import torch
from dgl import dataloading as load

from dgl_hip_ops.plugin.patches.loaders import dataloader as loader_paths
from integration.helpers import assert_same, plain, random_graph, star, typed_graph
from tests.support.device import count_waits, tune


def dgls_own_loop(sampler, g, seeds, excluded=None):
    return load.NeighborSampler.sample_blocks.__wrapped__(sampler, g, seeds, excluded)


@pytest.mark.parametrize("options", [{}, {"replace": True}, {"prob": "w"}, {"fused": False}, {"output_device": "cpu"}])
@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("typed", [False, True])
def test_fused_blocks_are_those_of_dgls_own_loop(kernel_device, options, idtype, typed):
    g = (typed_graph(idtype) if typed else random_graph(idtype=idtype)).to(kernel_device)
    seeds = {"item": g.nodes("item")[3:6]} if typed else g.nodes()[3:6]
    excluded = {("user", "buys", "item"): g.nodes("user")} if typed else g.nodes()
    fanouts = [2, dict.fromkeys(g.etypes, 3), 4 if "prob" in options else -1]
    dgl.seed(3)
    expected = dgls_own_loop(load.NeighborSampler(fanouts, **options | {"output_device": None}), g, seeds, excluded)
    dgl.seed(3)
    actual = load.NeighborSampler(fanouts, **options).sample_blocks(g, seeds, excluded)
    assert_same(actual, expected)
    assert actual[2][0].device == torch.device(options.get("output_device", kernel_device))


@pytest.mark.parametrize("options", [{}, {"importance_sampling": 1, "batch_dependency": 3}, {"prob": "w"}])
@pytest.mark.parametrize("typed", [False, True])
def test_labor_blocks_are_those_of_dgls_own_loop(device, options, typed):
    g = (typed_graph(torch.int32) if typed else random_graph()).to(device)
    seeds = {"item": g.nodes("item")[3:6]} if typed else g.nodes()[3:6]
    excluded = {("user", "buys", "item"): g.nodes("user")} if typed else g.nodes()
    ours = load.LaborSampler([2, 3], **options)
    theirs = copy.deepcopy(ours)
    for _ in range(2):
        actual = ours.sample_blocks(g, seeds, excluded)
        for block in actual[2] if typed and options else ():  # DGL's loop loses them
            weights = block.edata.pop("edge_weights")
            assert all(len(values) == block.num_edges(etype) for etype, values in weights.items())
        assert_same(actual, load.LaborSampler.sample_blocks.__wrapped__(theirs, g, seeds, excluded))


def test_each_copy_of_a_seed_gets_its_own_sample(kernel_device):
    g = star(5, kernel_device)
    (block,) = load.NeighborSampler([2]).sample(g, g.edges()[1][:3])[2]
    assert (block.in_degrees().tolist(), block.formats()["created"]) == ([2, 2, 2], ["csc"])


def test_each_copy_of_a_labor_seed_keeps_its_own_edges(device):
    g = dgl.graph(([3, 4, 5], [0, 0, 1])).to(device)
    (block,) = load.LaborSampler([5]).sample(g, torch.tensor([0, 1, 0], device=device))[2]
    total = dgl.ops.copy_u_sum(block, block.srcdata[dgl.NID].float())
    assert (block.in_degrees().tolist(), total.tolist()) == ([2, 1, 2], [7, 5, 7])


def test_overridden_steps_are_called(device):
    calls = []

    class Graph(dgl.DGLGraph):
        def sample_neighbors(self, *arguments, **options):
            calls.append("graph")
            return super().sample_neighbors(*arguments, **options)

    class Sampler(load.NeighborSampler):
        def sample_blocks(self, *arguments, **options):
            calls.append("sampler")
            return super().sample_blocks(*arguments, **options)

    g = Graph(star(3, device)._graph)
    assert len(Sampler([1, 1]).sample(g, g.nodes()[:1])[2]) == 2
    assert calls == ["sampler", "graph", "graph"]


@pytest.mark.parametrize("typed", [False, True])
def test_a_training_step_waits_once(kernel_device, typed):
    g = (typed_graph() if typed else random_graph()).to(kernel_device)
    seeds = {name: g.nodes(name) for name in g.ntypes} if typed else g.nodes()
    batches = iter(load.DataLoader(g, seeds, load.NeighborSampler([3, 3]), batch_size=4))
    layer = dgl.nn.SAGEConv(4, 4, "mean").to(kernel_device)
    assert typed or g.ndata["x"].device == kernel_device  # DGL moves a feature when it is first read

    def step():
        first, second = next(batches)[2]
        if not typed:
            layer(second, layer(first, first.srcdata["x"])).sum().backward()

    step()
    assert count_waits(kernel_device, step) == 1


def check_batch(g, inputs, outputs, blocks, device):
    """The blocks hold the parent's edges and features, and fit together."""
    assert_same([blocks[0].srcdata[dgl.NID], blocks[0].dstdata[dgl.NID]], [inputs, blocks[1].srcdata[dgl.NID]], device)
    for block in blocks:
        assert block.device == device
        for etype in g.canonical_etypes:
            edges, (src, dst) = block.edges[etype].data[dgl.EID].to(g.device), block.edges(etype=etype)
            sources, destinations = block.srcnodes[etype[0]].data, block.dstnodes[etype[2]].data
            assert_same([sources[dgl.NID][src], destinations[dgl.NID][dst]], g.find_edges(edges, etype))
            expected = [g.nodes[etype[0]].data["x"][sources[dgl.NID].to(g.device)], g.edges[etype].data["w"][edges]]
            assert_same([sources["x"], block.edges[etype].data["w"]], expected, device if len(edges) else None)


SAMPLERS = {
    "neighbour": lambda: load.NeighborSampler([2, 3]),
    "prefetching": lambda: load.NeighborSampler(
        [2, 3], prefetch_node_feats={"item": ["x"]}, prefetch_edge_feats={"buys": ["w"]}
    ),
    "weighted": lambda: load.NeighborSampler([2, 3], prob="w"),
    "full": lambda: load.MultiLayerFullNeighborSampler(2),
    "labor": lambda: load.LaborSampler([2, 3], batch_dependency=2),
}


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("uva", [False, True])
def test_an_epoch_covers_its_seeds(kernel_device, sampler, uva):
    host = typed_graph()
    g, seeds = (
        host if uva else host.to(kernel_device),
        {name: host.nodes(name).to(kernel_device) for name in host.ntypes},
    )
    seen = {name: [] for name in seeds}
    for inputs, outputs, blocks in load.DataLoader(
        g, seeds, SAMPLERS[sampler](), kernel_device, batch_size=13, shuffle=True, use_uva=uva
    ):
        check_batch(host, inputs, outputs, blocks, kernel_device)
        for name, ids in outputs.items():
            seen[name] += ids.tolist()
    assert {name: sorted(ids) for name, ids in seen.items()} == {name: ids.tolist() for name, ids in seeds.items()}


@pytest.mark.parametrize("drop_last", [False, True])
def test_typed_seeds_are_batched_as_by_stock(device, drop_last):
    def batches(g):
        seeds = {name: g.nodes(name) for name in ("user", "item")}
        return [
            outputs
            for _, outputs, _ in load.DataLoader(g, seeds, load.NeighborSampler([1]), batch_size=7, drop_last=drop_last)
        ]

    assert_same(batches(typed_graph().to(device)), batches(typed_graph()), device)


@pytest.mark.parametrize(
    "workers",
    [
        {},
        {"num_workers": 1},
        pytest.param({"num_workers": 1, "multiprocessing_context": "spawn"}, marks=pytest.mark.gpu),
    ],
)
def test_a_cpu_graph_is_loaded_onto_the_gpu(device, workers, monkeypatch):
    from dgl_hip_ops.cli.run import with_plugin

    monkeypatch.setenv("PYTHONPATH", with_plugin(os.environ)["PYTHONPATH"])
    g, layer = random_graph(), dgl.nn.GraphConv(4, 2, allow_zero_in_degree=True).to(device)
    dgl.ops.copy_u_sum(star(1, device), torch.ones(2, device=device))  # the GPU is in use before any fork
    batches = list(load.DataLoader(g, g.nodes(), load.NeighborSampler([2, 3]), device, batch_size=10, **workers))
    assert len(batches) == 3
    for inputs, outputs, blocks in batches:
        check_batch(g, inputs, outputs, blocks, device)
        layer(blocks[0], blocks[0].srcdata["x"]).sum().backward()
    assert layer.weight.grad.abs().sum() > 0


@pytest.mark.parametrize("exclude", [None, "self", "reverse_id", "reverse_types"])
@pytest.mark.parametrize("negatives", [load.negative_sampler.Uniform(2), load.negative_sampler.GlobalUniform(2)])
@pytest.mark.parametrize("uva", [False, True])
def test_link_prediction_excludes_what_stock_does(kernel_device, exclude, negatives, uva):
    src, dst = random_graph(30, 60).edges()
    if exclude == "reverse_types":
        g, seeds = (
            dgl.heterograph({("n", "to", "n"): (src, dst), ("n", "from", "n"): (dst, src)}),
            {"to": torch.arange(9)},
        )
    else:
        g, seeds = dgl.graph((torch.cat([src, dst]), torch.cat([dst, src]))), torch.arange(9)

    def first_batch(graph, device, negative_sampler, **options):
        reverse = torch.arange(120).roll(60).to(device)
        sampler = load.as_edge_prediction_sampler(
            load.NeighborSampler([-1]), exclude, reverse, {"to": "from"}, negative_sampler
        )
        ids = dgl.utils.recursive_apply(seeds, lambda part: part.to(device))
        return next(iter(load.DataLoader(graph, ids, sampler, device, batch_size=9, **options)))

    def kept(block):
        return [sorted(block.edges[etype].data[dgl.EID].tolist()) for etype in block.etypes]

    _, stock_pairs, (stock_block,) = first_batch(g, "cpu", None)
    g = g if uva else g.to(kernel_device)
    _, pairs, (block,) = first_batch(g, kernel_device, None, use_uva=uva)
    assert_same(pairs, stock_pairs, kernel_device)
    assert kept(block) == kept(stock_block)
    _, pairs, others, (block,) = first_batch(g, kernel_device, negatives, use_uva=uva)
    assert (pairs.num_edges(), others.num_edges(), block.num_dst_nodes()) == (9, 18, others.num_nodes())


def test_shadow_matches_stock_on_whole_neighbourhoods(kernel_device):
    def edges(g):
        _, _, part = load.ShaDowKHopSampler([-1, -1]).sample(g, g.nodes()[:2], g.nodes()[:5])
        return sorted(part.edata[dgl.EID].tolist())

    g = random_graph(30, 60)
    assert edges(g.to(kernel_device)) == edges(g)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((), torch.bool), ((3,), torch.float16), ((100,), torch.float32), ((2, 32), torch.float64)]
)
def test_pinned_rows_are_gathered_and_scattered(kernel_device, shape, dtype, monkeypatch):
    tune(monkeypatch, kernel_device, sorted_gather_from_bytes=1000)
    table, rows = (torch.randn(50, *shape) * 3).int().to(dtype), torch.randperm(50)[:20]
    pin = dgl.utils.pin_memory_inplace(table)
    assert_same(dgl.utils.gather_pinned_tensor_rows(table, rows.to(kernel_device)), table[rows], kernel_device)
    dgl.utils.scatter_pinned_tensor_rows(table, rows.to(kernel_device), torch.zeros_like(table[rows]).to(kernel_device))
    with pytest.raises(dgl.DGLError, match="rows holds 50"):
        dgl.utils.gather_pinned_tensor_rows(table, torch.tensor([50], device=kernel_device))
    pin.unpin_memory_()
    assert not table.is_pinned()
    assert not table[rows].any()


def test_a_pinned_graph_is_read_in_place(kernel_device):
    g = star(3, "cpu").formats("csc").pin_memory_()
    seeds = torch.tensor([0], device=kernel_device)
    assert g.in_edges(seeds)[0].tolist() == [1, 2, 3]
    g.adj_tensors("csc")[1][0] = 2
    assert plain(g.sample_neighbors(seeds, -1).edges(), kernel_device)[0].tolist() == [2, 2, 3]


def test_a_deleted_graph_is_freed_without_the_collector(kernel_device):
    gc.disable()
    try:
        g = random_graph().to(kernel_device)
        load.NeighborSampler([2]).sample(g, g.nodes())
        dgl.ops.copy_u_max(g, g.ndata["x"].requires_grad_()).sum().backward()
        arrays = [weakref.ref(ids) for name in ("csr", "csc") for ids in g.adj_tensors(name)]
        del g
        assert [array() for array in arrays] == [None] * 6
    finally:
        gc.enable()


def test_the_feature_cache(device):
    cache, table = dgl.cuda.GPUCache(4, 2), torch.randn(20, 2, device=device)
    for keys in torch.randint(20, (10, 6), device=device):
        values, missing, missing_keys = cache.query(keys)
        values[missing] = table[missing_keys]
        cache.replace(missing_keys, table[missing_keys])
        assert_same(values, table[keys])
    assert 0 < cache.miss_rate < 1


@pytest.fixture
def generators(device, monkeypatch):
    """The simulated device draws on the host."""
    if device.type != "cuda":
        monkeypatch.setattr(
            loader_paths, "torch", SimpleNamespace(**vars(torch) | {"Generator": lambda _: torch.Generator()})
        )


def test_the_last_rank_shuffles_its_own_ids_and_repeats_one(device, generators, monkeypatch):
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 1)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    dataset = load.dataloader.DDPTensorizedDataset(torch.arange(40_001).to(device), 7000, False, 0, True)
    dataset.shuffle()
    ids = torch.cat(list(dataset)).tolist()
    assert (sorted(ids[:-1]), ids[-1]) == (list(range(20_001, 40_001)), ids[0])
    assert ids[:-1] != sorted(ids[:-1])


@pytest.mark.parametrize("typed", [False, True])
def test_many_ids_are_shuffled_on_the_gpu_by_numpys_seed(device, generators, typed):
    g = dgl.rand_graph(20_000, 10).to(device)
    ids = {"_N": g.nodes()} if typed else g.nodes()
    loader = load.DataLoader(g, ids, load.NeighborSampler([1]), batch_size=7000, shuffle=True)

    def epoch():
        return torch.cat([blocks[0].dstdata[dgl.NID] for *_, blocks in loader])

    np.random.seed(1)
    first, second = epoch(), epoch()
    np.random.seed(1)
    assert torch.equal(epoch(), first)
    assert not torch.equal(first, second)
    assert torch.equal(first.sort().values, g.nodes())


def test_a_loader_keeps_its_label_in_a_profile(device):
    g = random_graph().to(device)
    loader = dgl.dataloading.DataLoader(g, g.nodes(), dgl.dataloading.NeighborSampler([2]), batch_size=10)
    with torch.autograd.profiler.profile() as profile:
        next(iter(loader))
    assert any(event.name.startswith("enumerate(DataLoader)") for event in profile.function_events)


@pytest.mark.parametrize("prefetched", [None, ["x"]])
def test_a_batchs_features_are_gathered_by_our_kernel_as_they_are_now(kernel_device, launched, monkeypatch, prefetched):
    tune(monkeypatch, kernel_device, own_gather_from_rows=1, shuffle_on_device_from=1)
    g = random_graph().to(kernel_device)
    sampler = dgl.dataloading.NeighborSampler([3], prefetch_node_feats=prefetched)
    loader = dgl.dataloading.DataLoader(g, g.nodes(), sampler, batch_size=16)
    for _ in range(2):
        for at, (inputs, outputs, (block,)) in enumerate(loader):
            found, expected = block.srcdata["x"], g.ndata["x"][inputs]
            g.ndata["x"].add_(1)
            assert_same([found, outputs], [expected, g.nodes()[16 * at :][:16]], kernel_device, 0)
    assert "gather_rows" in launched


@pytest.mark.parametrize("is_typed", [False, True])
def test_uniform_negatives_are_dgls_own_and_take_no_wait(device, is_typed):
    class DglsUniform(load.negative_sampler.Uniform):
        """A subclass takes DGL's way."""

    g, ids = (typed_graph() if is_typed else random_graph()).to(device), torch.tensor([9, 2, 9]).to(device)
    seeds, found = {"buys": ids, "like": ids[:1]} if is_typed else ids, []
    for kind in (DglsUniform, load.negative_sampler.Uniform):
        sampler = load.as_edge_prediction_sampler(load.NeighborSampler([-1]), negative_sampler=kind(2))
        torch.manual_seed(0)
        found.append(sampler.sample(g, seeds))
    assert_same(*found, device)
    assert count_waits(device, lambda: sampler._build_neg_graph(g, seeds)) == 0
