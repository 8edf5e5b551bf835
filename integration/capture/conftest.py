import pytest

from dgl_hip_ops.replay.recorder import RECORDERS


@pytest.fixture
def device(device, monkeypatch):
    """The GPU, or else the simulated device with a stand-in for its graphs."""
    if device.type != "cuda":
        from tests.support.recorder import SimulatedRecorder

        monkeypatch.setitem(RECORDERS, device.type, SimulatedRecorder)
    return device
