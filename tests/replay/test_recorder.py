"""The recorder on a GPU, or else over an imitation with the failures of ROCm 7.2 and of each kind of torch."""

import gc
import threading

import pytest
import torch

from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.replay.recorder import Recorder
from tests.support.device import accelerator, recorded


@pytest.fixture
def gpu():
    """`torch.cuda`, or its imitation."""
    if accelerator().type == "cuda":
        return torch.cuda
    from tests.support.recorder import GPU

    return GPU


@pytest.fixture
def imitation(gpu):
    if gpu is torch.cuda:
        pytest.skip("it reads the imitation's state")
    return gpu


@pytest.fixture
def x(gpu):
    return torch.randn(8, 8).to(accelerator())


def assert_records_a_gradient(x):
    def gradient():
        leaf = x.detach().requires_grad_()
        return torch.autograd.grad((leaf @ leaf).sum(), leaf)[0]

    replay, result = recorded(gradient, x.device)
    x.add_(1)
    replay()
    torch.testing.assert_close(result.cpu(), gradient().cpu())


def test_a_replay_reads_the_new_input(x):
    assert_records_a_gradient(x)


def test_the_warm_up_lists_each_wait_of_its_thread(gpu, x):
    with Recorder(x.device).warming_up() as waits:
        x[0, 0].item()
        other = threading.Thread(target=x.cpu)
        other.start()
        other.join()
        x[x > 0]
    assert [line.partition("`")[2] for line in waits] == ["x[0, 0].item()`)", "x[x > 0]`)"]
    assert gpu.get_sync_debug_mode() == 0


def test_the_warm_up_and_the_recording_share_a_stream_and_a_thread(gpu, x):
    def place():
        x.neg()
        return gpu.current_stream(), torch.autograd.is_multithreading_enabled()

    with torch.autograd.set_multithreading_enabled(True):
        recorder, caller = Recorder(x.device), place()
        with recorder.warming_up():
            stream, may_leave_the_thread = place()
        assert (stream == caller[0], may_leave_the_thread) == (False, False)
        assert (recorder.record(place)[1], place()) == ((stream, False), caller)


def test_the_warm_up_is_ordered_with_the_callers_stream(imitation, x):
    with imitation.stream(caller := type(imitation.default_stream)()), Recorder(x.device).warming_up():
        stream = imitation.current_stream()
        assert (stream.waited_for[-1], caller.waited_for) == (caller, [])
    assert caller.waited_for == [stream]


def fail_to_record(x, failure):
    def function():
        torch.rand_like(x)
        failure()

    recorder = Recorder(x.device)
    with recorder.warming_up():
        x.neg()
    first = recorder.record(x.neg)
    with pytest.raises((RuntimeError, ZeroDivisionError)) as caught:
        recorder.record(function)
    assert "function" in [entry.name for entry in caught.traceback]
    return first


@pytest.mark.parametrize("spoils", [False, True])
def test_a_failure_leaves_the_gpu_and_the_random_stream_as_they_were(gpu, x, spoils):
    failure, stream = gpu.synchronize if spoils else lambda: 1 / 0, gpu.current_stream()
    torch.manual_seed(1)
    expected = torch.rand_like(x).tolist()
    torch.manual_seed(1)
    for _ in range(2):
        fail_to_record(x, failure)
    assert (torch.rand_like(x).tolist(), gpu.current_stream(), gc.isenabled()) == (expected, stream, True)
    assert_records_a_gradient(x)


@pytest.mark.parametrize("cleans_up", [False, True])
def test_a_spoilt_capture_gives_up_its_pool_once(imitation, x, monkeypatch, cleans_up):
    monkeypatch.setattr(imitation, "cleans_up", cleans_up)
    before = set(imitation.pool_users)

    def users():
        gc.collect()
        return sorted(count for pool, count in imitation.pool_users.items() if pool not in before and count)

    first = fail_to_record(x, imitation.synchronize)
    assert (users(), imitation.allocates_to, imitation.generator_is_capturing) == ([1], set(), False)
    del first
    assert users() == []


@pytest.mark.gpu
def test_a_spoilt_capture_gives_its_memory_back(x):
    def reserved():
        gc.collect()
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    before = reserved()
    fail_to_record(x, lambda: (x.new_zeros(1 << 26), torch.cuda.synchronize()))
    assert reserved() < before + (1 << 27)
    assert torch.ones(9).pin_memory().to(x.device).sum() == 9


@pytest.mark.parametrize("hip", ["6.4.43482-0f2d60242", "7.0.51831-a3e329ad8", "7.1.25424", "7.14.60850", None])
def test_only_rocm_7_0_is_refused(x, monkeypatch, hip):
    monkeypatch.setattr(torch.version, "hip", hip)
    if hip and hip.startswith("7.0"):
        for call in (Recorder.check, lambda: Recorder(x.device)):
            with pytest.raises(CannotReplayError, match=r"ROCm 7\.0"):
                call()
    else:
        assert Recorder.check() is None
