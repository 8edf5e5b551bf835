"""The edits of DGL's own Python: the right result of each."""

import json
import sys
import types
import warnings

import dgl
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from dgl import dataloading, nn

from integration.helpers import assert_same, random_graph, star


@pytest.fixture
def raw_dir(tmp_path, monkeypatch):
    """For a data set's files. Nothing can be downloaded."""
    monkeypatch.setattr(dgl.data.DGLDataset, "_download", lambda dataset: None)
    return tmp_path


def test_tu_labels_become_classes(raw_dir, monkeypatch):
    files = {"A": "1,2\n3,4", "graph_indicator": "1\n1\n2\n2", "graph_labels": "1\n-1", "node_attributes": ".5\n" * 4}
    for name, text in files.items():
        (raw_dir / name).write_text(text)
    monkeypatch.setattr(dgl.data.TUDataset, "_file_path", lambda dataset, name: raw_dir / name)
    data = dgl.data.TUDataset("toy", raw_dir=str(raw_dir))
    assert (data.num_classes, [int(label) for _, label in data]) == (2, [1, 0])
    assert dgl.data.utils.loadtxt(raw_dir / "A", ",").flags.writeable


def test_ppi_reads_links(raw_dir, monkeypatch):
    monkeypatch.setattr(dgl.data.PPIDataset, "save_path", str(raw_dir))
    links = [{"source": 0, "target": 1}, {"source": 2, "target": 3}]
    graph = {"directed": False, "multigraph": False, "nodes": [{"id": node} for node in range(4)], "links": links}
    (raw_dir / "test_graph.json").write_text(json.dumps(graph))
    for name, values in {"labels": np.eye(4), "feats": np.eye(4), "graph_id": [23, 23, 24, 24]}.items():
        np.save(raw_dir / f"test_{name}.npy", values)
    assert [(g.num_nodes(), g.num_edges()) for g in dgl.data.PPIDataset("test", str(raw_dir))] == [(2, 2), (2, 2)]


def test_peptides_have_their_labels(raw_dir, monkeypatch):
    monkeypatch.setitem(sys.modules, "ogb.utils", types.SimpleNamespace(smiles2graph=None))  # only a default
    peptides = pytest.importorskip("dgl.data.lrgb", reason="new in DGL 2").PeptidesStructuralDataset
    columns = [f"{name}_{axis}" for name in ("Inertia_mass", "Inertia_valence", "length") for axis in "abc"]
    table = dict.fromkeys([*columns, "Spherocity", "Plane_best_fit"], (1.0, 2.0, 3.0))
    pd.DataFrame({"smiles": "C", **table}).to_csv(raw_dir / "table.csv")
    monkeypatch.setattr(peptides, "raw_data_path", raw_dir / "table.csv")
    atom = {"edge_index": np.zeros((2, 1), int), "edge_feat": np.ones((1, 1)), "node_feat": np.ones((1, 1))}
    data = peptides(str(raw_dir), smiles2graph=lambda smiles: atom | {"num_nodes": 1})
    assert data.labels.tolist() == [[value] * 11 for value in (-1, 0, 1)]


@pytest.mark.parametrize("fmt", ["csr", "csc", "coo"])
def test_a_sparse_array_is_taken_as_a_sparse_matrix_is(device, fmt):
    array = nx.adjacency_matrix(nx.gn_graph(6, seed=0)).asformat(fmt)
    matrix = getattr(scipy.sparse, f"{fmt}_matrix")(array)
    assert_same(dgl.from_scipy(array, "w", device=device), dgl.from_scipy(matrix, "w"), device)
    assert_same(*(dgl.bipartite_from_scipy(each, "u", "e", "v") for each in (array, matrix)))
    with pytest.raises(dgl.DGLError, match="from_scipy"):
        dgl.graph(array)


def test_networkx_edge_ids_may_be_arrays_of_one_value():
    g = nx.DiGraph([(0, 2, {"id": np.array([1])}), (1, 2, {"id": 0})])
    nx.set_node_attributes(g, {0: 0, 1: 0, 2: 1}, "bipartite")
    assert dgl.from_networkx(g, edge_id_attr_name="id").edges()[0].tolist() == [1, 0]
    assert dgl.bipartite_from_networkx(g, "u", "e", "v", edge_id_attr_name="id").edges()[0].tolist() == [1, 0]


def test_a_block_can_be_cloned(device):
    for block in (dgl.to_block(star(3, "cpu")), dgl.to_block(star(3, device))):
        assert_same(block.clone(), block)
        assert (block.clone().num_src_nodes(), block.clone().num_dst_nodes()) == (4, 1)


def test_one_of_several_missing_edges_is_named(device):
    with pytest.raises(dgl.DGLError, match=r"\(0, 1\) does not form"):
        star(2, device).edge_ids([0, 0], [1, 2])


