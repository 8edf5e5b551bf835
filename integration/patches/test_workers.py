"""Every sampler draws its own numbers in each worker and epoch, a seed repeats them, and CPU data needs no GPU."""

import functools
import multiprocessing
import threading

import dgl
import dgl.graphbolt as gb
import dgl.sparse as dglsp
import pytest
import torch
from dgl import dataloading as load

from dgl_hip_ops import ops
from dgl_hip_ops.primitives.common import keys
from integration.graphbolt.helpers import items, star_graph
from integration.helpers import python, random_graph, star

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|affinity|Unknown item name)")
SIZE, HUB = 300, torch.tensor([0])


def graphbolt_draws():
    graph, fanout = star_graph([1.0] * SIZE), torch.tensor([6])
    graph.add_edge_attribute("time", torch.zeros(SIZE))
    (links,) = items(torch.tensor([[1, 0]])).sample_uniform_negative(graph, 6)
    (labor,) = items(HUB).sample_layer_neighbor(graph, [6], batch_dependency=4)
    (order,) = items(torch.arange(50)).sample_neighbor(graph, [6], prob_name="w")
    found = {
        "neighbours": graph.sample_neighbors(HUB, fanout),
        "LABOR": graph.sample_layer_neighbors(HUB, fanout),
        "temporal": graph.temporal_sample_neighbors(HUB, torch.ones(1), fanout, edge_timestamp_attr_name="time"),
    }
    stages = {"negatives": links.seeds, "LABOR stage": labor.input_nodes, "weighted stage": order.input_nodes}
    return {name: subgraph.sampled_csc.indices for name, subgraph in found.items()} | stages


class Draws:
    """Each item is a draw of every sampler, by name."""

    def __init__(self):
        self.labor = load.LaborSampler([20], batch_dependency=3)

    def __len__(self):
        return 2

    def __getitem__(self, _):
        g, csr = star(SIZE, "cpu"), ops.Csr(torch.tensor([0, SIZE]), torch.arange(SIZE), num_cols=SIZE)
        both_ways, hubs = dgl.add_reverse_edges(g), HUB.repeat(6)
        found = {
            "ops": ops.csr_row_wise_sampling_uniform(csr, HUB, 6).cols,
            "ops, weighted": ops.csr_row_wise_sampling(csr, HUB, 6, torch.ones(SIZE)).cols,
            "sparse": dglsp.spmatrix(torch.stack(g.edges())).sample(1, 6, HUB).row,
            "neighbours": g.sample_neighbors(HUB, 6).edges()[0],
            "LABOR": dgl.sampling.sample_labors(g, HUB, 20)[0].edges()[0],
            "LaborSampler": self.labor.sample(g, HUB)[0],
            "walks": dgl.sampling.random_walk(both_ways, hubs, length=1)[0],
            "node2vec": dgl.sampling.node2vec_random_walk(both_ways, hubs, 1, 2, 1),
            "negatives": g.global_uniform_negative_sampling(6)[1],
        }
        found |= {f"GraphBolt {name}": ids for name, ids in graphbolt_draws().items()}
        return {name: str(ids.tolist()) for name, ids in found.items()}


def two_epochs(seed, **options):
    dgl.seed(seed)
    draws = Draws()
    loader = torch.utils.data.DataLoader(draws, None, num_workers=2, **options)
    return [draws[0], *loader, *loader]


def assert_all_differ(draws):
    assert [name for name in draws[0] if len({draw[name] for draw in draws}) < len(draws)] == []


@pytest.mark.parametrize("persistent", [False, True])
def test_each_worker_and_epoch_draws_its_own_and_one_seed_repeats_them(persistent):
    first, other, again = (two_epochs(seed, persistent_workers=persistent) for seed in (1, 2, 1))
    assert_all_differ(first + other)
    assert first == again


def test_spawned_workers_draw_what_forked_ones_do(tmp_path):
    """Each of them reruns the seed at the program's top level."""
    (tmp_path / "program.py").write_text("""import dgl_hip_ops, dgl
dgl.seed(5)
if __name__ == "__main__":
    from integration.patches.test_workers import two_epochs
    print(two_epochs(1, multiprocessing_context="spawn") == two_epochs(1, multiprocessing_context="fork"))""")
    assert python(tmp_path / "program.py").stdout.split() == ["True"]


