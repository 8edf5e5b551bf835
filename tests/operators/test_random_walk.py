import torch

from dgl_hip_ops.operators.random_walk import Steps, random_walk
from tests.support.variants import combinations


def variants(tuning):
    return combinations(BLOCK=tuning.walk_block)


def test_walks_down_a_path_are_padded_after_its_end(device):
    indptr, indices, edge_ids = (torch.tensor(ids, device=device) for ids in ([0, 1, 2, 2], [1, 2], [1, 0]))
    steps = Steps([indptr] * 3, [indices] * 3, [edge_ids] * 3, [None] * 3, [0.0] * 3)
    nodes, edges = random_walk(steps, torch.tensor([0, 2], device=device), 7)
    assert (nodes.tolist(), edges.tolist()) == ([[0, 1, 2, -1], [2, -1, -1, -1]], [[1, 0, -1], [-1, -1, -1]])
