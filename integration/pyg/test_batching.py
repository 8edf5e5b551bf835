"""A Batch is the one that PyG makes."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.loader import DataLoader

import dgl_hip_ops

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|infer 'num_nodes')")


def ids(count, *shape, dtype=torch.int64):
    return torch.randint(max(count, 1), shape, dtype=dtype)


class Paired(Data):
    def __inc__(self, key, value, *args, **kwargs):
        return len(self.other) if key == "other_index" else super().__inc__(key, value, *args, **kwargs)


def typed(n, e, dtype=torch.int64, **users):
    data = HeteroData(user=users or {"x": torch.randn(n, 2)}, item={"num_nodes": n + 2}, y=torch.ones(1))
    data["user", "buys", "item"].update({"edge_index": ids(n, 2, e, dtype=dtype), "w": ids(9, e)})
    data["item", "user"].edge_index = ids(n, 2, e)
    data["item"].pick_index = ids(n, 3)
    return data


KINDS = {
    "molecule": lambda n, e: Data(ids(30, n), ids(n, 2, e), ids(4, e), torch.randn(1, 1), name="m", weight=0.5),
    "int32": lambda n, e: Data(torch.randn(n, 3), ids(n, 2, e, dtype=torch.int32), y=torch.tensor(e)),
    "mixed id types": lambda n, e: Data(num_nodes=n, edge_index=ids(n, 2, e, dtype=(torch.int32, torch.int64)[e % 2])),
    "mixed feature types": lambda n, e: Data(torch.ones(n, dtype=(torch.float32, torch.float64)[e % 2])),
    "mesh": lambda n, e: Data(pos=torch.randn(n, 3), face=ids(n, e, 3).T, root_index=torch.tensor(n), at_index=e),
    "stated nodes": lambda n, e: Data(torch.randn(n), ids(n, 2, e), num_nodes=n + 3),
    "inferred nodes": lambda n, e: Data(edge_index=ids(n, 2, e)),
    "no nodes to infer": lambda n, e: Data(y=torch.ones(1), root_index=ids(n, 1)),
    "varying order": lambda n, e: Data(
        **dict([("feat", torch.ones(n)), ("n_id", ids(n, e))][:: 1 - e % 2 * 2]), a_index=ids(n, 2)
    ),
    "flat when empty": lambda n, e: Data(torch.randn(n), ids(n, 2, e) if e else ids(n, 0)),
    "clusters": lambda n, e: Data(torch.randn(n), cluster_batch=ids(3, e + 1, 2), more={"a_index": ids(n, e)}),
    "EdgeIndex": lambda n, e: Data(torch.randn(n), EdgeIndex(ids(n, 2, e), sparse_size=(n, n))),
    "subclass": lambda n, e: Paired(torch.randn(n), ids(n, 2, e), other=torch.ones(e), other_index=ids(e, 2, 3)),
    "batches": lambda n, e: Batch.from_data_list([Data(torch.randn(n + 1), ids(n, 2, e))] * 2),
    "typed": typed,
    "typed vector": lambda n, e: typed(n, e).update(HeteroData({("user", "to", "user"): {"one_index": ids(n, e)}})),
    "typed int32": lambda n, e: typed(n, e, torch.int32),
    "typed without counts": lambda n, e: typed(n, e, node_age=torch.ones(n)),
}


def plain(value):
    if isinstance(value, torch.Tensor):
        return type(value), value.dtype, value.shape, torch.as_tensor(value.detach()).as_subclass(torch.Tensor).tolist()
    return [(key, plain(item)) for key, item in value.items()] if isinstance(value, dict) else value


def outcome(make):
    try:
        batch = make()
    except (RuntimeError, TypeError) as error:
        return type(error), str(error)
    stores = [plain(dict(store.items())) for store in batch.stores]
    return type(batch), stores, plain(batch._slice_dict), plain(batch._inc_dict)


def assert_as_pyg(make):
    ours = make()
    dgl_hip_ops.disable()
    try:
        assert ours == make()
    finally:
        dgl_hip_ops.enable()


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 5)), min_size=1, max_size=4))
def test_every_kind_of_graph_is_batched_as_by_pyg(sizes):
    lists = [[make(*size) for size in sizes] for make in KINDS.values()]
    assert_as_pyg(lambda: [outcome(lambda x=x: Batch.from_data_list(x, follow_batch=["edge_attr"])) for x in lists])


def test_a_replaced_rule_is_followed(monkeypatch):
    monkeypatch.setattr(Data, "__inc__", lambda *_: 100)
    assert Batch.from_data_list([Data(torch.zeros(1, dtype=torch.int64))] * 3).x.tolist() == [0, 100, 200]


@pytest.mark.parametrize("kind", ["molecule", "typed"])
def test_torch_is_not_called_for_each_graph(kind):
    def operations(count):
        graphs, called = [KINDS[kind](5, 4) for _ in range(count)], []

        class Counting(TorchDispatchMode):
            def __torch_dispatch__(self, function, types, args=(), kwargs=None):
                called.append(function)
                return function(*args, **(kwargs or {}))

        with Counting():
            Batch.from_data_list(graphs)
        return len(called)

    assert operations(9) == operations(3)


def test_a_workers_batches_are_pygs_and_come_by_value():
    names = ("molecule", "typed", "mixed feature types")
    items = [[KINDS[name](4, e) for name in names] + [Data(torch.ones(1 << 17))] for e in (2, 3)]

    def load():
        (batches,) = DataLoader(items, batch_size=2, num_workers=1)
        return batches

    assert_as_pyg(lambda: [outcome(lambda batch=batch: batch) for batch in load()])
    molecules, *_, large = load()
    assert not molecules.edge_index.is_shared()
    assert large.x.is_shared()
