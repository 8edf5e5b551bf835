"""Where a naive replay would be wrong, a captured model is right, or steps aside."""

import logging
import math
import re

import dgl
import pytest
import torch
from torch import nn

from dgl_hip_ops.errors import StrictModeError
from integration.capture.helpers import (
    Model,
    convolve,
    dropping_out,
    molecules,
    pair,
    plain_step,
    ring,
    tally,
    train_both,
    trained,
)
from integration.helpers import assert_same


def change_the_argument(m, g, x):
    return m.conv(g, x.clamp_(-1, 1))


def write_the_first_rows(m, g, h):
    table = m.table.clone()
    table[: len(h)] = h
    return table


def write_a_view_of_the_first_rows(m, g, h):
    table = m.table.clone()
    table[: len(h)].view(-1).zero_()
    return h + 0 * table.sum()


def catch_the_cause(m, g, h):
    try:
        return h + 0 * math.sqrt(len(h))
    except Exception:
        return h


def keep_a_gradient(m, g, h):
    h.retain_grad()
    return h


CANNOT_REPLAY = {
    "writes to the first.*zero_": lambda: convolve(write_a_view_of_the_first_rows, table=nn.Buffer(torch.ones(300, 4))),
    r"as a Python number.*0 \* math": lambda: convolve(catch_the_cause),
    "computes with a size.*torch.tensor": lambda: convolve(lambda m, g, h: h + 0 * h / torch.tensor(len(h))),
    "keeps its gradient": lambda: convolve(keep_a_gradient),
    "puts a hook": lambda: convolve(lambda m, g, h: (m.conv.fc_self.bias.register_hook(torch.neg), h)[1]),
    r"calls median over padded rows at .*test_hazards.py:\d+": lambda: convolve(lambda m, g, h: h - h.median(0).values),
    "calls flip over": lambda: convolve(lambda m, g, h: h.flip(0)),
    "calls select over": lambda: convolve(lambda m, g, h: h - h[-1]),
    "calls slice over": lambda: convolve(lambda m, g, h: h[::2]),
    "writes to the first rows": lambda: convolve(write_the_first_rows, table=nn.Buffer(torch.zeros(300, 4))),
    "as a Python number": lambda: convolve(lambda m, g, h: h / math.sqrt(g.num_nodes())),
    "computes with a size": lambda: convolve(lambda m, g, h: h.clamp(max=len(h))),
    "returns a size": lambda: convolve(lambda m, g, h: (h, g.num_edges())),
    "spare rows would lie between": lambda: convolve(lambda m, g, h: torch.cat([h, h])),
    r"waits for the GPU at .*test_hazards.py:\d+ .*item\(\)": lambda: convolve(lambda m, g, h: h * h[0, 0].item()),
    r"waits for the GPU at .*unique": lambda: convolve(lambda m, g, h: h * len(h[0].detach().unique())),
    r"waits for the GPU at .*h\[h > 0\]": lambda: convolve(lambda m, g, h: h[h > 0]),
    "draws noise": lambda: convolve(lambda m, g, h: h + 0 * torch.randn_like(h)),
    "changes an argument": lambda: Model(change_the_argument, conv=dgl.nn.GraphConv(4, 4)),
    "returns a graph": lambda: convolve(lambda m, g, h: (h, g)),
}


@pytest.mark.parametrize("cause", CANNOT_REPLAY)
def test_it_steps_aside_with_one_warning(device, lenient, cause):
    with pytest.warns(RuntimeWarning, match=cause) as caught:
        assert not train_both(CANNOT_REPLAY[cause](), molecules(device, (6, 6, 7, 6, 6)), device).replays
    assert [warning.filename.endswith("helpers.py") for warning in caught] == [True]


def test_one_warning_lists_every_cause_with_its_line_and_remedy(device, lenient):
    def forward(m, g, h):
        m.calls += 1
        h = h * h[0, 0].item()
        h = h - h.median(0).values
        return h.flip(0) * m.calls

    with pytest.warns(RuntimeWarning) as caught:
        train_both(convolve(forward, calls=0), molecules(device), device)
    (warning,) = caught
    expected = [
        r"waits for the GPU at .*\.item\(\)`\)\. Do that outside",
        r"changes Model.calls at .*m.calls \+= 1`\)\. Keep it in a tensor",
        r"calls median over padded rows at .*median\(0\).values`\)\. Use readouts",
        r"calls flip over padded rows at .*flip",
    ]
    assert all([re.search(pattern, str(warning.message)) for pattern in expected]), warning.message


