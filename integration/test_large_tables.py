"""On ROCm, pinning moves a large feature. Its owner and the user still hold one tensor."""

import dgl.graphbolt as gb
import pytest
import torch

from dgl_hip_ops.runtime import host_memory
from integration.helpers import assert_same, random_graph


def pinned_in_a_graph(table):
    g = random_graph()
    g.ndata["x"] = table
    return g.pin_memory_().ndata["x"]


@pytest.mark.parametrize("pinned", [pinned_in_a_graph, lambda x: gb.TorchBasedFeature(x).pin_memory_()._tensor])
def test_a_large_feature_is_moved(device, monkeypatch, pinned):
    table, memory = torch.randn(30, 9), torch.empty(30, 9, pin_memory=device.type == "cuda")
    expected = table.clone()
    monkeypatch.setattr(torch.version, "hip", "7.14")
    monkeypatch.setattr(host_memory, "LARGE_BYTES", table.nbytes)
    monkeypatch.setattr(host_memory, "_allocate", lambda size: memory.untyped_storage())
    assert pinned(table).data_ptr() == table.data_ptr() == memory.data_ptr()
    assert_same(table, expected)
