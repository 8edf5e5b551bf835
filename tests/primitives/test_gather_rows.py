import pytest
import torch

from dgl_hip_ops.primitives.gather_rows import IN_BACKGROUND, ON_DEVICE, PINNED, gather_rows
from tests.support.device import tune
from tests.support.variants import combinations


def variants(tuning):
    return combinations(BLOCK=(tuning.block, tuning.background_gather_block), UNIT=(1, 2, 4, 8, 16))


@pytest.mark.parametrize("sorts_from", [0, 1 << 24])
@pytest.mark.parametrize("way", [ON_DEVICE, PINNED, IN_BACKGROUND])
@pytest.mark.parametrize("width", [3, 200])
def test_rows_come_in_the_order_asked_for(device, monkeypatch, width, sorts_from, way):
    tune(monkeypatch, device, background_gather_bytes=64, sorted_gather_from_bytes=sorts_from)
    table, rows = (
        torch.randint(99, (7, width), dtype=torch.uint8, device=device),
        torch.tensor([6, 0, 6, 2] * 20, device=device),
    )
    assert torch.equal(gather_rows(table, rows, way), table[rows])
