"""A backward pass through a PyG layer on a small GPU graph stays on the caller's thread, as one through DGL's does."""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch_geometric.nn import GCNConv

from integration.helpers import backward_may_change_threads


def test_it_stays_on_a_gpu_while_the_result_is_kept(device):
    def loss_on(place):
        edge_index = torch.tensor([[0, 1], [1, 2]]).to(place)
        return GCNConv(2, 2).to(place)(torch.randn(3, 2).to(place), edge_index).sum()

    def train():
        with torch.autograd.set_multithreading_enabled(True):
            return [backward_may_change_threads(loss_on(place)) for place in (device, "cpu")]

    with ThreadPoolExecutor(1) as pool:  # there, no earlier test's result is still alive
        assert pool.submit(train).result() == [False, True]
