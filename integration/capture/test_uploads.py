"""A recording holds no copy from the host: up to torch 2.10 that is no error, and its replays read freed memory."""

import dgl
import pytest
import torch

from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.runtime.streams import to_device
from integration.helpers import assert_same, star
from tests.support.device import recorded


def nearest(g):
    return g.edges()[0], g.batch_num_nodes(), g.batch_num_edges()


def test_neighbours_in_clouds_of_one_size_are_replayed(kernel_device):
    x = torch.randn(2, 9, 3).to(kernel_device)
    replay, found = recorded(lambda: nearest(dgl.knn_graph(x, 3)), x.device)
    x.normal_()
    replay()
    assert_same(found, nearest(dgl.knn_graph(x, 3)))


def test_segments_whose_lengths_are_on_the_host_are_replayed(kernel_device):
    x, weights, lengths = torch.randn(9, 3), torch.randn(3, 3, 2), torch.tensor([2, 3, 4])
    x, weights = x.to(kernel_device), weights.to(kernel_device)
    replay, found = recorded(lambda: dgl.ops.segment_mm(x, weights, lengths), x.device)
    x.normal_()
    replay()
    assert_same(found, dgl.ops.segment_mm(x, weights, lengths))


UPLOADS = {
    "clouds of several sizes": lambda g, x: dgl.segmented_knn_graph(x, 2, [4, 5]),
    "a graph": lambda g, x: star(3, x.device),
    "a batch": lambda g, x: dgl.batch([g, g]),
}


@pytest.mark.parametrize("name", UPLOADS)
def test_any_other_upload_is_refused(kernel_device, name):
    g, x = star(3, kernel_device), torch.randn(9, 3).to(kernel_device)
    with pytest.raises(CannotReplayError, match="copies from the host"):
        recorded(lambda: UPLOADS[name](g, x), x.device)
    assert UPLOADS[name](g, x).device == x.device


@pytest.mark.gpu
def test_an_upload_from_pinned_memory_is_refused(device):
    values = torch.ones(3).pin_memory()
    with pytest.raises(CannotReplayError, match="copies from the host"):
        recorded(lambda: to_device(values, device), device)
