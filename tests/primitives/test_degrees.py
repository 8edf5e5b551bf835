import torch

from dgl_hip_ops.primitives.degrees import degrees, divide_by_degrees
from tests.support.variants import SCALAR_TYPES, combinations


def variants(tuning):
    return combinations(scalar_t=SCALAR_TYPES)


def test_by_hand(device):
    indptr = torch.tensor([0, 2, 2, 6], device=device)
    assert degrees(indptr).tolist() == [2, 0, 4]
    assert divide_by_degrees(torch.full((3, 2), 8.0, device=device), indptr).tolist() == [[4, 4], [8, 8], [2, 2]]


def test_a_degree_that_a_half_cannot_hold(device):
    values = torch.tensor([4096], dtype=torch.float16, device=device)
    assert divide_by_degrees(values, torch.tensor([0, 2**17], device=device)).tolist() == [1 / 32]
