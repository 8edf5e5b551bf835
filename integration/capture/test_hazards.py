"""Where a naive replay would be wrong, a captured model is right, or steps aside."""

import gc
import logging
import math
import re
import threading
import weakref

import dgl
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from dgl_hip_ops.errors import StrictModeError
from dgl_hip_ops.primitives.common import engine
from dgl_hip_ops.replay import replayer as limits
from dgl_hip_ops.replay import variant
from dgl_hip_ops.replay.recording import Recording
from integration.capture.helpers import (
    Model,
    convolve,
    loss_of,
    molecules,
    pair,
    plain_step,
    recordings,
    ring,
    tally,
    train_both,
    trained,
)
from integration.helpers import assert_same, backward_may_change_threads
from tests.support.device import tune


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
        r"calls median over padded rows at .*median\(0\).values`\)\. Use DGL's readouts",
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


def dropping_out():
    return convolve(lambda m, g, h: m.drop(h.tanh()), drop=nn.Dropout(0.5))


def test_rehearsals_leave_the_random_stream_alone(device):
    (plain, captured), g, x = pair(dropping_out(), device), ring(30).to(device), torch.randn(30, 4).to(device)
    found = []
    for model in (plain, captured):
        torch.manual_seed(1)
        found.append([plain_step(model, g, x) for _ in range(7)])
    assert_same(*found)
    assert tally(captured).replays == 4
    assert not torch.equal(found[1][-1] == 0, found[1][-2] == 0)


@pytest.mark.parametrize("forwards", [2, 5])
def test_several_forward_passes_before_one_backward(device, forwards):
    def step(model, *batches):
        loss_of(results := [model(*batch) for batch in batches]).backward()
        return results

    batches = molecules(device, [5] * forwards)
    replayer = train_both(convolve(lambda m, g, h: h.tanh()), [batches] * 3, device, step)
    assert replayer.replays == 3 * forwards - 3


def test_results_and_gradients_that_are_kept(device):
    batches, found = molecules(device, [5] * 7), []
    for model in pair(convolve(), device):
        found.append([(y := model(*x), torch.autograd.grad(loss_of(y), list(model.parameters()))) for x in batches])
        for batch in batches:  # these accumulate
            plain_step(model, *batch)
        found[-1].append([x.grad for x in model.parameters()])
    assert_same(*found, tolerance=1e-4)


@pytest.mark.parametrize("is_fused", [False, True])
def test_a_second_backward_pass_draws_the_same_masks(device, monkeypatch, is_fused):
    tune(monkeypatch, device, fuse_from_edges=1)
    _, captured = pair(dgl.nn.GATConv(4, 2, 2, attn_drop=0.5) if is_fused else dropping_out(), device)
    for batch in molecules(device):
        loss, parameters = loss_of(captured(*batch)), list(captured.parameters())
        assert_same(torch.autograd.grad(loss, parameters, retain_graph=True), torch.autograd.grad(loss, parameters))
    with pytest.raises(RuntimeError, match="second time"):
        loss_of(result := captured(*batch)).backward()
        result.sum().backward()
    assert tally(captured).replays == 4


def test_an_argument_that_is_read_in_place_must_outlast_the_backward_pass(device):
    (_, captured), ((g, x),) = pair(convolve(), device), molecules(device, [2])
    losses = [loss_of(captured(g, x)) for _ in range(4)]
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        losses[-1].backward()


def test_second_derivatives(device, lenient):
    def step(model, g, x, is_twice):
        energy = loss_of(model(g, x := x.clone().requires_grad_()))
        forces = torch.autograd.grad(energy, x, create_graph=True)[0] if is_twice else x
        (energy + forces.square().sum()).backward()
        return forces, x.grad

    batches = [(*batch, number > 3) for number, batch in enumerate(molecules(device))]
    with pytest.warns(RuntimeWarning, match="create_graph=True"):
        assert train_both(convolve(lambda m, g, h: h.tanh()), batches, device, step).replays == 2


def test_a_result_that_the_loss_ignores_gives_no_gradients(device):
    model = convolve(lambda m, g, h: (h, m.head(h)), head=nn.Linear(4, 1))
    replayer = train_both(model, molecules(device), device, lambda m, *batch: loss_of(m(*batch)[0]).backward())
    assert (replayer.replays, replayer.recorded) == (3, 2)


def test_a_loss_that_changes_twice_is_followed(device):
    def step(model, g, x, count):
        return plain_step(lambda: model(g, x)[:count])

    batches = [(*batch, 1 + (at > 4)) for at, batch in enumerate(molecules(device, [5] * 11))]
    captured = trained(convolve(lambda m, g, h: (h.sin(), h.cos())), batches, device, step)
    assert (tally(captured).replays, tally(captured).recorded, recordings(captured)[0].recomputed) == (8, 3, 0)


