"""GraphBolt's features on disk, and the cache in host memory."""

import copy
import os
import pickle
import re
from pathlib import Path

import dgl.graphbolt as gb
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgl_hip_ops.features import disk
from integration.graphbolt.helpers import batches, converted, items
from integration.helpers import assert_same, random_graph

KEY = ("node", None, "x")
POLICIES = ["sieve", "s3-fifo", "lru", "clock"]


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Saves a table, and returns the path. Even a small one spans many windows."""
    monkeypatch.setattr(disk, "DISK_WINDOW_BYTES", 5000)

    def save(table):
        np.save(path := tmp_path / f"{len(os.listdir(tmp_path))}.npy", table)
        return str(path)

    return save


def store_of(path):
    return gb.TorchBasedFeatureStore(
        [gb.OnDiskFeatureData(domain="node", name="x", format="numpy", path=path, in_memory=False)]
    )


@pytest.mark.parametrize("shape", [(900, 7), (50, 3, 1000), (9,), (4, 0)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.int64, torch.bool, torch.complex128])
def test_rows_come_from_the_file(place, saved, shape, dtype):
    table = torch.randint(-2, 99, shape).to(dtype)
    plain = gb.DiskBasedFeature(saved(table))
    for feature in (plain, gb.cpu_cached_feature(plain, 5 * table[0].nbytes)):
        assert (feature.count(), feature.size()) == (len(table), table.shape[1:])
        for ids in (torch.randint(len(table), (99,))[::2], torch.tensor([-1, 0, -1]).int(), torch.arange(0)):
            assert_same(feature.read(ids.to(place)), table[ids], place, tolerance=0)
        assert_same(feature.read(), table, tolerance=0)


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        ([0, 6], "index 6 is out of bounds"),
        ([-7], "index -7"),
        ([0.5], "integers"),
        ([True], "integers"),
        ([[0]], "shape"),
    ],
)
def test_bad_ids_are_named(saved, is_cached, ids, cause):
    feature = gb.DiskBasedFeature(saved(torch.ones(6, 2)))
    with pytest.raises(IndexError, match=cause):
        (gb.cpu_cached_feature(feature, 99) if is_cached else feature).read(torch.tensor(ids))


def test_a_file_that_was_cut_short_raises(saved):
    feature = gb.DiskBasedFeature(path := saved(torch.ones(9000, 4)))
    os.truncate(path, 5000)
    with pytest.raises(ValueError, match="file size"):
        feature.read(torch.tensor([0, 8999]))


def test_a_file_in_fortrans_order_is_refused_but_a_store_loads_it(saved):
    table = torch.randn(3, 5).T
    with pytest.raises(AssertionError, match="C_CONTIGUOUS"):
        gb.DiskBasedFeature(path := saved(table))
    assert_same(store_of(path).read(*KEY, torch.tensor([4])), table[4:])


def resident_peak():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


@pytest.mark.skipif(not os.path.exists("/proc/self/clear_refs"), reason="the peak of memory cannot be reset")
def test_memory_is_bounded_by_the_windows_and_the_cache(tmp_path):
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (1 << 17, 1024))  # 512 MiB, which are a hole
    feature = gb.cpu_cached_feature(gb.DiskBasedFeature(tmp_path / "x.npy", num_threads=2), 8 << 20)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_peak()
    for ids in torch.randperm(1 << 17)[: 1 << 16].split(2048):
        assert not feature.read(ids).any()
    assert resident_peak() - before < 128 << 20


@pytest.mark.parametrize("caches", [[], [gb.cpu_cached_feature], [gb.cpu_cached_feature, gb.gpu_cached_feature]])
def test_a_batch_gets_the_rows_of_its_nodes(device, saved, caches):
    g = random_graph()
    with pytest.warns(UserWarning, match="leaves the table where it is"):
        store = store_of(saved(g.ndata["x"])).pin_memory_()
    assert type(store[KEY]) is gb.DiskBasedFeature
    for wrap in caches:
        store[KEY] = wrap(store[KEY], 7 * 16)
    pipe = items(torch.arange(12), 4).copy_to(device).sample_neighbor(converted(g).to(device), [2])
    found = batches(pipe.fetch_feature(store, ["x"]))
    assert_same([b.node_features["x"] for b in found], [g.ndata["x"][b.input_nodes.cpu()] for b in found], device)
    assert store.count(*KEY) == 30


def test_programs_for_a_mapped_feature_keep_working(device, saved):
    table, ids = torch.randn(5, 2), torch.tensor([3, 1])
    store = store_of(path := saved(table))
    with pytest.warns(UserWarning, match="leaves the table where it is"):
        assert_same(store.to(device).read(*KEY, ids), table[ids], device)
    store.update(*KEY, torch.ones(2, 2), ids)
    assert store.read(*KEY, ids).tolist() == np.load(path)[[3, 1]].tolist() == [[1, 1], [1, 1]]
    store.update(*KEY, wider := torch.randn(7, 4))
    assert_same(store.to(device).read(*KEY, ids), wider[ids], device)
    assert (store.count(*KEY), store.size(*KEY), np.load(path).shape) == (7, (4,), (5, 2))


def test_a_copy_holds_the_path_and_not_the_table(saved):
    table = torch.randn(5000, 8)
    feature = gb.cpu_cached_feature(gb.DiskBasedFeature(saved(table), {"unit": "m"}), 1 << 20)
    feature.read()
    assert len(pickle.dumps(feature)) < 2000
    for other in (pickle.loads(pickle.dumps(feature)), copy.deepcopy(feature)):
        assert_same(next(other.read_async(torch.tensor([9]))).wait(), table[9:10])
        assert other.metadata() == {"unit": "m"}


@given(st.sampled_from(POLICIES), st.integers(0, 70), st.integers(0, 2**31))
def test_the_cache_never_serves_an_old_row_or_another_features(policy, slots, seed):
    torch.manual_seed(seed)
    tables = {name: torch.randn(count, 2) for name, count in (("a", 40), ("b", 25))}
    features = gb.cpu_cached_feature(
        {name: gb.TorchBasedFeature(x.clone()) for name, x in tables.items()}, 8 * slots, policy
    )
    for step in range(12):
        for name, feature in features.items():
            count = len(tables[name])
            ids = torch.randint(-count, count, (30,))
            assert torch.equal(feature.read(ids), tables[name][ids])
            ids = torch.randperm(count)[:3] - count * (step % 2)
            tables[name][ids] = torch.randn(3, tables[name].shape[1])
            feature.update(tables[name][ids], ids)
        if step == 8:
            tables["a"] = torch.randn(50, 3)
            features["a"].update(tables["a"].clone())


@pytest.mark.parametrize("policy", POLICIES)
def test_a_table_that_fits_is_read_once(policy):
    feature = gb.cpu_cached_feature(gb.TorchBasedFeature(torch.randn(1000, 2)), 8000, policy)
    for _ in range(4):
        for ids in torch.randperm(1000).split(300):
            feature.read(ids)
    assert feature.miss_rate == 1 / 4


@pytest.mark.parametrize(("policy", "misses"), [("sieve", 0), ("lru", 8)])
def test_only_some_policies_keep_rows_that_were_hit_through_a_scan(policy, misses):
    feature = gb.cpu_cached_feature(gb.TorchBasedFeature(torch.randn(99, 2)), 16 * 8, policy)
    for ids in (torch.arange(8), torch.arange(8), torch.arange(20, 40)):
        feature.read(ids)
    before = feature._feature.total_miss
    feature.read(torch.arange(8))
    assert feature._feature.total_miss - before == misses


def test_a_bad_policy_and_unlike_rows_are_named():
    narrow, wide = gb.TorchBasedFeature(torch.ones(3, 2)), gb.TorchBasedFeature(torch.ones(3, 4))
    with pytest.raises(AssertionError, match="not 'fifo'"):
        gb.cpu_cached_feature(narrow, 99, "fifo")
    with pytest.raises(AssertionError, match="one shape and type"):
        gb.cpu_cached_feature({"a": narrow, "b": wide}, 99)
    with pytest.raises(AssertionError, match="got a BasicFeatureStore"):
        gb.cpu_cached_feature(gb.BasicFeatureStore({KEY: narrow}), 99)


COPIES = {
    "moved": lambda store, device: store.to(device),
    "pinned": lambda store, device: store.pin_memory_(),
    "pinned out of place": lambda store, device: store.to("pinned"),
    "copied": lambda store, device: copy.deepcopy(store),
    "pickled": lambda store, device: pickle.loads(pickle.dumps(store)),
}


@pytest.mark.filterwarnings("ignore:.*leaves the table")
@pytest.mark.parametrize("way", COPIES)
@pytest.mark.parametrize("writes_whole", [False, True])
def test_writes_to_a_copy_are_seen_and_leave_the_file_alone(device, saved, way, writes_whole):
    original, ids = store_of(path := saved(torch.zeros(4, 2))), torch.tensor([0], device=device)
    original.read(*KEY)
    store = COPIES[way](original, device)
    assert "DiskBasedFeature" in repr(store)
    store.read(*KEY).add_(1) if writes_whole else store.update(*KEY, torch.ones(1, 2, device=device), ids)
    assert store.read(*KEY, ids).tolist() == [[1, 1]]
    assert not np.load(path).any()


def test_a_feature_keeps_the_file_that_it_opened(saved):
    feature, ids = gb.DiskBasedFeature(path := saved(torch.zeros(2, 1))), torch.tensor([1])
    os.replace(saved(torch.ones(2, 1)), path)
    feature.update(torch.full((1, 1), 7.0), ids)
    os.remove(path)
    assert (feature.read().tolist(), feature.read(ids).tolist()) == ([[0], [7]], [[7]])


def test_a_wider_table_gets_the_cache_that_was_asked_for(device):
    store = gb.TorchBasedFeatureStore([])
    store[KEY] = gb.cpu_cached_feature(gb.TorchBasedFeature(torch.ones(10, 4)), 1 << 20)
    with pytest.warns(UserWarning, match="CPUCachedFeature"):
        store = store.pin_memory_().to(device)
    store.update(*KEY, torch.ones(10, 256))
    for _ in range(2):
        store.read(*KEY, torch.arange(10))
    assert store[KEY].miss_rate == 0.5
