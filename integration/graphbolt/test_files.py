"""GraphBolt graphs in files, in shared memory and in other processes."""

import io
import os
import pickle
from pathlib import Path

import dgl.graphbolt as gb
import numpy as np
import pytest
import torch
import yaml

from dgl_hip_ops.plugin.graphbolt import load_graph
from dgl_hip_ops.plugin.graphbolt.state import FIELDS
from integration.graphbolt.helpers import batches, converted, items
from integration.helpers import assert_same, python, typed_graph

# torch.save of STOCK_FIELDS as a graph, by conda-forge's DGL 2.3.0 on torch 2.3.1.
WRITTEN_BY_STOCK = Path(__file__).with_name("written_by_stock.pt")
STOCK_FIELDS = [
    torch.tensor([0, 1, 2, 4, 4, 5]),
    torch.tensor([2, 4, 0, 1, 1], dtype=torch.int32),
    torch.tensor([0, 2, 5]),
    torch.tensor([1, 1, 0, 0, 0], dtype=torch.uint8),
    {"a": 0, "b": 1},
    {"a:to:b": 0, "b:back:a": 1},
    {"time": torch.arange(5)},
    {"w": torch.tensor([0.5, 1, 2, 3, 4])},
]


def fields(graph):
    return [getattr(graph, name) for name in FIELDS]


def test_a_file_that_stock_wrote_opens():
    assert_same(fields(load_graph(WRITTEN_BY_STOCK)), STOCK_FIELDS)
    with pytest.raises(
        pickle.UnpicklingError, match="ScriptObject"
    ):  # other extensions' objects are not taken for ours
        torch.load(WRITTEN_BY_STOCK)


def test_a_pickle_holds_the_fields_and_a_version_and_no_more(device):
    graph = gb.fused_csc_sampling_graph(*STOCK_FIELDS).pin_memory_()
    batches(items({"a": torch.tensor([0], dtype=torch.int32)}).copy_to(device).sample_neighbor(graph, [1]))
    torch.save(graph, file := io.BytesIO())
    for copy in (torch.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(graph))):
        assert_same(fields(copy), STOCK_FIELDS)
    state = graph._c_csc_graph.__getstate__()
    assert list(state) == ["version", *FIELDS]
    with pytest.raises(RuntimeError, match="format version 2"):
        graph._c_csc_graph.__setstate__(state | {"version": 2})


def test_shared_memory_is_shared_and_ends_with_the_copy():
    graph, name = converted(typed_graph()), f"../a test {os.getpid()}"
    shared = graph.copy_to_shared_memory(name)
    opened = gb.load_from_shared_memory(name)
    assert_same(fields(opened), fields(graph))
    shared.indices[0] = 31
    assert opened.indices[0] == 31
    del shared
    with pytest.raises(RuntimeError, match="no graph named"):
        gb.load_from_shared_memory(name)


def test_a_fresh_process_opens_a_pickle_and_samples_without_torchdata(tmp_path):
    (tmp_path / "graph").write_bytes(pickle.dumps(gb.fused_csc_sampling_graph(*STOCK_FIELDS[:2])))
    code = """import sys; sys.modules["torchdata"] = None
import dgl_hip_ops, dgl, pickle, torch
print("pydantic" in sys.modules)
graph = pickle.loads(open("graph", "rb").read())
items = dgl.graphbolt.ItemSampler(dgl.graphbolt.ItemSet(torch.tensor([2]).int(), "seeds"), 1)
print(*[b.input_nodes.tolist() for b in dgl.graphbolt.DataLoader(items.sample_neighbor(graph, [-1]))])
print(sys.modules["torchdata"])"""
    assert python("-c", code, cwd=tmp_path).stdout.splitlines() == ["False", "[2, 0, 1]", "None"]


def test_a_typed_data_set_on_disk_feeds_a_pipeline(tmp_path, device):
    (tmp_path / "buys.csv").write_text("0,1\n2,1\n1,0\n")
    (tmp_path / "sold.csv").write_text("1,2\n")
    np.save(tmp_path / "x.npy", np.arange(3.0))
    np.save(tmp_path / "train.npy", np.array([1]))
    train_set = [{"type": "item", "data": [{"name": "seeds", "format": "numpy", "path": "train.npy"}]}]
    metadata = {
        "dataset_name": "shop",
        "graph": {
            "nodes": [{"type": "item", "num": 2}, {"type": "user", "num": 3}],
            "edges": [
                {"type": "user:buys:item", "format": "csv", "path": "buys.csv"},
                {"type": "item:sold:user", "format": "csv", "path": "sold.csv"},
            ],
        },
        "feature_data": [{"domain": "node", "type": "user", "name": "x", "format": "numpy", "path": "x.npy"}],
        "tasks": [{"name": "nodes", "train_set": train_set}],
    }
    (tmp_path / "metadata.yaml").write_text(yaml.dump(metadata))
    dataset = gb.OnDiskDataset(str(tmp_path)).load()
    assert dataset.all_nodes_set.names == ("seeds",)
    pipe = gb.ItemSampler(dataset.tasks[0].train_set, 1).copy_to(device).sample_neighbor(dataset.graph.to(device), [5])
    (batch,) = batches(pipe.fetch_feature(dataset.feature.to(device), {"user": ["x"]}))
    assert batch.node_features["user", "x"].tolist() == [[0], [2]]

    (tmp_path / "preprocessed/fused_csc_sampling_graph.pt").write_bytes(WRITTEN_BY_STOCK.read_bytes())
    assert_same(fields(gb.OnDiskDataset(str(tmp_path), force_preprocess=False).load().graph), STOCK_FIELDS)
