import pytest
import torch

from tests.support.device import accelerator
from tests.support.host_driver import simulated_kernels


@pytest.fixture(params=["cpu", "accelerator", "kernels"])
def place(request):
    """The CPU, the GPU or else the simulated device, and the CPU on the simulated kernels."""
    if request.param == "accelerator":
        yield accelerator()
    elif request.param == "cpu":
        yield torch.device("cpu")
    elif torch.cuda.is_available():
        pytest.skip("the GPU has run the kernels")
    else:
        with simulated_kernels(torch.device("cpu"), 64):
            yield torch.device("cpu")
