"""Models with a reduce function of their own replay."""

import dgl
import pytest
import torch

from integration.capture.helpers import molecules, train_both
from integration.helpers import random_graph
from integration.mailbox.test_programs import Attention, dgn, pna


@pytest.mark.parametrize(
    "make", [Attention, lambda: pna(["mean", "max", "min", "var"]), dgn], ids=["own", "PNA", "DGN"]
)
def test_batches_replay(device, make):
    assert train_both(make(), molecules(device), device).replays == 3


def test_blocks_replay(device):
    g = random_graph(60, 150).to(device)
    sampler, seeds = dgl.dataloading.NeighborSampler([3]), [torch.randperm(60)[:20].to(device) for _ in range(6)]
    blocks = [sampler.sample_blocks(g, ids)[2][0] for ids in seeds]
    assert train_both(Attention(), [(x, x.srcdata["x"]) for x in blocks], device).replays >= 2
