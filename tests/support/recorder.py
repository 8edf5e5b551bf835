"""Stands in for GPU graphs on the simulated device: a replay repeats the operations, and none of the Python."""

import contextlib
import traceback
from unittest import mock

from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.replay.padded_mode import model_line
from tests.support import simulated


class _Waits(dict):
    def __missing__(self, operation):
        frames = [frame for frame in traceback.extract_stack() if frame.filename not in (__file__, simulated.__file__)]
        raise CannotReplayError(f"it waits for the GPU{model_line(frames)}")


class SimulatedRecorder:
    def __init__(self, device):
        pass

    @contextlib.contextmanager
    def refusing_waits(self):
        with mock.patch.object(simulated, "WAITS", _Waits()):
            yield

    def record(self, function):
        with mock.patch.object(simulated, "TAPE", []) as tape:
            results = function()

        def replay():
            for repeat in tape:
                repeat()

        return replay, results
