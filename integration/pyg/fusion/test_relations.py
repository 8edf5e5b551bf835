"""An edge_index is sorted once, and what is remembered of it never outlasts its values or the tensor."""

import weakref

import pytest
import torch
from torch_geometric.nn.conv import gcn_conv
from torch_geometric.utils import remove_self_loops

from dgl_hip_ops import fuse
from dgl_hip_ops.graph.formats import adjacency
from dgl_hip_ops.primitives.common.sparse import DST, SRC
from dgl_hip_ops.pyg.relations import relation_of
from dgl_hip_ops.replay.recorder import Recorder
from integration.pyg.fusion.helpers import NODES, random_edge_index
from tests.support.device import accelerator, count_waits

SHAPE = 7, 5


@pytest.fixture
def edge_index():
    return torch.stack([torch.randint(count, (41,)) for count in SHAPE]).to(accelerator())


def degrees(edge_index):
    return relation_of(edge_index, SHAPE).degrees(DST)


def assert_current(found, edge_index):
    assert found.tolist() == edge_index[1].cpu().bincount(minlength=SHAPE[DST]).tolist()


@pytest.mark.parametrize("inference", [False, True])
def test_equal_ids_give_the_same_relation_after_one_wait(edge_index, inference):
    with torch.inference_mode(inference and edge_index.is_cuda):  # the simulated device has no views there
        edge_index = edge_index.clone()
        first = relation_of(edge_index, SHAPE)
    assert relation_of(edge_index, SHAPE) is first and not first.ids(SRC).is_inference()
    assert count_waits(edge_index.device, lambda: relation_of(edge_index, SHAPE)) == 1


@pytest.mark.parametrize("write", [lambda ids: ids[1].fill_(2), lambda ids: ids.data[1].fill_(2)])
def test_a_write_is_seen(edge_index, write):
    degrees(edge_index)
    write(edge_index)
    assert_current(degrees(edge_index), edge_index)


@pytest.mark.parametrize("bad", [-1, SHAPE[DST], 2**32])
def test_an_id_out_of_range_gives_no_relation(edge_index, bad):
    edge_index[1, 3] = 0
    degrees(edge_index)
    edge_index[1, 3] = bad
    assert relation_of(edge_index, SHAPE) is None


def test_a_later_wait_sees_the_ids_as_they_were(edge_index):
    degrees(edge_index)
    edge_index.data[1].fill_(2)
    given, found = edge_index.clone(), []
    assert not count_waits(edge_index.device, lambda: found.append(relation_of(edge_index, SHAPE, False, True)))
    edge_index[1, 0] = -1
    assert_current(found[0].degrees(DST), given)
    with pytest.raises(IndexError, match="negative"):
        relation_of(edge_index, SHAPE, False, True).degrees(DST)


def test_edges_that_come_grouped_are_not_sorted(edge_index, monkeypatch):
    edge_index = edge_index[:, edge_index[1].argsort()]
    monkeypatch.delattr(adjacency, "coo_to_csr")
    assert_current(degrees(edge_index), edge_index)


def test_the_formats_are_freed_with_the_tensor(edge_index):
    relation = weakref.ref(relation_of(copy := edge_index.clone(), SHAPE))
    assert relation()
    del copy
    assert not relation()


def test_a_chain_of_graphs_is_not_kept_by_its_first(edge_index):
    latest, relations = edge_index, weakref.WeakSet()
    for _ in range(20):
        latest = remove_self_loops(latest)[0]
        relations.add(relation_of(latest, SHAPE))
    assert len(relations) <= 9


def test_a_replay_reads_the_ids_anew(edge_index):
    if not edge_index.is_cuda:
        import tests.support.recorder  # noqa: F401 (it puts the imitation under the recorder)
    degrees(edge_index)
    replay, found = Recorder(edge_index.device).record(lambda: degrees(edge_index))
    edge_index[1].fill_(2)
    replay()
    assert_current(found, edge_index)


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_gcn_norm_is_remembered_and_gives_copies_that_follow_each_write(flow, monkeypatch):
    edge_index, calls, add_loops = random_edge_index(), [], gcn_conv.add_remaining_self_loops
    monkeypatch.setattr(gcn_conv, "add_remaining_self_loops", lambda *args: calls.append(1) or add_loops(*args))
    for write, nodes, computes in ((False, NODES, 1), (False, NODES, 0), (True, NODES, 1), (False, NODES + 1, 1)):
        if write:
            edge_index.data.copy_(random_edge_index())
        expected = fuse(False)(gcn_conv.gcn_norm)(edge_index, None, nodes, flow=flow)
        calls.clear()
        found = gcn_conv.gcn_norm(edge_index, None, nodes, flow=flow)
        assert all(map(torch.equal, found, expected)) and len(calls) == computes
        for values in found:
            values.zero_()
    kept = weakref.ref(edge_index)
    del edge_index
    assert kept() is None