def test_the_log_says_what_was_recorded_and_why(device, caplog):
    def step(model, g, x, scale):
        model.scale = scale
        return plain_step(model, g, x)

    batches = [(*batch, 1 + at // 5) for at, batch in enumerate(molecules(device, [5] * 7 + [50]))]
    with caplog.at_level(logging.INFO, "dgl_hip_ops.capture"):
        train_both(convolve(lambda m, g, h: h * m.scale), batches, device, step)
    reasons = "this is a new way of calling it", "Model.scale has changed", "a batch did not fit"
    assert caplog.messages == [f"Model is recorded, since {reason}" for reason in reasons]


def test_strict_mode_raises(device):
    with pytest.raises(StrictModeError, match="calls flip"):
        train_both(convolve(lambda m, g, h: h.flip(0)), molecules(device), device)


@pytest.mark.gpu
def test_a_spoilt_recording_leaves_the_gpu_usable(device, lenient):
    with pytest.warns(RuntimeWarning, match=r"synchronize\(\)"):
        train_both(convolve(lambda m, g, h: torch.cuda.synchronize() or h), molecules(device), device)
    assert torch.rand(99, device=device).std() > 0
    assert train_both(convolve(), molecules(device), device).replays == 3


def test_a_parameter_from_outside_gets_its_gradient(device, lenient):
    outside = torch.ones(4).to(device).requires_grad_()
    with pytest.warns(RuntimeWarning, match="neither an argument nor a parameter"):
        train_both(convolve(lambda m, g, h: h * outside), molecules(device), device)


def test_a_model_that_treats_an_empty_graph_specially(device):
    batches = [(ring(n).to(device), torch.randn(n, 4).to(device)) for n in (9, 8, 7, 9, 8)]
    batches.append((dgl.graph(([], []), num_nodes=8).to(device), batches[1][1]))
    assert train_both(convolve(lambda m, g, h: h + 1 if g.num_edges() else h), batches, device).replays == 2
    # DGL does so itself: a maximum is 0 without any edges, and otherwise infinite for a node that has none.
    assert train_both(convolve(lambda m, g, h: dgl.ops.copy_u_max(g, h)), batches, device).replays == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda m, g, h: dgl.ops.segment_reduce(g.batch_num_nodes(), h).squeeze(),
        lambda m, g, h: dgl.ops.segment_reduce(g.batch_num_nodes(), h)[:2],
    ],
    ids=["squeeze", "slice"],
)
def test_a_short_batch_that_the_model_treats_specially_runs_plainly(device, function):
    found = train_both(convolve(function), molecules(device, (6, 7, 6, 6, 3, 1, 6, 1, 1, 1, 6)), device)
    assert (found.replays, found.recorded) == (4, 2)


def test_reductions_within_a_row_are_replayed(device):
    def function(m, g, h):
        return h.max(1).values + h.norm(dim=1) + h.topk(2).values.mean(-1) + torch.max(h, h[:, :1]).any(1)

    assert train_both(convolve(function), molecules(device, (6, 7, 6, 6, 1)), device).replays == 2


def test_a_recording_of_an_empty_batch_serves_others(device):
    batches = [(dgl.graph(([], []), num_nodes=n).to(device), torch.randn(n, 4).to(device)) for n in (9, 8, 7, 0, 8)]
    assert train_both(convolve(lambda m, g, h: h * len(h)), batches, device).replays == 2


@pytest.mark.parametrize("layer", [dgl.nn.GraphConv(4, 4), dgl.nn.GATConv(4, 2, 2)], ids=["gcn", "gat"])
def test_only_a_real_node_without_edges_is_refused(device, layer):
    _, captured = pair(layer, device)
    for g, x in molecules(device, (6, 6, 6, 6, 1)):
        plain_step(captured, g, x)
    lonely = dgl.batch([dgl.graph(([0, 0, 0, 0], [1, 1, 1, 1])), ring(3)]).to(device)
    with pytest.raises(dgl.DGLError, match="0-in-degree"):
        captured(lonely, torch.ones(5, 4).to(device))
    plain_step(captured, g, x)
    assert tally(captured).replays == 3


def test_the_models_own_errors_are_raised(device):
    def read_out(m, g, h):
        return m.norm(dgl.ops.segment_reduce(g.batch_num_nodes(), h))

    _, captured = pair(convolve(read_out, norm=nn.BatchNorm1d(4)), device)
    for g, x in molecules(device):
        plain_step(captured, g, x)
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        captured(*molecules(device, [1])[0])
    g.set_batch_num_nodes(g.batch_num_nodes() + 1)
    with pytest.raises(dgl.DGLError, match="must sum to"):
        captured(g, x)


def test_relation_types_are_checked_at_each_step(kernel_device):
    device, model = kernel_device, dgl.nn.RelGraphConv(4, 4, 3, "basis", 2)
    batches = [(g, x, torch.randint(3, (g.num_edges(),)).to(device)) for g, x in molecules(device, [2] * 5)]
    captured = trained(model, batches, device)
    with pytest.raises(dgl.DGLError, match="idx_b"):
        captured(*batches[-1][:2], batches[-1][2] + 3)
    assert tally(captured).replays == 2


def test_rehearsals_leave_the_random_stream_alone(device):
    (plain, captured), g, x = pair(dropping_out(), device), ring(30).to(device), torch.randn(30, 4).to(device)
    found = []
    for model in (plain, captured):
        torch.manual_seed(1)
        found.append([plain_step(model, g, x) for _ in range(7)])
    assert_same(*found)
    assert tally(captured).replays == 4
    assert not torch.equal(found[1][-1] == 0, found[1][-2] == 0)


@pytest.mark.parametrize(
    "change", [lambda g, named: setattr(g, "seen", True), lambda g, named: named.update(new=named.pop("old"))]
)
def test_a_change_to_a_graph_or_a_dict_is_not_lost(device, lenient, change):
    def step(model, g, x):
        plain_step(model, g := g.local_var(), x, named := {"old": x})
        return hasattr(g, "seen"), named

    model = Model(lambda m, g, x, named: change(g, named) or m.conv(g, x), conv=dgl.nn.GraphConv(4, 4))
    with pytest.warns(RuntimeWarning, match="changes a graph, list or dict"):
        assert not train_both(model, molecules(device, [5] * 4), device, step).replays
