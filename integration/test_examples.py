"""Each example learns a small made-up task."""

import re

import numpy as np
import pytest
import torch

from dgl_hip_ops.cli import dataset
from integration.examples import full_graph, gin, graphsage, link_prediction, pyg_graphsage, rgcn
from integration.helpers import python


@pytest.fixture
def nodes_file(tmp_path):
    data = dataset.synthetic(400, 15, 4)
    data = data._replace(feat=data.feat + 4 * torch.eye(32)[data.label])
    np.savez(tmp_path / "nodes.npz", **{name: values.numpy() for name, values in data._asdict().items()})
    return str(tmp_path / "nodes.npz")


@pytest.mark.parametrize(
    ("example", "options", "least"),
    [
        (graphsage, [], 0.9),
        (graphsage, ["--graph", "uva"], 0.9),
        (graphsage, ["--graph", "host"], 0.9),
        (full_graph, ["--model", "gcn", "--steps", "100"], 0.9),
        (full_graph, ["--model", "gat"], 0.9),
        (link_prediction, [], 0.62),  # two edges in five are random, which caps it at 0.725
    ],
)
def test_on_a_graph_of_communities(device, nodes_file, example, options, least):
    assert example.main([nodes_file, "--device", str(device), "--steps", "40", *options]) > least


def test_pyg_on_a_graph_of_communities(device, nodes_file):
    test_on_a_graph_of_communities(device, nodes_file, pyg_graphsage, [], 0.9)


def test_rgcn(device, tmp_path):
    """Relation r leads to one of five nodes of its own."""
    relation = np.random.randint(20, size=3000)
    triples = {
        "src": np.random.randint(200, size=3000),
        "rel": relation,
        "dst": relation * 5 + np.random.randint(5, size=3000),
    }
    parts = {
        f"{part}_{name}": values[rows]
        for name, values in triples.items()
        for part, rows in (("train", slice(2500)), ("test", slice(2500, None)))
    }
    np.savez(tmp_path / "triples.npz", num_nodes=200, **parts)
    assert rgcn.main([str(tmp_path / "triples.npz"), "--device", str(device), "--steps", "100"]) > 0.85


def test_gin(device, tmp_path):
    """Paths against stars."""
    label, others = np.arange(20) % 2, np.arange(1, 6)
    src = np.concatenate([others * 0 if is_star else others - 1 for is_star in label])
    graphs = {
        "src": np.tile(others, 20),
        "dst": src,
        "num_nodes": [6] * 20,
        "num_edges": [5] * 20,
        "node_label": [0] * 120,
    }
    np.savez(tmp_path / "graphs.npz", graph_label=label, test_fold=np.arange(20) // 10, **graphs)
    assert gin.main([str(tmp_path / "graphs.npz"), "--device", str(device), "--steps", "100"]) == 1


TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
RANK = """
import dgl, torch
from tests.support.device import accelerator
from integration.helpers import random_graph

torch.distributed.init_process_group("gloo")
g, sampler = random_graph().to(accelerator()), dgl.dataloading.NeighborSampler([2])
loader = dgl.dataloading.DataLoader(g, g.nodes(), sampler, batch_size=4, shuffle=True, use_ddp=True)
seen = torch.cat([outputs for _, outputs, (block,) in loader if block.device == g.device]).cpu().bincount(minlength=30)
assert seen.sum() == 15
torch.distributed.all_reduce(seen)
assert seen.tolist() == [1] * 30
torch.distributed.destroy_process_group()  # or gloo may abort as Python ends
"""


def test_two_ranks_of_an_unchanged_program_split_the_seeds(tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    assert (
        python("-m", "dgl_hip_ops", "run", *TORCHRUN, tmp_path / "rank.py").stderr.count(
            "no call took a host round trip"
        )
        == 2
    )


def test_two_ranks_learn_one_model(nodes_file):
    """They share the GPU, if there is one."""
    done = python(*TORCHRUN, "-m", "integration.examples.distributed", nodes_file, "--backend", "gloo", "--steps", 30)
    first, second = map(float, re.findall(r"test accuracy: ([\d.]+)", done.stdout))
    assert first == second > 0.9
