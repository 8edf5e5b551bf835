"""PyG's own NeighborLoader and LinkNeighborLoader, with data on the host and on a GPU."""

import copy
import functools
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader, ZipLoader
from torch_geometric.nn import GraphSAGE
from torch_geometric.sampler import NeighborSampler, NodeSamplerInput

from dgl_hip_ops import ops, pyg
from dgl_hip_ops.primitives.common import keys
from tests.support import laws
from tests.support.device import count_waits
from tests.support.graphs import SEEDS

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
CITES, WRITES, WRITTEN = ("paper", "cites", "paper"), ("author", "writes", "paper"), ("paper", "by", "author")


@pytest.fixture(params=["host", "gpu"])
def home(request, kernel_device):
    return kernel_device if request.param == "gpu" else torch.device("cpu")


def graph():
    edges = {"edge_index": torch.randint(30, (2, 120)), "edge_time": torch.randint(8, (120,)), "w": torch.rand(120)}
    return Data(x=torch.randn(30, 3), time=torch.randint(8, (30,)), **edges)


def typed_graph():
    data = HeteroData()
    data["paper"].x, data["author"].x, data["venue"].num_nodes = torch.randn(20, 2), torch.randn(12, 2), 3
    data["paper"].time = torch.randint(8, (20,))
    for key in (CITES, WRITES, WRITTEN):
        data[key].edge_index = torch.stack([torch.randint(data[end].num_nodes, (50,)) for end in key[::2]])
    data[CITES].edge_time, data[WRITES].edge_time = torch.randint(8, (2, 50))
    return data


def star(home, **of_edges):
    """Node 0 has an edge from each other node. The last node has none."""
    count = len(next(iter(of_edges.values())))
    edge_index = torch.stack([torch.arange(1, count + 1), torch.zeros(count, dtype=torch.int64)])
    return Data(edge_index=edge_index, num_nodes=count + 2, **{k: torch.tensor(v) for k, v in of_edges.items()}).to(
        home
    )


def edges_by_python(data, seeds, limits, fanouts, time_attr):
    """Each hop's (seed, edge type, edge id) in a disjoint sample that takes the latest edges, or all for -1."""
    frontier = {(seed, "paper", node) for seed, node in enumerate(seeds)}
    seen, hops = set(frontier), []
    for fanout in fanouts:
        picked, found = set(), set()
        for key, store in data.edge_items():
            src, dst = store.edge_index.tolist()
            times = data[key[0]].time[src] if time_attr in data[key[0]] else store.get(time_attr)
            for seed, _, node in (item for item in frontier if item[1] == key[2]):
                edges = [edge for edge, end in enumerate(dst) if end == node]
                if times is not None:
                    edges = sorted((edge for edge in edges if times[edge] <= limits[seed]), key=times.__getitem__)
                    edges = edges if fanout < 0 else edges[-fanout:]
                picked |= {(seed, key, edge) for edge in edges}
                found |= {(seed, key[0], src[edge]) for edge in edges}
        hops.append(picked)
        frontier, seen = found - seen, seen | found
    return hops


@settings(max_examples=12)
@given(time_attr=st.sampled_from([None, "time", "edge_time"]), latest=st.booleans(), own=st.booleans(), seed=SEEDS)
def test_disjoint_and_temporal_samples_are_those_of_plain_python(home, time_attr, latest, own, seed):
    torch.manual_seed(seed)
    data, seeds, limits = typed_graph(), torch.randint(20, (5,)), torch.randint(8, (5,))
    fanouts, own = [2, 1, 2] if latest and time_attr else [-1] * 3, own and time_attr == "time"
    untimed = {"time": WRITES, "edge_time": WRITTEN, None: CITES}[time_attr]
    expected = edges_by_python(data, seeds.tolist(), data["paper"].time[seeds] if own else limits, fanouts, time_attr)
    (batch,) = NeighborLoader(
        data.clone().to(home),
        dict.fromkeys(data.edge_types, fanouts) | {untimed: [-1] * 3},
        ("paper", seeds),
        limits if time_attr and not own else None,
        disjoint=time_attr is None,
        temporal_strategy="last",
        time_attr=time_attr,
        batch_size=5,
    )
    found, batch = [set() for _ in fanouts], batch.cpu()
    for key, store in batch.edge_items():
        (src, dst), source, destination = store.edge_index, batch[key[0]], batch[key[2]]
        assert torch.equal(torch.stack([source.n_id[src], destination.n_id[dst]]), data[key].edge_index[:, store.e_id])
        assert torch.equal(source.batch[src], destination.batch[dst])
        for of_hop, pairs in zip(
            found, torch.stack([source.batch[src], store.e_id], 1).split(store.num_sampled_edges), strict=True
        ):
            of_hop |= {(owner, key, edge) for owner, edge in pairs.tolist()}
    assert found == expected
    assert sum(map(len, found)) == batch.num_edges
    for store in batch.node_stores:
        assert len(set(zip(store.batch.tolist(), store.n_id.tolist(), strict=True))) == sum(store.num_sampled_nodes)


