"""GPU graphs as stored data."""

import copy
import io
import pickle
import pickletools
from pathlib import Path

import dgl
import pytest
import torch

from dgl_hip_ops import ops
from dgl_hip_ops.plugin import stored
from integration.helpers import assert_same, random_graph, typed_graph


def saved_and_loaded(g, **options):
    file = io.BytesIO()
    torch.save(g, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False, **options)


def sampled_block(g):
    return dgl.dataloading.NeighborSampler([2, 2]).sample(g, g.nodes()[:3])[2][1]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g)), saved_and_loaded])
@pytest.mark.parametrize(
    "make",
    [
        lambda device: typed_graph(torch.int32).to(device),
        lambda device: random_graph().to(device).formats("csc"),
        lambda device: dgl.batch([random_graph(), random_graph(3, 0)]).to(device),
        lambda device: sampled_block(random_graph().to(device)),
    ],
)
def test_a_copy_is_whole(device, make, duplicate):
    g = make(device)
    other = duplicate(g)
    assert (other.idtype, other.batch_size, other._graph.graph.allowed) == (
        g.idtype,
        g.batch_size,
        g._graph.graph.allowed,
    )
    assert_same(other, g, device)


@pytest.mark.gpu
def test_it_loads_on_the_cpu(device):
    g = typed_graph()
    assert_same(saved_and_loaded(g.to(device), map_location="cpu"), g, torch.device("cpu"))


def test_save_graphs(device, tmp_path):
    graphs, path = [random_graph(), typed_graph()], str(tmp_path / "graphs.bin")
    dgl.save_graphs(path, [g.to(device) for g in graphs], {"label": torch.arange(2, device=device)})
    assert_same(dgl.load_graphs(path), [graphs, {"label": torch.arange(2)}])


def version_1(device):
    """As release 0.1.0 writes it. This must keep loading."""

    def arrays(*lists):
        return [torch.tensor(values, device=device) for values in lists]

    relations = [
        {"source": 0, "destination": 1, "format": "coo", "arrays": arrays([2, 0], [1, 1])},
        {"source": 1, "destination": 1, "format": "csc", "arrays": arrays([0, 1, 2], [1, 0], [1, 0])},
    ]
    return {"version": 1, "node_counts": [3, 2], "formats": ["coo", "csc"], "relations": relations}


@pytest.mark.parametrize("on_cpu", [False, True])
def test_version_1_loads(device, on_cpu):
    index = stored.restore(version_1("cpu" if on_cpu else device))
    assert [[ids.tolist() for ids in index.edges(etype, "eid")[:2]] for etype in (0, 1)] == [
        [[2, 0], [1, 1]],
        [[0, 1], [1, 0]],
    ]
    assert (index.num_nodes(0), index.ctx.device_type) == (3, 1 if on_cpu else 2)


def test_the_state_is_plain_and_names_one_function_of_ours(device):
    index = stored.restore(version_1(device))
    assert str(stored.state_of(index.graph)) == str(version_1(device))
    names = [value for _, value, _ in pickletools.genops(pickle.dumps(index, 2)) if "dgl" in str(value)]
    assert names == ["dgl_hip_ops.plugin.stored restore"]


def test_a_later_version_and_a_damaged_state_are_refused(device):
    with pytest.raises(ValueError, match="format version 2"):
        stored.restore(version_1(device) | {"version": 2})
    with pytest.raises(ValueError, match="src holds 2"):
        stored.restore(version_1(device) | {"node_counts": [2, 2]})


RELEASED = Path(__file__).with_name("released")  # written by the first release, with the graphs on a GPU


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_released_graphs_load_whole(where):
    graphs = torch.load(RELEASED / "graphs.pt", map_location="cpu" if where == "cpu" else None, weights_only=False)
    edges = {name: [ids.tolist() for ids in g.formats("coo").edges(etype=g.etypes[0])] for name, g in graphs.items()}
    assert edges == {
        **{name: [[2, 0, 0, 3], [1, 1, 2, 0]] for name in ("plain", "csc", "pinned")},
        "typed": [[1, 0], [2, 2]],
        "batch": [[2, 0, 0, 3, 7, 5, 5, 8], [1, 1, 2, 0, 6, 6, 7, 5]],
        "block": [[1, 2], [0, 0]],
    }
    assert graphs["csc"].formats() == {"created": ["csc"], "not created": []}
    assert (graphs["typed"].idtype, graphs["block"].srcdata[dgl.NID].tolist()) == (torch.int32, [1, 2, 0])
    assert (dgl.sum_edges(graphs["batch"], "w").tolist(), graphs["batch"].device.type) == ([8, 8], where)


def test_released_matrices_load_whole():
    matrices = pickle.loads((RELEASED / "matrices.pkl").read_bytes())
    for csr in (ops.coo_to_csr(matrices["coo"]), matrices["csr"]):
        assert [ids.tolist() for ids in (csr.indptr, csr.indices, csr.data)] == [[0, 2, 2, 3], [1, 2, 1], [1, 2, 0]]
