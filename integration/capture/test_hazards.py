"""Where a naive replay would be wrong, a captured model is right, or steps aside."""

import gc
import random
import weakref

import dgl
import pytest
import torch
from torch import nn

from dgl_hip_ops.errors import StrictModeError
from dgl_hip_ops.operators.common import engine
from dgl_hip_ops.replay import replayer as limits
from dgl_hip_ops.runtime import Tuning
from integration.capture.helpers import Model, convolve, loss_of, molecules, pair, plain_step, ring, train_both
from integration.helpers import assert_same, backward_may_change_threads


def count_calls(m, g, h):
    m.calls += 1
    return h * m.calls


def change_the_argument(m, g, x):
    return m.conv(g, x.clamp_(-1, 1))


def with_a_hook():
    model = convolve()
    model.conv.register_forward_hook(lambda module, args, result: result + 1)
    return model


CANNOT_REPLAY = {
    r"calls mean over rows .*test_hazards.py:\d+": lambda: convolve(lambda m, g, h: h - h.mean(0)),
    "calls max over rows": lambda: convolve(lambda m, g, h: h / h.flatten().max()),
    "calls amax over rows": lambda: convolve(lambda m, g, h: h / torch.amax(input=torch.cat([h, h]))),
    "calls any over rows": lambda: convolve(lambda m, g, h: h * (h > -9).any()),
    "calls norm over rows": lambda: convolve(lambda m, g, h: h / h.norm(torch.inf)),
    r"changes its outputs: it mixes rows at .*h\.sum\(0\)": lambda: convolve(lambda m, g, h: h + h.sum(0)),
    "changes its outputs.*computes with their number": lambda: convolve(lambda m, g, h: h / g.num_nodes()),
    "changes its gradients": lambda: convolve(lambda m, g, h: (h - h.detach()) * len(h) + h),
    "returns a number": lambda: convolve(lambda m, g, h: (h, g.num_edges())),
    r"result of shape \(4, \d+\)": lambda: convolve(lambda m, g, h: h.t()),
    r"waits for the GPU at .*test_hazards.py:\d+ .*item\(\)": lambda: convolve(lambda m, g, h: h * h[0, 0].item()),
    r"waits for the GPU at .*unique": lambda: convolve(lambda m, g, h: h * len(h[0].detach().unique())),
    "changes Model.calls": lambda: convolve(count_calls, calls=0),
    "changes an argument": lambda: Model(change_the_argument, conv=dgl.nn.GraphConv(4, 4)),
    "random numbers on the host": lambda: convolve(lambda m, g, h: h * (random.random() < 2)),
    "Model.conv has hooks": with_a_hook,
    "returns a graph": lambda: convolve(lambda m, g, h: (h, g)),
}


@pytest.mark.parametrize("cause", CANNOT_REPLAY)
def test_it_steps_aside_with_one_warning(device, lenient, cause):
    with pytest.warns(RuntimeWarning, match=cause) as caught:
        assert not train_both(CANNOT_REPLAY[cause](), molecules(device, (6, 6, 7, 6, 6)), device).replays
    assert [warning.filename.endswith("helpers.py") for warning in caught] == [True]


def test_strict_mode_raises(device):
    with pytest.raises(StrictModeError, match="calls mean"):
        train_both(convolve(lambda m, g, h: h.mean(0)), molecules(device), device)


@pytest.mark.gpu
def test_a_spoilt_recording_leaves_the_gpu_usable(device, lenient):
    with pytest.warns(RuntimeWarning, match=r"recording it raised .*synchronize\(\)"):
        train_both(convolve(lambda m, g, h: torch.cuda.synchronize() or h), molecules(device), device)
    assert torch.rand(99, device=device).std() > 0
    assert train_both(convolve(), molecules(device), device).replays == 3


def test_a_parameter_from_outside_gets_its_gradient(device, lenient):
    outside = torch.ones(4).to(device).requires_grad_()
    with pytest.warns(RuntimeWarning, match="neither an argument nor a parameter"):
        train_both(convolve(lambda m, g, h: h * outside), molecules(device), device)


