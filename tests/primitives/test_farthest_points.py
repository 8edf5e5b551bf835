import pytest
import torch

from dgl_hip_ops.primitives.farthest_points import farthest_points
from dgl_hip_ops.primitives.offsets import running_sum


def variants(tuning):
    return [{"BLOCK": tuning.farthest_points_block, "scalar_t": kind} for kind in ("float", "double")]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_by_hand(device, dtype):
    clouds = torch.tensor([[0, 10, 4, torch.nan, 6], [1, 1, 1, 1, 2]], dtype=dtype, device=device)[..., None]
    offsets, starts, picks = (torch.tensor(ids, device=device) for ids in ([0, 5, 10], [0, 1], [0, 4, 8]))
    assert farthest_points(clouds.flatten(0, 1), offsets, starts, picks, 8).tolist() == [0, 1, 2, 4, 6, 9, 5, 5]


def test_clouds_of_unequal_size(device):
    sizes, picks, starts = [600, 0, 1, 33, 40, 7], [5, 0, 1, 33, 9, 0], [599, 0, 0, 7, 39, 0]
    points, expected = torch.randint(9, (sum(sizes), 3)).float(), []
    offsets, pick_offsets = (running_sum(torch.tensor(counts)) for counts in (sizes, picks))
    for cloud, first, count, start in zip(points.split(sizes), offsets.tolist(), picks, starts, strict=False):
        distances, chosen = (cloud[:, None] - cloud).square().sum(2), [start]
        while len(chosen) < count:
            chosen.append(int(distances[chosen].amin(0).argmax()))
        expected += [first + position for position in chosen[:count]]
    arguments = (tensor.to(device) for tensor in (points, offsets, torch.tensor(starts), pick_offsets))
    assert farthest_points(*arguments, sum(picks)).tolist() == expected