def test_the_laws_of_the_draws(home):
    data = star(home, edge_time=[3, 9, 1, 4, 2], w=[1.0, 0, 2, 3, 0.5])
    timed = {"time_attr": "edge_time", "input_time": torch.full((600,), 4)}

    def draws(**options):
        (batch,) = NeighborLoader(data, [2], torch.zeros(600, dtype=torch.int64), batch_size=600, **options)
        return batch.e_id

    laws.assert_follows(laws.subsets(draws(), 2), laws.subset_chances([1] * 5, 2))
    laws.assert_follows(laws.subsets(draws(**timed), 2), laws.subset_chances([1, 0, 1, 1, 1], 2))
    laws.assert_follows(laws.sequences(draws(replace=True, **timed), 2), laws.sequence_chances([1, 0, 1, 1, 1], 2))
    laws.assert_follows(laws.subsets(draws(weight_attr="w", disjoint=True), 2), laws.subset_chances([2, 0, 4, 6, 1], 2))


LINKS = [
    {"neg_sampling_ratio": 1.5},
    {"neg_sampling": {"mode": "triplet", "amount": 2}, "disjoint": True},
    {"neg_sampling": "binary", "time_attr": "time", "edge_label_time": torch.arange(6) + 2},
    {"subgraph_type": "bidirectional", "edge_label": torch.arange(6.0)},
]


@pytest.mark.filterwarnings("ignore:Cannot convert to bidirectional")
@pytest.mark.parametrize("options", LINKS)
@pytest.mark.parametrize("is_typed", [False, True])
def test_links_are_the_same_on_the_host_and_the_gpu(kernel_device, launched, options, is_typed):
    data, batches = typed_graph() if is_typed else graph(), []
    if not is_typed:  # on the host, PyG names merged edges by any of their ids
        data = data.edge_subgraph(torch.arange(90))
        data.edge_index = torch.combinations(torch.randperm(30))[torch.randperm(435)[:90]].t()
    for store in data.edge_stores:  # PyG's own sort is not stable
        src, dst = store.edge_index
        times = data.node_stores[0].time[src] if store._key != WRITES else 0
        store.edge_index = store.edge_index[:, (dst * 8 + times).argsort()]
    links = (WRITES, data[WRITES].edge_index[:, :6]) if is_typed else data.edge_index[:, :6]
    for device in ("cpu", kernel_device):
        torch.manual_seed(1)
        loader = LinkNeighborLoader(
            data.clone().to(device), [3, 2], links, batch_size=4, shuffle=True, is_sorted=True, **options
        )
        batches.append(list(loader))
        assert ("pick" in launched) == (device != "cpu")
    for on_host, on_gpu in zip(*batches, strict=True):
        for expected, found in zip(on_host.stores, on_gpu.stores, strict=True):
            assert all(found[key].is_cpu for key in found if key.endswith(("_id", "batch", "label_index", "label")))
            torch.testing.assert_close(found.to_dict(), expected.to_dict(), check_device=False)


def test_merged_edges_of_a_bidirectional_sample_have_their_highest_id(kernel_device):
    data = Data(edge_index=torch.tensor([[1, 0, 1, 0, 2], [0, 1, 0, 1, 0]]), num_nodes=3).to(kernel_device)
    (batch,) = NeighborLoader(data, [-1, -1], [0], subgraph_type="bidirectional")
    assert (batch.edge_index.tolist(), batch.e_id.tolist()) == ([[1, 2, 0, 0], [0, 0, 1, 2]], [3, 4, 3, 4])


def test_trimming_by_the_counts_keeps_the_seeds_results(home):
    model, (batch,) = GraphSAGE(3, 4, 3), NeighborLoader(graph().to(home), [2, 2, 2], [4, 7], batch_size=2)
    x, edge_index = batch.x.cpu(), batch.edge_index.cpu()
    counts = {
        "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
        "num_sampled_edges_per_hop": batch.num_sampled_edges,
    }
    torch.testing.assert_close(model(x, edge_index, **counts)[:2], model(x, edge_index)[:2])


@pytest.mark.parametrize("options", [{}, {"time_attr": "time"}, {"num_workers": 2, "persistent_workers": True}])
def test_a_batch_for_the_gpu_waits_once(kernel_device, options):
    loader = NeighborLoader(graph().to(kernel_device), [2, 2], batch_size=10, shuffle=True, **options)
    assert len(list(loader)) == 3
    assert count_waits(kernel_device, lambda: [batch.to(kernel_device, "n_id").n_id for batch in loader]) == 3


