"""The doctor's check of GPU graphs."""

import itertools

import pytest
import torch

from dgl_hip_ops.cli import doctor, replay_check
from dgl_hip_ops.cli.self_check import OK
from dgl_hip_ops.replay.recorder import Recorder
from tests.support.device import accelerator


@pytest.fixture
def gpu(monkeypatch):
    if accelerator().type != "cuda":
        import tests.support.recorder  # noqa: F401 (it puts the imitation under the recorder)

        monkeypatch.setattr(replay_check, "REPLAYS", 16)
        monkeypatch.setattr(replay_check, "_ROWS", 64)
    return accelerator()


def test_right_replays_pass(gpu):
    assert replay_check.check_replays(gpu) == OK


def test_one_stale_replay_is_a_fault(gpu, monkeypatch):
    record, calls = Recorder.record, itertools.count()

    def record_badly(recorder, function):
        replay, result = record(recorder, function)
        return lambda: next(calls) == 9 or replay(), result

    monkeypatch.setattr(Recorder, "record", record_badly)
    outcome = replay_check.check_replays(gpu)
    assert f"1 of {replay_check.REPLAYS} replays were wrong" in outcome
    assert not doctor._is_sound({"checks": {"spmm": OK, "GPU graphs": outcome}})


def test_rocm_7_0_is_named_and_is_no_fault(gpu, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0.51831")
    outcome = replay_check.check_replays(gpu)
    assert outcome.startswith("not used, since ROCm 7.0")
    assert doctor._is_sound({"checks": {"spmm": OK, "GPU graphs": outcome}})


def test_a_process_without_torchs_memory_pool_is_no_fault(gpu, monkeypatch):
    monkeypatch.setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
    assert replay_check.check_replays(gpu).startswith("not used, since a GPU graph needs torch's memory pool")
