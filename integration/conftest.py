import contextlib

import numpy as np
import pytest
import torch

from dgl_hip_ops.runtime import Program
from tests.support.device import accelerator
from tests.support.host_driver import simulated_kernels


@pytest.fixture
def device():
    """The GPU, or else the simulated device on the reference."""
    found = accelerator()
    import dgl

    dgl.seed(0)
    np.random.seed(0)
    dgl.use_libxsmm(False)  # it breaks ties differently from the rest of stock DGL
    return found


@pytest.fixture
def kernel_device(device):
    """The GPU, or else the simulated device on the simulated kernels."""
    with contextlib.nullcontext() if device.type == "cuda" else simulated_kernels(device, 64):
        yield device


@pytest.fixture
def launched(monkeypatch):
    """The names of the kernels that have been launched."""
    names = set()

    def noting(launch):
        return lambda program, name, *rest: names.add(name) or launch(program, name, *rest)

    for method in ("launch", "launch_in_parts"):
        monkeypatch.setattr(Program, method, noting(getattr(Program, method)))
    return names


@pytest.fixture(params=["cpu", "gpu"])
def place(request, device):
    """The CPU, and then `device`."""
    return device if request.param == "gpu" else torch.device("cpu")


@pytest.fixture
def lenient(monkeypatch):
    """Allows fallbacks."""
    monkeypatch.delenv("DGL_HIP_OPS_STRICT")