def test_without_our_seed_workers_differ_and_follow_torchs(monkeypatch):
    monkeypatch.setattr(keys, "_is_seeded", False)
    loader, runs = torch.utils.data.DataLoader(Draws(), None, num_workers=2), []
    for _ in range(2):
        torch.manual_seed(3)
        runs.append([*loader, *loader])
    assert_all_differ(runs[0])
    for name in ("ops", "sparse", "GraphBolt neighbours", "GraphBolt negatives"):
        assert [draw[name] for draw in runs[0]] == [draw[name] for draw in runs[1]]


def test_a_seed_that_is_set_in_a_worker_holds():
    def seed_alike(_):
        dgl.seed(4)
        torch.utils.data.get_worker_info().dataset.labor.set_seed(4)

    first, second = torch.utils.data.DataLoader(Draws(), None, num_workers=2, worker_init_fn=seed_alike)
    assert first == second


def test_a_fork_leaves_the_parents_keys_alone_and_survives_a_held_lock():
    context, expected = multiprocessing.get_context("fork"), keys.next_key()
    ops.seed(0)
    with keys._lock:
        child = context.Process(target=keys.next_key, daemon=True)
        child.start()
    child.join(60)
    assert (child.exitcode, keys.next_key()) == (0, expected)


def test_another_thread_cannot_change_the_keys_of_a_branch():
    def second_key(others):
        ops.seed(0)
        branch = keys.branch()
        branch.run(keys.next_key)
        thread = threading.Thread(target=keys.take_calls, args=[others])
        thread.start(), thread.join()
        return branch.run(keys.next_key)

    assert second_key(0) == second_key(3)


SAMPLERS = {
    "neighbours": lambda: load.NeighborSampler([6]),
    "LABOR": lambda: load.LaborSampler([20]),
    "ShaDow": lambda: load.ShaDowKHopSampler([6]),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_seed_repeats_a_loader_that_has_already_run(sampler, workers):
    options = {"num_workers": workers, "persistent_workers": bool(workers)}
    loader = load.DataLoader(star(SIZE, "cpu"), HUB.repeat(2), SAMPLERS[sampler](), **options)
    epochs = [dgl.seed(seed) or [nodes.tolist() for nodes, *_ in loader] for seed in (1, 2, 1)]
    assert epochs[0] == epochs[2] != epochs[1]


def test_a_labor_sampler_keeps_the_seed_that_it_was_given(place):
    def sample(seed):
        (sampler := load.LaborSampler([20])).set_seed(7)
        dgl.seed(seed)
        return sampler.sample(star(SIZE, place), HUB.to(place))[0].tolist()

    assert sample(1) == sample(2)


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_dgls_loader_draws_anew_in_each_worker_and_epoch(sampler, persistent):
    def run():
        dgl.seed(1)
        options = {"num_workers": 2, "persistent_workers": persistent}
        loader = load.DataLoader(star(SIZE, "cpu"), HUB.repeat(2), SAMPLERS[sampler](), **options)
        return [tuple(nodes.tolist()) for _ in range(2) for nodes, *_ in loader]

    assert len(set(first := run())) == 4
    assert first == run()


def test_persistent_workers_get_each_epochs_order_under_ddp(monkeypatch):
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 0)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    options = {"batch_size": 50, "shuffle": True, "use_ddp": True, "num_workers": 1, "persistent_workers": True}
    loader = load.DataLoader(star(99, "cpu"), torch.arange(100), load.NeighborSampler([1]), **options)
    first, second = ([seeds.tolist() for _, seeds, _ in loader] for _ in range(2))
    assert first != second


GPU_CALLS = """_lazy_init is_available device_count current_device current_stream stream synchronize cudart
Stream.__new__ Event.__new__"""


def forbid_gpu_calls(replace=setattr):
    """Makes each call raise that opens the GPU, or that fails in a worker forked after its use."""

    def refuse(name, *_, **__):
        raise AssertionError(f"{name} is a GPU call")

    for path in GPU_CALLS.split():
        owner, _, name = path.rpartition(".")
        replace(getattr(torch.cuda, owner) if owner else torch.cuda, name, functools.partial(refuse, path))
    for name in ("is_pinned", "pin_memory"):
        replace(torch.Tensor, name, functools.partial(refuse, name))
    replace(torch.cuda, "is_initialized", lambda: False)


