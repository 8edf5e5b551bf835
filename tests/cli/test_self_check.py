"""The doctor's checks, which reach every kernel. The sanitizers run this file."""

import re

import pytest

from dgl_hip_ops.cli import self_check
from dgl_hip_ops.primitives.edge_softmax import launch
from dgl_hip_ops.runtime.source import KERNELS
from tests.support.device import accelerator
from tests.support.host_driver import simulated_kernels

needs_no_gpu = pytest.mark.skipif("accelerator().type == 'cuda'", reason="the real GPU is checked instead")


@needs_no_gpu
@pytest.mark.parametrize("wave", [32, 64])
def test_every_kernel_is_launched_and_agrees(wave):
    with simulated_kernels(accelerator(), wave) as driver:
        assert set(self_check.check_kernels(accelerator()).values()) == {self_check.OK}
    assert set(driver.launched) == {
        name for path in KERNELS.glob("*.cu") for name in re.findall(r"^KERNEL (\w+)", path.read_text(), re.M)
    }


@pytest.mark.gpu
def test_the_gpu_agrees():
    assert set(self_check.check_kernels(accelerator()).values()) == {self_check.OK}


@needs_no_gpu
def test_a_mismatch_is_reported(monkeypatch):
    softmax = launch.edge_softmax
    monkeypatch.setattr(launch, "edge_softmax", lambda *arguments: softmax(*arguments) * 1.01)
    with simulated_kernels(accelerator(), 32):
        outcomes = self_check.check_kernels(accelerator())
    assert [name for name, outcome in outcomes.items() if outcome != self_check.OK] == ["edge_softmax"]
