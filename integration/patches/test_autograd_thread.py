"""A backward pass through our operators stays on the caller's thread, and torch's setting is left as it was."""

import threading
from concurrent.futures import ThreadPoolExecutor

import dgl
import pytest
import torch

import dgl_hip_ops
from dgl_hip_ops.fusion import scope
from integration.helpers import backward_may_change_threads, random_graph


@pytest.fixture(autouse=True)
def with_threads(device):
    """As torch starts. The simulated device turns them off."""
    with torch.autograd.set_multithreading_enabled(True):
        yield


def loss_on_a_graph(device):
    g = random_graph().to(device)
    x = g.ndata["x"].requires_grad_()
    return dgl.ops.copy_e_sum(g, dgl.ops.u_add_v(g, x, x).tanh()).sum()


def unrelated_loss():
    return torch.ones((), requires_grad=True) * 2


def in_a_new_thread(function):
    """There, no earlier test's result is still alive."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.mark.parametrize("fused", [False, True])
def test_the_pass_runs_on_this_thread(device, monkeypatch, fused):
    monkeypatch.setattr(scope, "is_worthwhile", lambda _: True)

    def train():
        with dgl_hip_ops.fuse(fused):
            loss, threads = loss_on_a_graph(device), []
        loss.register_hook(lambda _: threads.append(threading.current_thread()))
        loss.backward()
        return threads == [threading.current_thread()]

    assert in_a_new_thread(train)


def test_passes_are_as_before_once_the_result_is_freed(device):
    def train():
        return [backward_may_change_threads(make()) for make in (lambda: loss_on_a_graph(device), unrelated_loss)]

    assert in_a_new_thread(train) == [False, True]


def test_another_thread_is_not_affected(device):
    loss = loss_on_a_graph(device)
    assert in_a_new_thread(lambda: backward_may_change_threads(unrelated_loss()))
    assert not backward_may_change_threads(loss)


def test_the_setting_is_unchanged_before_and_after_even_a_failed_pass(device):
    _kept, loss = loss_on_a_graph(device), unrelated_loss()  # the simulated device cannot survive a failed pass
    assert torch.autograd.is_multithreading_enabled()
    loss.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        loss.backward()
    assert torch.autograd.is_multithreading_enabled()


def test_the_environment_turns_it_off(device, monkeypatch):
    _kept = loss_on_a_graph(device)
    monkeypatch.setenv("DGL_HIP_OPS_AUTOGRAD_THREADS", "1")
    assert backward_may_change_threads(unrelated_loss())


def test_disabling_the_plugin_gives_torch_its_function_back():
    dgl_hip_ops.disable()
    try:
        assert torch.autograd._engine_run_backward is torch.autograd.graph._engine_run_backward
    finally:
        dgl_hip_ops.enable()