READS = {
    "attribute": lambda batch: batch.n_id,
    "to_dict": lambda batch: batch.to_dict()["e_id"],
    "items": lambda batch: dict(batch)["batch"],
    "copy": lambda batch: copy.copy(batch).n_id,
    "clone": lambda batch: batch.clone().n_id,
    "pickle": lambda batch: pickle.loads(pickle.dumps(batch)).n_id,
    "after moving another": lambda batch: batch.to(batch.x.device, "e_id").n_id,
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_ids_are_on_the_host_as_in_pyg(kernel_device, read):
    (batch,) = NeighborLoader(graph().to(kernel_device), [2], [3], disjoint=True)
    assert batch.x.device == batch.edge_index.device == kernel_device
    assert read(batch).is_cpu
    assert b"dgl_hip_ops" not in pickle.dumps(batch)
    batch.n_id[0] = 99
    assert (batch.to(kernel_device).n_id.device, int(batch.n_id[0])) == (kernel_device, 99)


def test_the_programs_own_code_sees_ids_on_the_host(kernel_device):
    data, seen = graph().to(kernel_device), []

    class Loader(NeighborLoader):
        def filter_fn(self, out):
            seen.append(out.row)
            return super().filter_fn(out)

    next(iter(Loader(data, [2])))
    next(iter(NeighborLoader(data, [2], transform_sampler_output=lambda out: seen.append(out.node) or out)))
    next(iter(NeighborLoader(data, [2], transform=lambda batch: seen.append(batch.n_id) or batch)))
    seen.append(NeighborLoader(data, [2])([0, 1]).n_id)
    seen.append(NeighborSampler(data, [2]).sample_from_nodes(NodeSamplerInput(None, torch.tensor([0]))).col)
    assert [ids.is_cpu for ids in seen] == [True] * 5
    data.n_id = torch.arange(30).to(kernel_device) + 100
    assert next(iter(NeighborLoader(data, [2]))).n_id.device == kernel_device


@pytest.mark.gpu
@pytest.mark.parametrize("free", [0, 2**30])
def test_features_on_a_gpu_with_room_are_sampled_there(device, launched, monkeypatch, free):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda gpu: (free, 2**30))
    data = graph().to(device, "x")
    (batch,) = NeighborLoader(data, [2, 2], batch_size=30, num_workers=1)
    assert ("pick" in launched) == bool(free)
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    assert torch.equal(batch.x, data.x[batch.n_id])


def test_layerwise_inference_gives_the_full_graph_result(home):
    data, model = graph(), GraphSAGE(3, 4, 2).eval()
    expected = model(data.x, data.edge_index)
    found = model.to(home).inference(NeighborLoader(data.to(home), [-1], batch_size=16), home)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("seed", "after_ops_seed", "persistent"),
    [(torch.manual_seed, False, True), (torch.manual_seed, True, False), (ops.seed, True, False)],
)
def test_workers_draw_apart_and_a_seed_repeats_them(monkeypatch, seed, after_ops_seed, persistent):
    monkeypatch.setattr(keys, "_is_seeded", after_ops_seed)
    data, runs = star("cpu", w=[1.0] * 300), []
    for _ in range(2):
        seed(5)
        loader = NeighborLoader(data, [6], [0] * 4, num_workers=2, persistent_workers=persistent)
        runs.append([tuple(batch.e_id.tolist()) for _ in range(2) for batch in loader])
    assert runs[0] == runs[1]
    assert len(set(runs[0])) == 8


@pytest.mark.parametrize("options", [{"time_attr": "time"}, {"disjoint": True, "num_workers": 1}])
def test_our_own_loader_gives_the_same_batches(kernel_device, options):
    data, found = graph().to(kernel_device), []
    for make in (NeighborLoader, pyg.NeighborLoader):
        torch.manual_seed(1)
        found.append([batch.to_dict() for batch in make(data, [2, 2], batch_size=20, shuffle=True, **options)])
    torch.testing.assert_close(*found, check_device=False)


@pytest.mark.parametrize("sampler", [None, torch.utils.data.SubsetRandomSampler(range(30), torch.Generator())])
def test_the_order_is_that_of_torchs_persistent_workers(kernel_device, sampler):
    orders = []
    for make in (
        functools.partial(NeighborLoader, graph().to(kernel_device), [1]),
        functools.partial(torch.utils.data.DataLoader, range(30)),
    ):
        generator = (sampler.generator if sampler else torch.Generator()).manual_seed(3)
        workers = {"num_workers": 1, "persistent_workers": True}
        loader = make(batch_size=20, sampler=sampler, shuffle=sampler is None, generator=generator, **workers)
        orders.append([getattr(batch, "input_id", batch).tolist() for _ in range(2) for batch in loader])
    assert orders[0] == orders[1]


