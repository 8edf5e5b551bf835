"""Layers that choose their order by a block's sizes."""

import pytest
import torch
from torch import nn

from integration.capture.helpers import Model, train_both
from integration.fusion.test_blocks import SUMMING, block, choices, gat  # noqa: F401 (a fixture)
from tests.support.device import tune


@pytest.mark.parametrize("make", [gat, lambda: gat(attn_drop=1.0, residual=True), *SUMMING.values()])
def test_blocks_replay_also_where_the_two_orders_cost_the_same(device, choices, monkeypatch, make):  # noqa: F811
    tune(monkeypatch, device, attention_launches_spared=0)
    model = Model(lambda m, g, x: m.conv(g, m.first(x)), first=nn.Linear(6, 6), conv=make())
    batches = [(block(n, 30, 200).to(device), torch.randn(n, 6).to(device)) for n in (90, 85, 80, 75, 70, 66, 60, 58)]
    assert train_both(model, batches, device).replays >= 5
    assert {True, False} == set(choices)
