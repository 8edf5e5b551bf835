"""Runs the real kernels on the host, built by g++ against simt.h."""

import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import torch

from dgl_hip_ops import runtime
from tests.support.tools import BUILD, require

HERE = Path(__file__).parent
SANITIZE = bool(os.environ.get("SIMT_SANITIZE"))
FLAGS = ["-std=c++17", "-shared", "-fPIC", "-fno-strict-aliasing", "-ffp-contract=off", "-w"]
FLAGS += ["-Wl,-Bsymbolic-functions"]  # or a loaded library's symbol could stand in for a kernel of its name
FLAGS += ["-fno-gnu-unique"]  # or all loaded variants would share a template's shared memory
FLAGS += ["-O0", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if SANITIZE else ["-O1"]


def build_library(source, flags=()):
    """Cached by content, and safe for several test processes."""
    require(platform.machine() == "x86_64" and shutil.which("g++"), "g++ for x86-64")
    command = ["g++", *FLAGS, *flags, "-x", "c++", "-"]
    path = BUILD / "host" / f"{hashlib.sha256(repr((command, source)).encode()).hexdigest()}.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        plain = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        done = subprocess.run([*command, "-o", draft], input=source, text=True, capture_output=True, env=plain)
        assert done.returncode == 0, done.stderr
        draft.replace(path)
    return str(path)


@functools.cache
def _scheduler():
    return ctypes.CDLL(build_library((HERE / "simt.cpp").read_text(), ["-O2"]), ctypes.RTLD_GLOBAL)


def load_on_host(source, wave):
    """Returns a function that finds a kernel, which returns an error or None.

    A kernel takes its blocks, its threads a block, the address of its struct, and that struct's size.
    """
    _scheduler()
    entries = "".join(
        f'extern "C" const char* run_{name}(unsigned blocks, unsigned threads, const void* arguments, unsigned size)'
        f" {{ return simt::run({name}, blocks, threads, arguments, size); }}\n"
        for name in re.findall(r"^KERNEL (\w+)", source, re.MULTILINE)
    )
    # PyDLL keeps the interpreter's lock: there is one scheduler for all threads.
    library = ctypes.PyDLL(
        build_library(f"#define SIMT_WAVE {wave}\n{(HERE / 'simt.h').read_text()}{source}\n{entries}")
    )

    def find(name):
        kernel = library[f"run_{name}"]
        kernel.restype = ctypes.c_char_p
        return kernel

    return find


class HostDriver(runtime.Driver):
    """A small device, so that small inputs reach the paths of large ones. It is tuned as a GPU of its wave size."""

    def __init__(self, wave):
        super().__init__(
            runtime.Properties("the host simulation", "gfx942" if wave == 64 else "sm_90", wave, resident_threads=1024)
        )
        self.launched = []

    def load(self, source):
        find = load_on_host(source, self.properties.wave)
        return lambda name: functools.partial(self._launch, find(name))

    def checked_address(self, tensor):
        return super().checked_address(getattr(tensor, "host", tensor))  # the simulated device wraps its tensors

    def address(self, tensor):
        assert tensor.is_contiguous()
        return tensor.data_ptr()

    def _launch(self, kernel, blocks, block, arguments):
        self.launched.append(kernel.__name__.removeprefix("run_"))
        error = kernel(blocks, block, arguments, len(arguments))
        assert error is None, f"{kernel.__name__}: {error.decode()}"
        if (tape := getattr(sys.modules.get("tests.support.simulated"), "TAPE", None)) is not None:
            tape.append(functools.partial(self._launch, kernel, blocks, block, arguments))

    def map_host(self, tensor, owner):
        from tests.support.simulated import SimulatedTensor

        # As on a GPU, it has a storage of its own.
        memory = (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
        memory.owners = tensor, owner
        return SimulatedTensor(torch.frombuffer(memory, dtype=tensor.dtype).view(tensor.shape))


_driver_for = functools.cache(HostDriver)


@contextlib.contextmanager
def simulated_kernels(device, wave):
    """Memory starts as NaN or the largest integer, so that reading what nothing wrote shows."""
    driver = _driver_for(wave)
    driver.launched.clear()
    previous = runtime.set_driver(device, driver)
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield driver
    finally:
        torch.use_deterministic_algorithms(False)
        runtime.set_driver(device, previous)