def test_separate_results_have_a_backward_pass_each_until_that_costs_too_much(device, lenient, monkeypatch):
    def step(model, g, x):
        for result, tower in zip(model(g, x), model.towers, strict=True):
            loss_of(result).backward()
            tower.weight.detach().mul_(0.9)

    monkeypatch.setattr(variant, "_FREE_RECOMPUTED", 1)
    towers = nn.ModuleList([dgl.nn.GraphConv(4, 4) for _ in range(2)])
    model = Model(lambda m, g, x: [tower(g, x) for tower in m.towers], towers=towers)
    with pytest.warns(RuntimeWarning, match="keep being computed again"):
        assert train_both(model, molecules(device, [5] * 7), device, step).replays == 3


def test_a_gradient_is_not_computed_again_from_a_buffer_that_has_changed(device):
    _, captured = pair(convolve(lambda m, g, h: (h * m.scale.clone(), h.sin()), scale=nn.Buffer(torch.ones(4))), device)
    results = [captured(*batch)[0] for batch in molecules(device, [5] * 4)]
    captured.scale.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        results[-1].sum().backward()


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


def test_buffers_grow_in_few_steps(device):
    captured = trained(convolve(), molecules(device, range(2, 120, 6)), device, tolerance=2e-3)
    assert tally(captured).replays == 17
    assert 2 <= tally(captured).recorded <= 8
    assert len(recordings(captured)) == 1


def test_a_number_that_differs_at_every_call(device, lenient):
    model, (batch,) = Model(lambda m, g, x, t: m.conv(g, x) * t, conv=dgl.nn.GraphConv(4, 4)), molecules(device, [2])
    with pytest.warns(RuntimeWarning, match="differs at every call"):
        assert not train_both(model, [(*batch, t / 9) for t in range(19)], device).recorded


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


def test_autograd_stays_on_this_thread_only_while_a_replayed_result_is_kept(device, monkeypatch):
    monkeypatch.setattr(engine, "_this_thread", engine._ThisThread())  # an earlier test's result may still be alive
    _, model = pair(convolve(), device)
    for batch in molecules(device):
        model(*batch).sum().backward()
    with torch.autograd.set_multithreading_enabled(True):
        loss = model(*batch).sum()
        assert not backward_may_change_threads(loss)
        del loss
        assert backward_may_change_threads(torch.ones((), requires_grad=True) * 2)


def test_a_gradient_of_one_result_by_another(device):
    def forward(m, g, h):
        hidden = (h := h.tanh()).sin() * h
        return h, hidden, m.head(hidden * h)

    def step(model, g, x, number):
        h, hidden, out = model(g, x)
        if number % 3 == 0:
            found = torch.autograd.grad(out.sum(), [h, hidden], create_graph=number == 9, retain_graph=True)
        elif number % 3 == 1:
            found = h.retain_grad(), hidden.register_hook(lambda gradient: gradient * 3) and None
        else:
            found = ()
        loss_of([h, out, hidden, found]).backward()
        return found, h.grad if h.retains_grad else None

    batches = [(*batch, number) for number, batch in enumerate(molecules(device, [5] * 10))]
    assert train_both(convolve(forward, head=nn.Linear(4, 1)), batches, device, step).replays == 7


def test_a_third_derivative_of_a_replayed_step(device):
    def step(model, g, x, order):
        found = [model(g, x := x.clone().requires_grad_())]
        for _ in range(order):
            found += torch.autograd.grad(loss_of(found), x, create_graph=True)
        loss_of(found).div(100).backward()
        return found

    model = convolve(lambda m, g, h: h / h.std(0) + (h / h.norm(dim=1, keepdim=True)).mean(0))
    batches = [(*batch, 2 * (at == 3)) for at, batch in enumerate(molecules(device, [5] * 4))]
    assert train_both(model, batches, device, step, 5e-3).replays == 1


def test_state_that_the_model_advances_is_as_it_was_for_a_late_backward_pass(device):
    def step(model, *batches):
        losses = [loss_of(model(*batch)) for batch in batches]
        model.eval()
        sum(losses).backward(retain_graph=True)
        losses[0].backward()
        model.train()

    def make():
        return convolve(lambda m, g, h: m.linear(h), linear=nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)))

    assert train_both(make, [molecules(device, [5] * 5)] * 3, device, step, 1e-5).replays == 12


def test_a_recording_is_held_until_its_backward_pass_has_been_issued(device, monkeypatch):
    (plain, captured), batches = pair(convolve(lambda m, g, h: h.tanh()), device), molecules(device, [5] * 6)
    for batch in batches:
        plain_step(captured, *batch)
    captured.zero_grad()
    backward, thread = Recording.backward, threading.Thread(target=captured, args=batches[1])

    def interrupted(*args):
        thread.start()
        thread.join(0.2)
        return backward(*args)

    monkeypatch.setattr(Recording, "backward", interrupted)
    for model in (plain, captured):
        plain_step(model, *batches[0])
    thread.join()
    assert_same(*[[x.grad for x in model.parameters()] for model in (captured, plain)], tolerance=1e-4)
    assert tally(captured).replays == 5


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_inside_a_checkpoint_it_runs_plainly(device, is_reentrant):
    def step(model, g, x):
        torch.manual_seed(1)
        return plain_step(lambda x: checkpoint(model, g, x, use_reentrant=is_reentrant), x.clone().requires_grad_())

    assert not train_both(dropping_out(), molecules(device), device, step).replays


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
