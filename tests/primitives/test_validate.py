import torch

from dgl_hip_ops.primitives.validate import IdStats, id_stats
from tests.support.device import tune
from tests.support.variants import combinations


def variants(tuning):
    return combinations()


def test_by_hand(device):
    arrays = [torch.tensor(ids, dtype=torch.int64, device=device) for ids in ([0, 3, 3], [5, -2, 9], [])]
    assert id_stats([*arrays, arrays[1].int()]) == [
        IdStats(3, True),
        IdStats(-2, False),
        IdStats(0, True),
        IdStats(-2, False),
    ]


def test_repeats_are_counted_in_short_arrays(kernel_device, monkeypatch):
    ids = torch.tensor([7, 1, 7, 7], device=kernel_device)
    assert id_stats([ids], count_repeats=True)[0].max_repeats == 3
    tune(monkeypatch, kernel_device, count_repeats_up_to=3)
    assert id_stats([ids], count_repeats=True)[0].max_repeats is None


def test_strided_ids(kernel_device):
    ids = torch.tensor([[1, 9], [2, -9], [3, 9]], device=kernel_device)
    assert id_stats([ids[:, 0], ids[0, :1].expand(1000)]) == [IdStats(3, True), IdStats(1, True)]
