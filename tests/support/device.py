"""The device that tests run on."""

import dataclasses
import functools
import importlib.util
import warnings

import torch

import dgl_hip_ops  # noqa: F401 (DGL must be patched before it is taught about the simulated device)
from dgl_hip_ops import runtime
from dgl_hip_ops.replay.recorder import Recorder
from dgl_hip_ops.runtime import registry


@functools.cache
def accelerator():
    """The GPU if there is one. Otherwise sets up the simulated device, which runs the reference."""
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    from tests.support import simulated

    if importlib.util.find_spec("dgl"):
        simulated.teach_dgl()
    return simulated.DEVICE


def count_waits(device, work):
    """How often `work()` waits, by torch's debug mode on a GPU."""
    if device.type != "cuda":
        from tests.support import simulated

        before = simulated.WAITS.total()
        work()
        return simulated.WAITS.total() - before
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in seen)


def recorded(function, device):
    """The replay and the result of a function that does not wait. The simulated device needs recorder.py."""
    recorder = Recorder(device)
    with recorder.warming_up() as waits:
        function()
    assert waits == []
    return recorder.record(function)


def tune(monkeypatch, device, **values):
    """Changes a device's tuning table for one test."""
    driver, table = runtime.find_driver(device), dataclasses.replace(runtime.tuning_of(device), **values)
    monkeypatch.setattr(*((registry, "_without_kernels") if driver is None else (driver, "tuning")), table)