def test_a_model_that_treats_an_empty_graph_specially(device, lenient):
    batches = [(ring(n).to(device), torch.randn(n, 4).to(device)) for n in (9, 8, 7, 9, 8)]
    batches.append((dgl.graph(([], []), num_nodes=8).to(device), batches[1][1]))
    with pytest.warns(RuntimeWarning, match="padding changes"):
        train_both(convolve(lambda m, g, h: h + 1 if g.num_edges() else h), batches, device)


@pytest.mark.parametrize(
    "function",
    [
        lambda m, g, h: dgl.ops.segment_reduce(g.batch_num_nodes(), h).squeeze(),
        lambda m, g, h: dgl.ops.segment_reduce(g.batch_num_nodes(), h)[:2],
        lambda m, g, h: h * 2 if g.batch_size > 1 else h,
    ],
    ids=["squeeze", "slice", "branch"],
)
def test_a_model_that_treats_a_short_batch_specially(device, lenient, function):
    with pytest.warns(RuntimeWarning, match="padding changes|short or empty|result of shape"):
        assert train_both(convolve(function), molecules(device, (6, 7, 6, 6, 3, 1, 6)), device).replays == 2


def test_a_short_batch_is_verified_once(device):
    calls = []
    _, captured = pair(convolve(lambda m, g, h: calls.append(None) or h), device)
    batches = molecules(device, (8, 8, 8, 8, 2))
    for batch in batches:
        plain_step(captured, *batch)
    calls.clear()
    for batch in batches:
        plain_step(captured, *batch)
    assert not calls


def test_reductions_within_a_row_are_replayed(device):
    def function(m, g, h):
        return h.max(1).values + h.norm(dim=1) + h.topk(2).values.mean(-1) + torch.max(h, h[:, :1]).any(1)

    assert train_both(convolve(function), molecules(device, (6, 7, 6, 6, 1)), device).replays == 2


def test_an_empty_batch_proves_nothing(device, lenient):
    batches = [(dgl.graph(([], []), num_nodes=n).to(device), torch.randn(n, 4).to(device)) for n in (9, 8, 7, 0, 8)]
    with pytest.warns(RuntimeWarning, match="padding changes"):
        assert train_both(convolve(lambda m, g, h: h * len(h)), batches, device).replays == 1


@pytest.mark.parametrize("layer", [dgl.nn.GraphConv(4, 4), dgl.nn.GATConv(4, 2, 2)], ids=["gcn", "gat"])
def test_only_a_real_node_without_edges_is_refused(device, layer):
    _, captured = pair(layer, device)
    for g, x in molecules(device, (6, 6, 6, 6, 1)):
        plain_step(captured, g, x)
    lonely = dgl.batch([dgl.graph(([0, 0, 0, 0], [1, 1, 1, 1])), ring(3)]).to(device)
    with pytest.raises(dgl.DGLError, match="0-in-degree"):
        captured(lonely, torch.ones(5, 4).to(device))
    plain_step(captured, g, x)
    assert captured.forward.replays == 3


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
    replayer = train_both(model, batches, device)
    with pytest.raises(dgl.DGLError, match="idx_b"):
        replayer(*batches[-1][:2], batches[-1][2] + 3)
    assert replayer.replays == 2


def dropping_out():
    return convolve(lambda m, g, h: m.drop(h.tanh()), drop=nn.Dropout(0.5))


