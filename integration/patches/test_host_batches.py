"""A batch of CPU graphs is the one that stock DGL makes."""

import inspect
import sys

import dgl
import pytest
import torch
from dgl.frame import Frame
from hypothesis import given
from hypothesis import strategies as st

from integration.helpers import assert_same, random_graph, typed_graph

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
stock_batch = inspect.unwrap(dgl.batch)


def described(g):
    frames = g._node_frames + g._edge_frames
    names = (type(g), g.ntypes, g.canonical_etypes, g.idtype, g.formats(), [[*x.schemes.items()] for x in frames])
    sizes = [[*map(g.batch_num_nodes, g.ntypes)], [*map(g.batch_num_edges, g.canonical_etypes)]]
    return names, [g.formats("coo"), sizes]


def outcome(batch, graphs, *keys):
    try:
        return described(batch(graphs, *keys))
    except (dgl.DGLError, KeyError, RuntimeError) as error:
        return (type(error), str(error).splitlines()[0].split("] ")[-1]), []


def assert_as_stock(graphs, *keys):
    (names, values), (stock_names, stock_values) = (outcome(each, graphs, *keys) for each in (dgl.batch, stock_batch))
    assert names == stock_names
    assert_same(values, stock_values, tolerance=0)
    return bool(values)


def changed(g, change):
    change(g)
    return g


def without_rows_in_frames(g):
    g._edge_frames = [Frame({})]


GRAPHS = {
    "plain": lambda: random_graph(5, 9),
    "no edges": lambda: random_graph(3, 0),
    "no edge features": lambda: changed(random_graph(3, 0), lambda g: g.edata.clear()),
    "nothing": lambda: dgl.graph(([], [])),
    "a batch": lambda: stock_batch([random_graph(4, 3), random_graph(2, 5)]),
    "asked for its size": lambda: changed(random_graph(5, 9), lambda g: g.batch_size),
    "only edges in parts": lambda: changed(random_graph(5, 9), lambda g: g.set_batch_num_edges(torch.tensor([4, 5]))),
    "lazy features": lambda: random_graph().subgraph([4, 1, 7], store_ids=False),
    "a pending cast": lambda: dgl.to_double(random_graph().subgraph([4, 1, 7], store_ids=False)),
    "built from a CSC": lambda: random_graph(5, 9).formats("csc").formats(["coo", "csr", "csc"]),
}
MISFITS = {
    "int32": lambda: random_graph(5, 9, torch.int32),
    "one format": lambda: random_graph(5, 9).formats("csr"),
    "another feature": lambda: changed(random_graph(5, 9), lambda g: g.ndata.update(y=torch.ones(5))),
    "another name": lambda: changed(random_graph(5, 9), lambda g: g.ndata.update(y=g.ndata.pop("x"))),
    "another width": lambda: changed(random_graph(5, 9), lambda g: g.ndata.update(x=torch.ones(5, 2))),
    "another type": lambda: changed(random_graph(5, 9), lambda g: g.edata.update(w=torch.arange(9))),
    "frames without rows": lambda: changed(random_graph(5, 9), without_rows_in_frames),
    "sizes of another type": lambda: stock_batch([random_graph(4, 3)]).int(),
    "a block": lambda: dgl.to_block(random_graph(5, 9)),
    "other relations": typed_graph,
}
SELECTIONS = [(), (None, None), (["x"], []), (["x", "x"], ["w"]), (["y"], None), ("x",)]


@given(st.lists(st.sampled_from(list(GRAPHS)), min_size=1, max_size=4), st.sampled_from(SELECTIONS[:4]))
def test_any_mix_of_graphs_is_batched_as_by_stock(names, keys):
    assert_as_stock([GRAPHS[name]() for name in names], *keys)


@pytest.mark.parametrize("name", [*GRAPHS, *MISFITS])
def test_each_kind_of_graph_gives_stocks_result_or_error(name):
    make = (GRAPHS | MISFITS)[name]
    for keys in SELECTIONS:
        assert_as_stock([make(), make()], *keys)
        assert_as_stock((random_graph(5, 9), make()), *keys)
        assert_as_stock([make(), random_graph(5, 9)], *keys)


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
def test_heterogeneous_graphs_and_their_batches(idtype):
    graphs = [typed_graph(idtype), typed_graph(idtype).subgraph({"user": [1, 2]}, store_ids=False), typed_graph(idtype)]
    assert assert_as_stock(graphs)
    assert assert_as_stock([dgl.batch(graphs), typed_graph(idtype)], ["x"], None)


def test_changes_between_epochs_are_seen():
    graphs = [random_graph(5, 9) for _ in range(4)]
    dgl.batch(graphs)
    graphs[0].ndata["x"].data.add_(1)
    graphs[1].edata["w"] = torch.zeros(9)
    graphs[2].add_edges([0], [6])
    graphs[3].edges()[0].numpy()[:] = 4
    assert dgl.batch(graphs).edges()[0][-1] == 5 + 5 + 7 + 4
    assert assert_as_stock(graphs)


def test_a_feature_that_was_shrunk_in_place_is_refused():
    g = random_graph(5, 9)
    g.edata["w"].resize_(8)
    with pytest.raises(dgl.DGLError, match="18 rows, got 16"):
        dgl.batch([g, g])


def test_the_number_of_threads_is_left_as_it_was():
    before = dgl.utils.get_num_threads()
    dgl.utils.set_num_threads(3)
    dgl.batch([random_graph()])
    with pytest.raises(dgl.DGLError, match="same index dtype"):
        dgl.batch([random_graph(), random_graph(idtype=torch.int32)])
    after = dgl.utils.get_num_threads()
    dgl.utils.set_num_threads(before)
    assert after == 3


def test_gradients_reach_each_graphs_features():
    graphs = [random_graph(2, 1), random_graph(3, 1)]
    leaves = [g.ndata["x"].requires_grad_() for g in graphs]
    weights = torch.randn(5, 4)
    (dgl.batch(graphs).ndata["x"] * weights).sum().backward()
    assert_same([x.grad for x in leaves], weights.split([2, 3]))


@pytest.mark.parametrize("make", [random_graph, typed_graph])
def test_no_function_is_called_for_each_graph(make):
    def calls(graphs):
        events = []
        sys.setprofile(lambda frame, event, _: events.append(event))
        dgl.batch(graphs)
        sys.setprofile(None)
        return events.count("call")

    graphs = [make() for _ in range(8)]
    assert calls(graphs) <= calls(graphs[:2]) + 5


def with_views(graphs):
    g, pair = dgl.batch(graphs), torch.zeros(4)
    return g, pair, pair[2:], torch.ones(3, dtype=torch.bfloat16), torch.ones(0, 2), torch.ones(1 << 18)


def test_a_workers_small_tensors_come_by_value_unless_they_share_memory():
    graphs = [typed_graph() for _ in range(3)]
    (found,) = torch.utils.data.DataLoader(graphs, batch_size=3, collate_fn=with_views, num_workers=1)
    assert_same(found, with_views(graphs), tolerance=0)
    g, pair, half, *_, large = found
    assert_same(described(g)[1], described(stock_batch(graphs))[1])
    assert not g.nodes["user"].data["x"].is_shared()
    assert large.is_shared()
    half += 1
    assert pair.tolist() == [0, 0, 1, 1]