def test_edges_are_reordered_by_a_list(device):
    g = dgl.reorder_graph(star(3, device), edge_permute_algo="custom", permute_config={"edges_perm": [2, 0, 1]})
    assert g.edges()[0].tolist() == [3, 1, 2]


@pytest.mark.filterwarnings("ignore:Dataloader CPU affinity")
@pytest.mark.parametrize(("count", "drop_last", "kept"), [(8, False, 8), (9, False, 9), (11, True, 10)])
def test_workers_keep_the_order(count, drop_last, kept):
    options = {"batch_size": 2, "num_workers": 2, "drop_last": drop_last}
    loader = dataloading.DataLoader(star(11, "cpu"), torch.arange(count), dataloading.NeighborSampler([1]), **options)
    assert torch.cat([seeds for _, seeds, _ in loader]).tolist() == list(range(kept))


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(("mode", "budget"), [("node", 50), ("edge", 50), ("walk", (50, 3))])
def test_saint_samples_on_the_graphs_device(device, idtype, mode, budget):
    subgraph = dataloading.SAINTSampler(mode, budget, output_device=device).sample(star(2, device, idtype), None)
    assert (subgraph.device, subgraph.ndata[dgl.NID].tolist(), subgraph.num_edges()) == (device, [0, 1, 2], 2)


def test_saint_draws_edges_by_their_degrees(device):
    """The lone edge weighs 2, and each of the four edges into one node weighs 1.25."""
    g, sampler = dgl.graph(([5, 1, 2, 3, 4], [6, 0, 0, 0, 0])).to(device), dataloading.SAINTSampler("edge", 1)
    assert sum(6 in sampler.edge_sampler(g).tolist() for _ in range(300)) == pytest.approx(300 * 2 / 7, abs=24)


def test_clusters_are_cut_from_a_gpu_graph(device, tmp_path):
    g = random_graph()
    with warnings.catch_warnings():
        warnings.simplefilter("error", DeprecationWarning)
        sampler = dataloading.ClusterGCNSampler(g, 3, str(tmp_path / "parts"))
    assert_same(sampler.sample(g.to(device), torch.tensor([2, 0])), sampler.sample(g, torch.tensor([2, 0])), device)


def test_labor_excludes_a_list_of_edges(device):
    frontier, _ = dgl.sampling.sample_labors(star(3, device), [0], 5, exclude_edges=[0, 2])
    assert frontier.edata[dgl.EID].tolist() == [1]


def test_the_smallest_graphs_have_a_largest_eigenvalue(device):
    graphs = [dgl.from_networkx(nx.complete_graph(count), device=device) for count in (1, 2, 3)]
    assert dgl.laplacian_lambda_max(dgl.batch(graphs)) == pytest.approx([1, 2, 1.5])


def test_points_may_be_integers(device):
    g = nn.KNNGraph(1)(torch.tensor([[0], [1], [5]], device=device), exclude_self=True)
    assert [ids.tolist() for ids in g.edges()] == [[1, 0, 1], [0, 1, 2]]


def test_dense_cheb_conv_finds_its_largest_eigenvalue(device):
    layer, triangle, x = nn.DenseChebConv(2, 2, 3).to(device), (1 - torch.eye(3)).to(device), torch.randn(3, 2)
    assert_same(layer(triangle, x.to(device)), layer(triangle, x.to(device), 1.5))


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "EdgeGATConv"])
def test_attention_with_a_residual_takes_a_block_without_destinations(device, name):
    block = dgl.create_block(([], []), num_src_nodes=2, num_dst_nodes=0).to(device)
    has_edge_features = name == "EdgeGATConv"
    layer = getattr(nn, name)(*[4] * (1 + has_edge_features), 3, 2, residual=True).to(device)
    out = layer(block, torch.ones(2, 4, device=device), *[torch.ones(0, 4, device=device)] * has_edge_features)
    out.sum().backward()
    assert (out.shape, layer.res_fc.weight.grad.count_nonzero()) == ((0, 2, 3), 0)


@pytest.mark.parametrize(
    ("make", "edge_input"),
    [
        (lambda: nn.PNAConv(1, 3, ["mean", "max"], ["identity", "amplification"], 2.5), torch.ones(1, 1)),
        (lambda: nn.GatedGraphConv(1, 3, 2, 2), torch.tensor([1])),
        (lambda: nn.AtomicConv(*torch.ones(3, 2), torch.tensor([1.0, 2, 3])), torch.ones(1, 1)),
    ],
    ids=["PNAConv", "GatedGraphConv", "AtomicConv"],
)
def test_nodes_of_a_graph_without_edges_are_as_any_isolated_nodes(device, make, edge_input):
    layer, x = make().eval(), torch.tensor([[1.0], [2], [3]])
    expected = layer(dgl.graph(([2], [2])), x, edge_input)[:2]
    bare = dgl.graph(([], []), num_nodes=3).to(device)
    out = layer.to(device)(bare, x.to(device), edge_input[:0].to(device))
    assert_same(out[:2], expected, device)
    assert out.requires_grad
