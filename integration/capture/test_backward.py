"""However a program uses autograd on a replayed step, it gets the plain model's gradients."""

import threading

import dgl
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from dgl_hip_ops.primitives.common import engine
from dgl_hip_ops.replay import variant
from dgl_hip_ops.replay.recording import Recording
from integration.capture.helpers import (
    Model,
    convolve,
    dropping_out,
    loss_of,
    molecules,
    pair,
    plain_step,
    recordings,
    tally,
    train_both,
    trained,
)
from integration.helpers import assert_same, backward_may_change_threads
from tests.support.device import tune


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
