import pytest
import torch

from dgl_hip_ops.primitives.farthest_points import farthest_points


def variants(tuning):
    return [{"BLOCK": tuning.farthest_points_block, "scalar_t": kind} for kind in ("float", "double")]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_by_hand(device, dtype):
    clouds = torch.tensor([[0, 10, 4, torch.nan, 6], [1, 1, 1, 1, 2]], dtype=dtype, device=device)[..., None]
    assert farthest_points(clouds, torch.tensor([0, 1], device=device), 4).tolist() == [[0, 1, 2, 4], [1, 4, 0, 0]]
