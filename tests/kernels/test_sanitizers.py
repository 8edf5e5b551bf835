"""The kernels under memory and race checkers, each in a process of its own."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.tools import ROOT, require, sample

# Every kernel on ordinary input, and the tests of input that tries to lead one astray.
SELECTED = (
    "every_kernel_is_launched or named or hubs or two_levels or wide_dot or fused_is or numbering or three_passes "
    "or 64_bits"
)


def run(command, **environment):
    done = subprocess.run(command, cwd=ROOT, env={**os.environ, **environment}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


@pytest.mark.toolchain
@pytest.mark.parametrize("wave", sample([32, 64], "sanitizers", one_in=2))
def test_the_host_simulation_is_clean_under_asan_and_ubsan(wave):
    compiler = require(shutil.which("g++"), "g++")
    # libstdc++ too, or the sanitizer cannot find how to throw when torch does.
    libraries = [run([compiler, f"-print-file-name={name}"]).strip() for name in ("libasan.so", "libstdc++.so")]
    require(os.path.isabs(libraries[0]), "libasan")
    selection = f"(wave{wave} or agrees[{wave}]) and ({SELECTED})"
    command = [sys.executable, "-m", "pytest", "-q", "--capture=sys", "tests", "-k", selection]
    assert " passed" in run(
        command,
        LD_PRELOAD=" ".join(libraries),
        ASAN_OPTIONS="detect_leaks=0",
        SIMT_SANITIZE="1",
        CUDA_VISIBLE_DEVICES="",
    )


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck"])
def test_the_gpu_is_clean_under_compute_sanitizer(tool):
    if (sanitizer := shutil.which("compute-sanitizer")) is None:
        pytest.skip("compute-sanitizer is not installed")
    command = [sanitizer, "--tool", tool, "--error-exitcode=9", sys.executable, "-m", "dgl_hip_ops", "doctor"]
    # Without torch's pool, each tensor is an allocation whose bounds the tool knows.
    done = subprocess.run(
        command, cwd=ROOT, env={**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}, capture_output=True, text=True
    )
    if "Device not supported" in done.stdout:
        pytest.skip("compute-sanitizer does not support this device")
    assert done.returncode == 0, done.stdout[:4000]
