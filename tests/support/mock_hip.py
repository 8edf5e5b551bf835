"""Runs our driver on the real ROCm build of CuPy, over a mock HIP runtime in host memory.

hipRTC is real and compiles for gfx942. The mock loads its code objects, checks each launch against
the argument sizes recorded in them, and runs the same source on the host simulation. CPU tensors
pose as ROCm ones. This tests CuPy's HIP branch and our use of it, not AMD's runtime. It changes
torch for good, so it needs a process of its own.
"""

import collections
import contextlib
import ctypes
import itertools
import subprocess
import sys
from types import SimpleNamespace

import torch
from torch.utils import dlpack

from dgl_hip_ops import runtime
from dgl_hip_ops.runtime import cupy_driver
from tests.support import compilers, host_driver
from tests.support.tools import BUILD, require

CUPY = BUILD / "cupy-rocm"
MOCK = BUILD / "mock-hip"
DLPACK_CPU, DLPACK_ROCM = 1, 10

# The bodies of the functions that do anything. Those in SUCCEED return 0, and all others an error.
BODIES = {
    "hipGetDeviceCount": "(int* n) { *n = 1; return 0; }",
    "hipGetDevice": "(int* n) { *n = 0; return 0; }",
    "hipRuntimeGetVersion": "(int* v) { *v = 70051831; return 0; }",
    "hipDriverGetVersion": "(int* v) { *v = 70051831; return 0; }",
    "hipMemGetInfo": "(long* free, long* all) { *free = *all = 1l << 33; return 0; }",
    # Registered memory appears at another address, as it may on ROCm.
    "hipPointerGetAttributes": "(long* out, long at)"
    " { out[0] = 1 | gpu << 32; out[1] = at + shift; out[2] = at; return 0; }",
    "hipModuleLoadData": "(long* module, long image) { *module = on_load(image); return 0; }",
    "hipModuleGetFunction": "(long* kernel, long module, long name) { *kernel = on_find(module, name); return 0; }",
    "hipModuleLaunchKernel": "(long f, int x, int y, int z, int bx, int by, int bz, int shared, long stream, long args)"
    " { return y * z * by * bz != 1 || shared ? 1 : on_launch ? on_launch(f, x, bx, stream, args) : 0; }",
}
SUCCEED = ("hipSetDevice", "hipModuleUnload", "hipGetLastError", "hipDeviceSynchronize")


def _library(name, source, versions=None, links=()):
    """As in torch's wheel, the file's name lacks the version that CuPy asks for."""
    script = MOCK / f"{name}.map"
    script.write_text(
        "".join(f"{version} {{ global: {'; '.join(names)}; }};" for version, names in (versions or {}).items())
    )
    command = [
        "gcc",
        "-w",
        "-shared",
        "-fPIC",
        "-x",
        "c",
        "-",
        f"-Wl,-soname,{name}",
        "-o",
        MOCK / name.rpartition(".")[0],
        *links,
    ]
    subprocess.run(command + [f"-Wl,--version-script={script}"] * bool(versions), input=source, text=True, check=True)


def build():
    """Every HIP function that CuPy links to, and empty stand-ins for the libraries that we never call."""
    require((CUPY / "cupy").is_dir() and (compilers.ROCM / "lib").is_dir(), "CuPy for ROCm, with hipRTC,")
    MOCK.mkdir(exist_ok=True)
    symbols = subprocess.run(
        ["nm", "-D", "--undefined-only", *CUPY.glob("cupy*/**/*.so")], capture_output=True, text=True, check=True
    )
    versions = collections.defaultdict(set)
    for name, _, version in (word.partition("@") for word in symbols.stdout.split() if "@hip_" in word):
        versions[version].add(name)
    source = ["long shift, gpu, (*on_load)(), (*on_find)(); int (*on_launch)();"]
    for name in set().union(*versions.values()):
        code = 0 if name in SUCCEED or name.startswith("__hip") else 801
        source.append(
            f'char* {name}() {{ return "mock"; }}'
            if "GetError" in name
            else f"int {name}{BODIES.get(name, f'() {{ return {code}; }}')}"
        )
    hiprtc = ["-Wl,--no-as-needed", f"-L{compilers.ROCM}/lib", "-lhiprtc", f"-Wl,-rpath,{compilers.ROCM}/lib"]
    _library("libamdhip64.so.7", "\n".join(source), versions, hiprtc)
    _library("libhiprtc.so.7", "", links=hiprtc)
    _library("librocfft.so.0", "")
    _library("libroctracer64.so.4", "void roctracer_start() {} void roctracer_stop() {}", {"ROCTRACER_4.0": ["*"]})


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _device_type(capsule):
    return ctypes.c_int.from_address(_capsule_pointer(capsule, b"dltensor") + 8)