def test_rehearsals_leave_the_random_stream_alone(device):
    (plain, captured), g, x = pair(dropping_out(), device), ring(30).to(device), torch.randn(30, 4).to(device)
    found = []
    for model in (plain, captured):
        torch.manual_seed(1)
        found.append([plain_step(model, g, x) for _ in range(7)])
    assert_same(*found)
    assert captured.forward.replays == 4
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
    monkeypatch.setattr(Tuning, "fuse_from_edges", 1)
    _, captured = pair(dgl.nn.GATConv(4, 2, 2, attn_drop=0.5) if is_fused else dropping_out(), device)
    for batch in molecules(device):
        loss, parameters = loss_of(captured(*batch)), list(captured.parameters())
        assert_same(torch.autograd.grad(loss, parameters, retain_graph=True), torch.autograd.grad(loss, parameters))
    with pytest.raises(RuntimeError, match="second time"):
        loss_of(result := captured(*batch)).backward()
        result.sum().backward()
    assert captured.forward.replays == 4


def test_an_argument_that_is_read_in_place_must_outlast_the_backward_pass(device):
    (_, captured), ((g, x),) = pair(convolve(), device), molecules(device, [2])
    losses = [loss_of(captured(g, x)) for _ in range(4)]
    x.zero_()
    with pytest.raises(RuntimeError, match="changed in place"):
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


@pytest.mark.parametrize(
    "change",
    [
        lambda m: setattr(m, "scale", 3.0),
        lambda m: m.terms.append(1.0),
        lambda m: m.conv.fc_self.requires_grad_(False),
        lambda m: setattr(m.conv.fc_self, "weight", nn.Parameter(m.conv.fc_self.weight.detach() * 2)),
        pytest.param(
            lambda m: setattr(m.conv.fc_self.weight, "data", m.conv.fc_self.weight.data * 2), marks=pytest.mark.gpu
        ),
        lambda m: m.on_host.add_(1),
    ],
    ids=["number", "list", "frozen", "parameter", "moved", "host"],
)
def test_a_change_to_the_model_is_seen(device, change):
    def step(model, g, x, number):
        model.zero_grad()
        if number == 4:
            change(model)
        return plain_step(model, g, x)

    model = convolve(
        lambda m, g, h: h * m.scale * m.on_host + sum(m.terms), scale=2.0, terms=[], on_host=torch.ones(())
    )
    replayer = train_both(model, [(*batch, at) for at, batch in enumerate(molecules(device, [5] * 7))], device, step)
    assert (replayer.replays, replayer.recorded) == (2, 2)


def test_a_feature_of_a_graph_that_the_model_holds_is_replaced(device):
    g, (x, y) = ring(9).to(device), torch.randn(2, 9, 4).to(device)

    def forward(m):
        g.ndata["h"] = m.conv(g, g.ndata["x"])
        return g.ndata["h"]

    found = []
    for model in pair(Model(forward, conv=dgl.nn.GraphConv(4, 4)), device):
        for values in (x, y):
            g.ndata["x"] = values.clone()
            found.append([plain_step(model).detach() for _ in range(5)])
    assert_same(found[2:], found[:2])
    assert (model.forward.replays, model.forward.recorded) == (7, 2)


def test_buffers_grow_in_few_steps(device):
    replayer = train_both(convolve(), molecules(device, range(2, 120, 6)), device, tolerance=2e-3)
    assert replayer.replays == 17
    assert 2 <= replayer.recorded <= 8
    assert [len(series.recordings) for series in replayer.series.values()] == [1]


def test_a_number_that_differs_at_every_call(device, lenient):
    model, (batch,) = Model(lambda m, g, x, t: m.conv(g, x) * t, conv=dgl.nn.GraphConv(4, 4)), molecules(device, [2])
    with pytest.warns(RuntimeWarning, match="differ at every call"):
        assert not train_both(model, [(*batch, t / 9) for t in range(19)], device).recorded


def test_recordings_are_bounded_in_number(device, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORDINGS", 2)
    model, (batch,) = Model(lambda m, g, x, t: m.conv(g, x) * t, conv=dgl.nn.GraphConv(4, 4)), molecules(device, [2])
    replayer = train_both(model, [(*batch, t // 4) for t in range(16)], device)
    assert (replayer.recorded, sum(len(series.recordings) for series in replayer.series.values())) == (4, 2)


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