def use_cpu_data(g, workers):
    """Runs each sampler and loader on the CPU graph of `random_graph`."""
    assert len(list(torch.utils.data.DataLoader(Draws(), None, num_workers=workers))) == 2
    layer, negatives = dgl.nn.SAGEConv(4, 2, "mean"), load.negative_sampler.GlobalUniform(1)
    for sampler in (
        load.NeighborSampler([2], prob="w", prefetch_node_feats=["x"]),
        load.LaborSampler([2]),
        load.as_edge_prediction_sampler(load.NeighborSampler([2]), "self", negative_sampler=negatives),
    ):
        for *_, (block,) in load.DataLoader(g, torch.arange(4), sampler, batch_size=2, num_workers=workers):
            layer(block, block.srcdata["x"]).sum().backward()

    graph = gb.from_dglgraph(g, include_original_edge_id=True)
    x, w = (gb.TorchBasedFeature(values.clone()) for values in (g.ndata["x"], g.edata["w"][:, None]))
    x.update(x.read()[:2] + 1, torch.arange(2))
    store = gb.BasicFeatureStore({("node", "_N", "x"): x, ("edge", "_N:_E:_N", "w"): w})
    for stage in ("sample_neighbor", "sample_layer_neighbor"):
        pipe = items({"_N:_E:_N": torch.tensor([[0, 1], [2, 3]])}, 1, shuffle=True).sample_uniform_negative(graph, 1)
        pipe = getattr(pipe, stage)(graph, [2, 2], prob_name="w").exclude_seed_edges()
        pipe = pipe.fetch_feature(store, {"_N": ["x"]}, {"_N:_E:_N": ["w"]}).copy_to("cpu")
        assert len(list(torch.utils.data.DataLoader(pipe, None, num_workers=workers))) == 2  # which also fetch
        assert [len(batch.blocks) for batch in gb.DataLoader(pipe, num_workers=workers)] == [2, 2]


@pytest.mark.parametrize("workers", [0, 1])
def test_cpu_data_makes_no_gpu_call(monkeypatch, workers):
    forbid_gpu_calls(monkeypatch.setattr)
    use_cpu_data(random_graph(), workers)


def test_workers_take_a_pinned_graph_for_a_plain_one(device):
    g = star(5, "cpu")
    g.create_formats_(), g.pin_memory_()

    def sample(_):
        g.ndata["x"] = torch.ones(6)
        return g.is_pinned(), g.formats("csc").sample_neighbors(HUB, 2).num_edges()

    options = {"collate_fn": sample, "num_workers": 1, "worker_init_fn": lambda _: forbid_gpu_calls()}
    assert list(torch.utils.data.DataLoader([0], **options)) == [(False, 2)]
    assert g.is_pinned()


@pytest.mark.gpu
def test_cpu_data_leaves_the_gpu_closed_and_workers_run_after_its_use():
    code = """import dgl_hip_ops, dgl, torch
from integration.patches.test_workers import random_graph, star, use_cpu_data
use_cpu_data(random_graph(), 0)
print(torch.cuda.is_initialized())
dgl.ops.copy_u_sum(star(1, "cuda"), torch.ones(2, device="cuda"))
use_cpu_data(random_graph(), 1)"""
    assert python("-c", code).stdout.split() == ["False"]


def test_a_seed_repeats_a_loader_that_samples_on_a_thread():
    loader = load.DataLoader(star(SIZE, "cpu"), HUB.repeat(3), load.NeighborSampler([6]), batch_size=1)
    loader.use_prefetch_thread = True  # as it is for a CPU graph and a GPU

    def samples(seed):
        dgl.seed(seed)
        next(iter(loader))  # its thread has run ahead, by some number of batches
        return [str(inputs.tolist()) for _ in range(2) for inputs, _, _ in loader]

    first = samples(1)
    assert first == samples(1)
    assert len({*first, *samples(2)}) == 12
