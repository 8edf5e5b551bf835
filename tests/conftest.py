import pytest
import torch

from dgl_hip_ops import runtime
from dgl_hip_ops.runtime import interface
from dgl_hip_ops.runtime.source import assemble
from tests.support.device import accelerator
from tests.support.host_driver import simulated_kernels
from tests.support.variants import variants_for

CPU = torch.device("cpu")
KERNELS = ["wave32", "wave64", pytest.param("gpu", marks=pytest.mark.gpu)]


def _device(name, monkeypatch):
    device = accelerator() if name == "gpu" else CPU
    runtime.find_driver(device)  # opening it assembles a kernel, and would wait for itself below

    def assemble_listed(file, parameters):
        listed = variants_for(runtime.driver(device).properties.architecture)
        is_generated = file == "fused_messages"  # there is no end to those
        assert is_generated or (file, {key: value for key, value in parameters.items() if key != "WAVE"}) in listed
        return assemble(file, parameters)

    monkeypatch.setattr(interface, "assemble", assemble_listed)
    if name.startswith("wave"):
        with simulated_kernels(CPU, int(name.removeprefix("wave"))):
            yield CPU
    else:
        yield device


@pytest.fixture(params=["reference", *KERNELS])
def device(request, monkeypatch):
    """A device for each way that an operator can run."""
    yield from _device(request.param, monkeypatch)


@pytest.fixture(params=KERNELS)
def kernel_device(request, monkeypatch):
    """A device for each way that the kernels can run."""
    yield from _device(request.param, monkeypatch)
