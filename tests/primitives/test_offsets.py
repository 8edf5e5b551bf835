import pytest
import torch

from dgl_hip_ops.primitives.offsets import offsets
from tests.support.variants import combinations


def variants(tuning):
    return combinations()


def test_by_hand(device):
    assert offsets(torch.tensor([2, 0, 3], device=device), 4).tolist() == [0, 2, 2, 5]


@pytest.mark.parametrize("bad", [-1, 4])
@pytest.mark.parametrize("count", [1, 5000])
def test_a_length_out_of_range_is_named_by_the_total(device, count, bad):
    lengths = torch.ones(count, dtype=torch.int32, device=device)
    lengths[0] = bad
    assert offsets(lengths, 4)[-1].item() == -1
