"""The vendors' run-time compilers, which need no GPU. Their C interfaces differ by a prefix."""

import ctypes
import functools
import io
import re
import shutil
import subprocess

from dgl_hip_ops.runtime.gpu_driver import HIP_OPTIONS, OPTIONS
from dgl_hip_ops.runtime.hip_driver import compile_source
from tests.support.tools import BUILD, require
from tests.support.variants import source_of

ROCM = BUILD / "rocm"
AMD_WAVES = {"gfx908": 64, "gfx90a": 64, "gfx942": 64, "gfx1030": 32, "gfx1100": 32, "gfx1201": 32}


@functools.cache
def _hiprtc():
    path = ROCM / "lib/libhiprtc.so"
    require(path.exists(), "hipRTC")
    return ctypes.CDLL(str(path))


@functools.cache
def _nvrtc():
    path, *_ = require(list(BUILD.glob("nvrtc/nvidia/*/lib/libnvrtc.so.*")), "NVRTC")
    ctypes.CDLL(str(next(path.parent.glob("libnvrtc-builtins.so.*"))))
    return ctypes.CDLL(str(path))


class _Renamed:
    """A library under hipRTC's names, for compile_source."""

    def __init__(self, library, prefix, product):
        self._library, self._prefix, self._product = library, prefix, product

    def __getattr__(self, name):
        return self._library[name.replace("hiprtc", self._prefix).replace("Code", self._product)]


def translation_units(variants, wave, size=48):
    """The variants' sources, many to a unit and each in its own namespace: starting a compiler costs 0.25 s."""

    def enclosed(number, name, parameters):
        source = source_of(name, parameters, wave).replace('extern "C" ', "")
        label = re.sub(r"\W", "_", "_".join(map(str, (number, name, *parameters.values()))))[:100]
        macros = sorted(set(re.findall(r"^#define (\w+)", source, re.MULTILINE)))
        return f"namespace variant_{label} {{\n{source}\n}}\n" + "".join(f"#undef {macro}\n" for macro in macros)

    for first in range(0, len(variants), size):
        yield "".join(enclosed(number, *variant) for number, variant in enumerate(variants[first : first + size]))


def hiprtc(source, architecture):
    return compile_source(_hiprtc(), source, [*HIP_OPTIONS, f"--offload-arch={architecture}"])


def hiprtc_bitcode(source, architecture):
    """Stops before the optimiser, by when every error in the source has shown."""
    options = [*HIP_OPTIONS, f"--offload-arch={architecture}", "-fgpu-rdc", "-Xclang", "-disable-llvm-passes"]
    return compile_source(_Renamed(_hiprtc(), "hiprtc", "Bitcode"), source, options)


def nvrtc(source, architecture):
    return compile_source(_Renamed(_nvrtc(), "nvrtc", "CUBIN"), source, [*OPTIONS, f"-arch={architecture}"])


def clang(source, architecture):
    """For architectures that are newer than the hipRTC at hand. It takes hipRTC's own built-ins."""
    compiler = require(shutil.which("clang++-22"), "clang 22")
    _hiprtc()
    builtins = ctypes.CDLL(str(next(ROCM.glob("lib/libhiprtc-builtins.so*"))))
    size = ctypes.c_uint.in_dll(builtins, "__hipRTC_header_size").value
    header = bytes((ctypes.c_char * size).in_dll(builtins, "__hipRTC_header")).rstrip(b"\0").decode()
    command = [
        *(compiler, "-x", "hip", f"--offload-arch={architecture}", "--offload-device-only", "--no-gpu-bundle-output"),
        *("-O3", "-nogpuinc", "-nogpulib", "-D__HIPCC_RTC__", "-w", *HIP_OPTIONS, "-S", "-o", "-", "-"),
        "-D__AMDGCN_WAVEFRONT_SIZE=64",  # the built-ins use it, and clang no longer defines it
    ]
    done = subprocess.run(command, input=f"{header}\n{source}", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:4000]
    return done.stdout


def amd_kernels(binary):
    """What the compiler recorded about each kernel: its wave size, registers, scratch and arguments."""
    import msgpack
    from elftools.elf.elffile import ELFFile

    (note,) = (
        note
        for note in ELFFile(io.BytesIO(binary)).get_section_by_name(".note").iter_notes()
        if note["n_name"] == "AMDGPU"
    )
    return msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"]