def _as_rocm(tensor):
    capsule = dlpack.to_dlpack(tensor)
    _device_type(capsule).value = DLPACK_ROCM
    return capsule


def _from_rocm(array):
    capsule = array.__dlpack__(stream=0)  # ROCm's default stream; CUDA's is 1
    assert _device_type(capsule).value == DLPACK_ROCM
    _device_type(capsule).value = DLPACK_CPU
    return dlpack.from_dlpack(capsule)


class MockHip:
    def __init__(self):
        self.library = ctypes.CDLL(str(MOCK / "libamdhip64.so"))  # torch loads this one
        self.stream, self.launches, self.errors = 0, [], []
        self._source, self._modules, self._kernels = None, [None], [None]
        word, number = ctypes.c_long, ctypes.c_int
        self._hooks = {
            "on_load": ctypes.CFUNCTYPE(word, word)(self._load),
            "on_find": ctypes.CFUNCTYPE(word, word, ctypes.c_char_p)(self._find),
            "on_launch": ctypes.CFUNCTYPE(number, word, number, number, word, word)(self._launch),
        }
        for name, hook in self._hooks.items():
            ctypes.c_void_p.in_dll(self.library, name).value = ctypes.cast(hook, ctypes.c_void_p).value
        sys.path.insert(0, str(CUPY))
        self._pose_as_rocm()

    def _pose_as_rocm(self):
        gpu = SimpleNamespace(
            name="mock",
            gcnArchName="gfx942:sramecc+:xnack-",
            warp_size=64,
            multi_processor_count=1,
            max_threads_per_multi_processor=2048,
        )
        torch.version.hip = "7.0"
        torch.cuda.get_device_properties = lambda index: gpu
        torch.cuda.device = lambda index: contextlib.nullcontext()
        torch._C._cuda_getDevice = lambda: 0
        torch._C._cuda_getCurrentRawStream = lambda index: self.stream
        cupy_driver.TORCH_LIBRARIES = MOCK
        cupy_driver.to_dlpack, torch.from_dlpack = _as_rocm, _from_rocm
        load = cupy_driver.CupyDriver.load

        def load_and_remember(driver, source):
            self._source = source
            return load(driver, source)

        cupy_driver.CupyDriver.load = load_and_remember

    def open(self):
        """A new driver, which then serves CPU tensors."""
        driver = cupy_driver.CupyDriver(torch.device("cpu"))
        runtime.set_driver(torch.device("cpu"), driver)
        return driver

    def _load(self, image):
        header = ctypes.string_at(image, 64)
        size = int.from_bytes(header[40:48], "little") + 64 * int.from_bytes(
            header[60:62], "little"
        )  # to the last section header
        recorded = {kernel[".name"]: kernel for kernel in compilers.amd_kernels(ctypes.string_at(image, size))}
        self._modules.append((recorded, host_driver.load_on_host(self._source, 64)))
        return len(self._modules) - 1

    def _find(self, module, name):
        recorded, find = self._modules[module]
        sizes = [
            argument[".size"]
            for argument in recorded[name.decode()][".args"]
            if not argument[".value_kind"].startswith("hidden")
        ]
        self._kernels.append((name.decode(), sizes, find(name.decode())))
        return len(self._kernels) - 1

    def _launch(self, number, blocks, threads, stream, arguments):
        name, sizes, kernel = self._kernels[number]
        starts = list((ctypes.c_long * (len(sizes) + 1)).from_address(arguments))
        self.launches.append((name, stream))
        # The driver lays the arguments end to end, and points past the last one too.
        error = [end - start for start, end in itertools.pairwise(starts)] != sizes and b"wrong argument sizes"
        if error := error or kernel(ctypes.byref(host_driver.Call(blocks, threads, len(sizes), None, arguments))):
            self.errors.append(f"{name}: {error.decode()}")
        return int(bool(error))