def test_zipped_loaders_leave_the_gpu_to_this_process(kernel_device, launched):
    data = graph().to(kernel_device)
    loaders = [NeighborLoader(data, [2], nodes) for nodes in ([1, 2], [3, 4])]
    (batches,) = ZipLoader(loaders, batch_size=2, num_workers=1)
    assert [batch.n_id[:2].tolist() for batch in batches] == [[1, 2], [3, 4]]
    assert "pick" in launched


@pytest.mark.filterwarnings("ignore:Unable to accurately infer")
def test_nodes_that_only_the_edges_count(home):
    data = HeteroData()
    data["author"].note, data["paper"].num_nodes, data[WRITES].edge_index = "", 2, torch.tensor([[7, 3], [1, 0]])
    (batch,) = NeighborLoader(data.to(home), [1], ("paper", torch.tensor([1], dtype=torch.int16)))
    assert batch["author"].n_id.tolist() == [7]


@pytest.mark.parametrize("options", [{"time_attr": "time"}, {"time_attr": "edge_time"}, {"weight_attr": "w"}])
@pytest.mark.parametrize("moved", [(), ("x", "time", "edge_time", "w")])
def test_a_subclass_samples_on_the_host_wherever_the_data_is(kernel_device, options, moved):
    data, found = graph(), []
    inputs = NodeSamplerInput(None, torch.arange(5), torch.arange(5))
    for given_data in (data, data.clone().to(kernel_device, *moved)):
        sampler = type("Sampler", (NeighborSampler,), {})(given_data, [-1], **options)
        found.append(sorted(sampler.perm[sampler.sample_from_nodes(inputs).edge].tolist()))
    assert found[0] == found[1] != []
    assert given_data.time.device == given_data.w.device == kernel_device


@pytest.mark.parametrize("options", [{}, {"time_attr": "time", "edge_label_time": torch.tensor([9, 9])}])
def test_narrow_ids_and_negatives_by_weights_beside_the_data(home, options):
    data = changed(edge_index=torch.randint(30, (2, 120), dtype=torch.int32)).to(home)
    negatives = {"mode": "triplet", "dst_weight": torch.eye(30)[7].to(home)}
    (batch,) = LinkNeighborLoader(data, [2], data.edge_index[:, :2], neg_sampling=negatives, batch_size=2, **options)
    assert batch.n_id[batch.dst_neg_index].tolist() == [7, 7]
    assert [ids.dtype for ids in (batch.edge_index, batch.n_id, batch.e_id)] == [torch.int32, torch.int32, torch.int64]


def changed(**attributes):
    return Data(**graph().to_dict() | attributes)


BAD = [
    (lambda: changed(edge_index=torch.tensor([[0], [30]])), {}, r"edge_index\[1\] holds 30"),
    (lambda: changed(edge_index=torch.tensor([[-1], [0]])), {"time_attr": "time"}, r"edge_index\[0\] holds -1"),
    (lambda: changed(time=torch.rand(30)), {"time_attr": "time"}, "time must be integers"),
    (lambda: changed(w=-torch.ones(120)), {"weight_attr": "w"}, "must be finite and not negative"),
    (graph, {"input_nodes": [30]}, "nodes holds 30"),
    (graph, {"input_nodes": [-1], "time_attr": "time"}, "nodes holds -1"),
    (graph, {"input_nodes": [30], "num_neighbors": []}, "nodes holds 30"),
    (graph, {"time_attr": "edge_time"}, "the seeds need times"),
    (graph, {"time_attr": "time", "input_time": torch.rand(30)}, "times must be integers"),
    (graph, {"time_attr": "time", "temporal_strategy": "first"}, "got 'first'"),
    (graph, {"num_neighbors": [-2]}, "is -2"),
    (typed_graph, {"input_nodes": "author", "time_attr": "time"}, "the seeds of type 'author' need times"),
]


@pytest.mark.parametrize(("make", "options", "message"), BAD)
def test_bad_input_is_named_and_the_device_stays_usable(home, make, options, message):
    with pytest.raises(ValueError, match=message):
        list(NeighborLoader(make().to(home), **{"num_neighbors": [2], "batch_size": 30} | options))
    assert next(iter(NeighborLoader(graph().to(home), [2]))).x.sum().isfinite()


def test_a_false_claim_of_sorted_edges_gives_no_wrong_edge(home):
    data = graph()
    (batch,) = NeighborLoader(data.clone().to(home), [-1], batch_size=30, is_sorted=True)
    assert torch.equal(batch.edge_index.cpu(), data.edge_index[:, batch.e_id])
