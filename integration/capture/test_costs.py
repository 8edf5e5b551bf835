"""What capture costs is bounded: in recordings, in memory and in time."""

import gc
import weakref

import dgl
import pytest
import torch

from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.replay import replayer as limits
from dgl_hip_ops.replay.arguments import Batch
from dgl_hip_ops.runtime.streams import is_capturing
from integration.capture.helpers import (
    Model,
    convolve,
    dropping_out,
    molecules,
    pair,
    plain_step,
    recordings,
    tally,
    train_both,
    trained,
)


def test_buffers_grow_in_few_steps(device):
    captured = trained(convolve(), molecules(device, range(2, 120, 6)), device, tolerance=2e-3)
    assert tally(captured).replays == 17
    assert 2 <= tally(captured).recorded <= 8
    assert len(recordings(captured)) == 1


def test_a_recording_sorts_its_graph_once_for_each_side(device, monkeypatch):
    sorts, compress = [], Adjacency._compress
    monkeypatch.setattr(Adjacency, "_compress", lambda *args: sorts.append(is_capturing(device)) or compress(*args))
    model = convolve(lambda m, g, h: m.conv(g, m.conv(g, h)))
    assert train_both(model, molecules(device), device).recorded == 1
    assert sum(sorts) == 2


def test_a_number_that_differs_at_every_call(device, lenient):
    model, (batch,) = Model(lambda m, g, x, t: m.conv(g, x) * t, conv=dgl.nn.GraphConv(4, 4)), molecules(device, [2])
    with pytest.warns(RuntimeWarning, match="differs at every call: argument 3 has changed"):
        assert not train_both(model, [(*batch, t / 9) for t in range(19)], device).recorded


def test_a_model_that_has_stepped_aside_is_seldom_examined_but_can_return(device, lenient, monkeypatch):
    model = Model(lambda m, x: x * (x * 2).sum().item() if m.waits else x * 2, waits=True)
    (_, captured), x, examined = pair(model, device), torch.ones(3, device=device), []
    monkeypatch.setattr(limits, "Batch", lambda *args: examined.append(1) or Batch(*args))
    with pytest.warns(RuntimeWarning, match="waits for the GPU"):
        for _ in range(400):
            captured(x)
    assert len(examined) < 70
    captured.waits = False
    assert all([torch.equal(captured(x), x * 2) for _ in range(20)]) and tally(captured).replays


def test_recordings_are_bounded_in_number(device, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORDINGS", 2)
    model, (batch,) = Model(lambda m, g, x, t: m.conv(g, x) * t, conv=dgl.nn.GraphConv(4, 4)), molecules(device, [2])
    captured = trained(model, [(*batch, t // 4) for t in range(16)], device)
    assert (tally(captured).recorded, len(recordings(captured))) == (4, 2)


@pytest.mark.gpu
def test_memory_is_flat(device):
    (_, captured), batches, used = pair(dropping_out(), device), molecules(device, [50] * 10), []
    for _ in range(100):
        for batch in batches:
            plain_step(captured, *batch)
        used.append((torch.cuda.memory_allocated(), torch.cuda.memory_reserved()))
    assert all(now <= early for now, early in zip(used[-1], used[5], strict=True))


def test_no_batch_is_kept_alive(device):
    def forward(m, g, h):
        g.ndata["h"] = h
        return h.sum(1)

    _, captured = pair(convolve(forward), device)
    losses, features = [], []
    for number in range(7):
        ((g, x),) = molecules(device, [5])
        losses.append(captured(g, x).sum())
        losses[-1].backward() if number % 2 else losses.pop()
        features.append(weakref.ref(x))
    del g, x
    gc.collect()
    assert not any(feature() is not None for feature in features[3:])


def test_replays_that_are_slower_twice_are_given_up(device):
    (_, captured), batches = pair(convolve(), device), molecules(device, [5] * 4)
    for times, replays in (([2, 1], 1), ([1, 2], 5), ([1, 2], 9), ([1, 2], 9)):
        for batch in batches:
            plain_step(captured, *batch)
        assert tally(captured).replays == replays
        (series,) = captured._replayer.series.values()
        if replays == 1:
            series.pace.judge(times * 5)
            assert series.pace.slowdown is None
            series.pace._trials = 2
        elif series.pace._trials:
            series.pace.judge(times * 5)
    assert not recordings(captured) and "2.00 times as long" in tally(captured).causes[0]
