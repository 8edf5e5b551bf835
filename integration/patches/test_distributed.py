"""DistDGL, with the model on a GPU."""

import re

import dgl
import numpy as np
import pytest
import torch
from dgl import distributed

from dgl_hip_ops.cli import dataset
from dgl_hip_ops.plugin.patches.distributed import machines as dist_machines
from integration.examples import dist_graph
from integration.helpers import assert_same, random_graph
from tests.support.tools import ROOT


@pytest.fixture
def lone_trainer(tmp_path, monkeypatch):
    """A graph in DGL's standalone mode, which has one partition and no server."""
    monkeypatch.setenv("DGL_DIST_MODE", "standalone")
    distributed.partition_graph(random_graph(), "lone", 1, tmp_path)
    distributed.initialize("")
    yield distributed.DistGraph("lone", part_config=str(tmp_path / "lone.json"))
    distributed.exit_client()


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_a_dist_tensor_takes_ids_and_values_from_a_gpu(lone_trainer, device, dtype):
    ids, values = torch.tensor([5, 0, 2, 0], dtype=dtype).to(device)[::2], torch.randn(2, 4)
    lone_trainer.ndata["x"][ids] = values.to(device)
    assert_same(lone_trainer.ndata["x"][ids], values)
    assert lone_trainer.get_partition_book().nid2partid(ids).tolist() == [0, 0]


@pytest.mark.parametrize("optimizer_class", [distributed.optim.SparseAdam, distributed.optim.SparseAdagrad])
def test_an_embedding_learns_the_same_on_a_gpu(lone_trainer, device, optimizer_class, tmp_path):
    def train(name, place):
        embedding = distributed.DistEmbedding(30, 4, name)
        optimizer = optimizer_class([embedding], lr=0.1)
        for ids in torch.tensor([[1, 2, 2], [2, 7, 1]]):
            optimizer.zero_grad()
            (embedding(ids.to(place), place) - 1).square().sum().backward()
            optimizer.step()
        return embedding.weight[torch.arange(30)]

    learnt = train("on_gpu", device)
    assert learnt.any(1).nonzero().flatten().tolist() == [1, 2, 7]
    assert_same(learnt, train("on_cpu", torch.device("cpu")))


def test_a_loader_makes_blocks_for_a_gpu(lone_trainer, device):
    sampler = dgl.dataloading.NeighborSampler([-1])
    ((inputs, _, (block,)),) = dgl.dataloading.DistNodeDataLoader(
        lone_trainer, torch.arange(30), sampler, batch_size=30
    )
    sums = dgl.ops.copy_u_sum(block.to(device), lone_trainer.ndata["x"][inputs].to(device))
    assert_same(sums, dgl.ops.copy_u_sum(lone_trainer.local_partition, lone_trainer.ndata["x"][torch.arange(30)]))


@pytest.mark.parametrize(
    ("hosts", "rank", "machine", "suffix"),
    [("LL", 0, 0, ""), ("LL", 2, 1, "@1"), ("LL", None, 0, ""), ("RL", 0, 1, ""), ("RL", 3, 1, ""), ("RR", 3, 0, "")],
)
def test_only_machines_that_share_a_host_are_told_apart(monkeypatch, hosts, rank, machine, suffix):
    """L is this host, and R another. Nothing connects to either."""
    monkeypatch.setattr(dist_machines, "_suffix", None)
    monkeypatch.setattr(distributed.rpc_client, "local_ip4_addr_list", lambda: {"L"})
    monkeypatch.setattr("os.environ", {} if rank is None else {"RANK": str(rank), "WORLD_SIZE": "4"})
    namebook = {number: [number, host, 30050, 1] for number, host in enumerate(hosts)}
    assert (distributed.rpc_client.get_local_machine_id(namebook), dist_machines._suffix) == (machine, suffix)


def test_two_servers_and_two_trainers_on_loopback_learn_one_model(tmp_path, monkeypatch, capfd):
    data = dataset.synthetic(400, 15, 4)
    data = data._replace(feat=data.feat + 4 * torch.eye(32)[data.label])
    np.savez(tmp_path / "nodes.npz", **{name: values.numpy() for name, values in data._asdict().items()})
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    dist_graph.main([str(tmp_path / "nodes.npz"), "--embedding", "--steps", "20"])
    output = capfd.readouterr().out
    assert sorted(re.findall(r"Machine \((\d)\)", output)) == ["0", "1"]
    first, second = map(float, re.findall(r"test accuracy: ([\d.]+)", output))
    assert first == second > 0.9


def test_the_example_refuses_a_second_job_until_the_first_has_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(dist_graph, "GRAPH_NAME", tmp_path.name)  # the test above may be running
    missing = [str(tmp_path / "nodes.npz")]
    with dist_graph.only_job_on_this_host(), pytest.raises(SystemExit, match="already running"):
        dist_graph.main(missing)
    with pytest.raises(FileNotFoundError):
        dist_graph.main(missing)
