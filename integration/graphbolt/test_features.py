"""GraphBolt's features: on the GPU, pinned, and cached."""

import copy
import gc

import dgl
import dgl.graphbolt as gb
import numpy as np
import pytest
import torch

from dgl_hip_ops.runtime import pinning
from integration.graphbolt.helpers import batches, converted, items
from integration.helpers import assert_same, random_graph

KEY = ("node", None, "x")
PLACES = {
    "device": lambda feature, device: feature.to(device),
    "pinned": lambda feature, device: feature.pin_memory_(),
    "host": lambda feature, device: feature,
    "cached": lambda feature, device: gb.gpu_cached_feature(feature.pin_memory_(), 7 * 16),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_batch_gets_the_rows_of_its_nodes(device, place):
    g = random_graph()
    store = gb.BasicFeatureStore({KEY: gb.TorchBasedFeature(g.ndata["x"].clone())})
    store[KEY] = PLACES[place](store[KEY], device)
    pipe = items(torch.arange(12), 4).copy_to(device).sample_neighbor(converted(g).to(device), [2])
    found = batches(pipe.fetch_feature(store, ["x"], overlap_fetch=True))
    assert_same([b.node_features["x"] for b in found], [g.ndata["x"][b.input_nodes.cpu()] for b in found], device)


@pytest.mark.parametrize("place", PLACES)
def test_ids_index_as_in_torch(kernel_device, place):
    table = torch.randn(6, 4)
    feature = PLACES[place](gb.TorchBasedFeature(table.clone()), kernel_device)
    for ids in (torch.tensor([5, -1, 0, 0], dtype=torch.int32), torch.arange(0)):
        assert_same(feature.read(ids.to(kernel_device)), table[ids], kernel_device)
    with pytest.raises(IndexError, match="index 6 is out of bounds for a table of 6 rows"):
        feature.read(torch.tensor([0, 6]).to(kernel_device))


def test_a_table_with_too_few_rows_is_named(device):
    store = gb.BasicFeatureStore({KEY: gb.TorchBasedFeature(torch.randn(10, 2).to(device))})
    pipe = items(torch.tensor([29])).sample_neighbor(converted(random_graph()).to(device), [0])
    with pytest.raises(IndexError, match="index 29 is out of bounds for a table of 10 rows"):
        batches(pipe.fetch_feature(store, ["x"]))


def test_the_cache_hits_and_never_serves_an_old_row(device):
    table = torch.randn(40, 2)
    cached, ids = gb.GPUCachedFeature(gb.TorchBasedFeature(table.clone()), 16), torch.arange(20, 30)
    cached.read(ids.to(device)), cached.read(ids.to(device))
    assert cached.miss_rate == 0.5
    for step in range(20):
        ids = torch.randint(40, (25,))
        assert_same(cached.read(ids.to(device)), table[ids], device)
        if step % 5:
            ids = ids.unique()[::3]
            table[ids] = torch.randn(len(ids), table.shape[1])
            cached.update(table[ids], ids)
        else:
            table = torch.randn(40, 3 + step)
            cached.update(table.clone())


def test_a_pin_ends_with_its_feature(device):
    table = torch.randn(5, 2)
    feature = gb.TorchBasedFeature(table).pin_memory_()
    assert copy.copy(feature).is_pinned()
    gc.collect()
    assert table.is_pinned()
    del feature
    assert not table.is_pinned()


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    """A table of 30 rows that is mapped from a file. Pinning it fails, as on a GPU with most file systems."""
    np.save(tmp_path / "x.npy", np.arange(120, dtype=np.float32).reshape(30, 4))
    table, register = torch.as_tensor(np.load(tmp_path / "x.npy", mmap_mode="r+")), pinning.register
    if str(tmp_path).startswith("/dev/"):
        pytest.skip("the file is in memory")

    def refuse_the_table(address, size):
        if address == table.data_ptr():
            raise RuntimeError("invalid argument")
        register(address, size)

    monkeypatch.setattr(pinning, "register", refuse_the_table)
    return table


def test_a_mapped_table_is_pinned_as_a_copy(kernel_device, mapped):
    feature, g, ids = gb.TorchBasedFeature(mapped).pin_memory_(), random_graph(), torch.tensor([7, 2])
    g.ndata["x"] = mapped
    g.create_formats_(), g.pin_memory_()
    assert feature.is_pinned()
    assert_same(feature.read(ids.to(kernel_device)), mapped[ids], kernel_device)
    assert_same(dgl.utils.gather_pinned_tensor_rows(g.ndata["x"], ids.to(kernel_device)), mapped[ids], kernel_device)
    with pytest.raises(RuntimeError, match=r"mapped from the file .*x\.npy"):
        dgl.utils.pin_memory_inplace(mapped)


def test_a_mapped_graph_is_pinned_as_a_copy_and_shared_memory_in_place(device, tmp_path):
    graph, shared = converted(random_graph()), torch.randn(5, 2).share_memory_()
    torch.save(graph, tmp_path / "graph.pt")
    pinned = torch.load(tmp_path / "graph.pt", mmap=True).pin_memory_()
    (batch,) = batches(items(torch.tensor([0])).copy_to(device).sample_neighbor(pinned, [-1]))
    assert set(batch.input_nodes.tolist()) == {0, *graph.indices[: graph.csc_indptr[1]].tolist()}
    assert pinning.pinnable(shared) is shared


@pytest.mark.gpu
def test_a_refused_pin_leaves_the_gpu_usable():
    table = torch.zeros(1024)
    held = pinning.pin(table)
    with pytest.raises(RuntimeError):
        pinning.register(table.data_ptr(), table.nbytes)  # a second time
    assert held
    assert torch.ones(2, device="cuda").sum().item() == 2


@pytest.mark.parametrize("name", ["seeds", "seed_nodes"])
def test_a_batch_for_pyg_names_its_nodes(device, name):
    pytest.importorskip("torch_geometric")
    g = random_graph(idtype=torch.int32)
    seeds = gb.ItemSampler(gb.ItemSet(torch.arange(4, dtype=torch.int32), names=name), batch_size=4)
    (batch,) = batches(seeds.copy_to(device).sample_neighbor(converted(g).to(device), [2]))
    data = batch.to_pyg_data()
    assert (data.batch_size, data.edge_index.dtype) == (4, torch.int64)
    assert g.has_edges_between(*data.n_id[data.edge_index].cpu()).all()


class OwnFeature(gb.Feature):
    def __init__(self, rows):
        self.table = torch.arange(float(rows))[:, None]

    def read(self, ids=None):
        return self.table[ids]


class CountedFeature(OwnFeature):
    def count(self):
        return len(self.table)


def test_a_typed_edge_feature_of_your_own_is_read_by_its_count():
    g = dgl.heterograph({("u", "a", "v"): ([0, 1, 2], [1, 0, 1]), ("u", "b", "v"): ([2, 1], [0, 1])})

    def rows_read(feature):
        store = gb.BasicFeatureStore({("edge", "u:b:v", "w"): feature})
        pipe = items({"v": torch.arange(2)}).sample_neighbor(gb.from_dglgraph(g), [-1])
        return batches(pipe.fetch_feature(store, None, {"u:b:v": ["w"]}))[0].edge_features[0]["u:b:v", "w"].flatten()

    assert [rows_read(CountedFeature(rows)).tolist() for rows in (5, 2)] == [[1, 4], [0, 1]]
    for feature, cause in ((OwnFeature(5), r"needs a count\(\)"), (CountedFeature(4), "has 4 rows")):
        with pytest.raises(RuntimeError, match=cause):
            rows_read(feature)
