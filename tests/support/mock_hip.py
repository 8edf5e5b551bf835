"""Runs our drivers over a mock HIP runtime in host memory, laid out as each kind of ROCm install is.

hipRTC is real and compiles for gfx942, and so is CuPy's ROCm wheel. The mock loads the code objects,
checks each launch against the argument sizes recorded in them, and runs the same source on the host
simulation. CPU tensors pose as ROCm ones. This tests our calls and CuPy's, not AMD's runtime. It
changes torch for good, so it needs a process of its own.
"""

import collections
import contextlib
import ctypes
import shutil
import subprocess
import sys
from types import SimpleNamespace

import torch
from torch.utils import dlpack

from dgl_hip_ops import runtime, torch_compat
from dgl_hip_ops.runtime import cupy_driver, gpu_driver, registry
from tests.support import compilers, host_driver
from tests.support.tools import BUILD, require

CUPY = BUILD / "cupy-rocm"
CPU = torch.device("cpu")
DLPACK_ROCM = 10

# Each library's soname, and the files that hold it in each layout.
SONAMES = {
    "amdhip64": "libamdhip64.so.7",
    "hiprtc": "libhiprtc.so.7",
    "roctracer64": "libroctracer64.so.4",
    "hipblas": "libhipblas.so.3",
    "rocfft": "librocfft.so.0",
}
PIP_PACKAGES = {name: "libraries" if name in ("hipblas", "rocfft") else "core" for name in SONAMES}
LAYOUTS = {
    "bundled": {name: f"torch/lib/lib{name}.so" for name in SONAMES},
    "pip": {name: f"_rocm_sdk_{PIP_PACKAGES[name]}/lib/{soname}" for name, soname in SONAMES.items()},
    "system": {name: f"opt/rocm-7.2.0/lib/{soname}.2.70200" for name, soname in SONAMES.items()},
}

# The bodies of the functions that do anything. Those in SUCCEED return 0, and all others an error.
BODIES = {
    "hipGetDeviceCount": "(int* n) { *n = 1; return 0; }",
    "hipGetDevice": "(int* n) { *n = 0; return 0; }",
    "hipRuntimeGetVersion": "(int* v) { *v = 70051831; return 0; }",
    "hipDriverGetVersion": "(int* v) { *v = 70051831; return 0; }",
    "hipMemGetInfo": "(long* free, long* all) { *free = *all = 1l << 33; return 0; }",
    # Registered memory appears at another address, as it may on ROCm.
    "hipHostRegister": "(long at, long size) { pinned = at; pinned_end = at + size; return 0; }",
    "hipHostUnregister": "(long at) { pinned_end = 0; return at != pinned; }",
    # Memory that is allocated pinned is left out of a forked process (MADV_DONTFORK), as on ROCm.
    "hipHostMalloc": "(long* out, long size) { if (size > most_pinned) return last_error = 2;"
    " *out = pinned = mmap(0l, size, 3, 34, -1, 0l); pinned_end = pinned + size; return madvise(pinned, size, 10); }",
    "hipHostFree": "(long at) { long size = pinned_end - at; pinned_end = 0; return munmap(at, size); }",
    "hipStreamCreateWithFlags": "(long* out, int flags) { *out = 0x7f0000000000 + 16 * ++streams + flags; return 0; }",
    "hipHostGetDevicePointer": "(long* out, long at)"
    " { *out = at + shift; return at < pinned || at >= pinned_end ? last_error = 1 : 0; }",
    "hipPointerGetAttributes": "(long* out, long at)"
    " { out[0] = 1 | gpu << 32; out[2] = at; return hipHostGetDevicePointer(out + 1, at); }",
    "hipGetLastError": "() { int error = last_error; last_error = 0; return error; }",
    "hipModuleLoadData": "(long* module, long image) { *module = on_load(image); return 0; }",
    "hipModuleGetFunction": "(long* kernel, long module, long name) { *kernel = on_find(module, name); return 0; }",
    "hipModuleLaunchKernel": "(long f, int x, int y, int z, int bx, int by, int bz, int shared, long stream, long args)"
    " { return y * z * by * bz != 1 || shared ? 1 : on_launch ? on_launch(f, x, bx, stream, args) : 0; }",
}
SUCCEED = ("hipSetDevice", "hipModuleUnload", "hipDeviceSynchronize")


def _build_library(path, source="", versions=None, links=()):
    command = ["gcc", "-w", "-shared", "-fPIC", "-x", "c", "-", "-x", "none", "-o", path, f"-Wl,-soname,{path.name}"]
    if versions:
        script = path.with_suffix(".map")
        script.write_text("".join(f"{tag} {{ global: {'; '.join(names)}; }};" for tag, names in versions.items()))
        command.append(f"-Wl,--version-script={script}")
    subprocess.run([*command, "-Wl,--no-as-needed", *links], input=source, text=True, check=True)


def build(folder):
    """Every HIP function that CuPy links to, and empty stand-ins for the libraries that we never call."""
    require((CUPY / "cupy").is_dir() and (compilers.ROCM / "lib").is_dir(), "CuPy for ROCm, with hipRTC,")
    symbols = subprocess.check_output(["nm", "-D", "--undefined-only", *CUPY.glob("cupy*/**/*.so")], text=True)
    versions = collections.defaultdict(set)
    for name, _, version in (word.partition("@") for word in symbols.split() if "@hip_" in word):
        versions[version].add(name)
    source = ["long shift, gpu, pinned, pinned_end, last_error, (*on_load)(), (*on_find)(); int (*on_launch)();"]
    source += ["long streams, most_pinned = 1l << 30, mmap();"]
    source += [f"int {name}{body}" for name, body in BODIES.items()]
    for name in set().union(*versions.values()) - set(BODIES):
        code = 0 if name in SUCCEED or name.startswith("__hip") else 801
        source.append(
            f'char* {name}() {{ return "mock"; }}' if "GetError" in name else f"int {name}() {{ return {code}; }}"
        )
    hiprtc = [f"-L{compilers.ROCM}/lib", "-lhiprtc", f"-Wl,-rpath,{compilers.ROCM}/lib"]
    tracer = "void roctracer_start() {} void roctracer_stop() {}"
    _build_library(folder / SONAMES["amdhip64"], "\n".join(source), versions, hiprtc)
    _build_library(folder / SONAMES["hiprtc"], links=hiprtc)
    _build_library(folder / SONAMES["roctracer64"], tracer, {"ROCTRACER_4.0": ["*"]})
    _build_library(folder / SONAMES["hipblas"])
    _build_library(folder / SONAMES["rocfft"])
    _build_library(folder / "libtorch_hip.so", links=[folder / SONAMES["amdhip64"], folder / SONAMES["hipblas"]])


def install(built, root, files):
    """Copies the libraries to where `files` says, and loads those that torch would. Returns the HIP runtime."""
    for name, file in files.items():
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(built / SONAMES[name], root / file)
    hip, _ = (ctypes.CDLL(str(root / files[name])) for name in ("amdhip64", "hipblas"))
    torch._C.__file__ = str(built / "libtorch_hip.so")
    return hip


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _device_type(capsule):
    return ctypes.c_int.from_address(_capsule_pointer(capsule, b"dltensor") + 8)


def _as_rocm(tensor):
    capsule = dlpack.to_dlpack(tensor)
    _device_type(capsule).value = DLPACK_ROCM
    return capsule


class MockHip:
    def __init__(self, library):
        self.library = library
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
        torch_compat.current_gpu = lambda: 0
        torch_compat.stream_handle = lambda index: self.stream
        torch.cuda.synchronize = lambda: None
        torch.cuda.check_error = lambda status: self.errors.extend(["pinning failed"] * status)
        torch.cuda.cudart = lambda: SimpleNamespace(
            cudaHostRegister=lambda at, size, flags: self.library.hipHostRegister(*map(ctypes.c_long, (at, size))),
            cudaHostUnregister=lambda at: self.library.hipHostUnregister(ctypes.c_long(at)),
        )
        cupy_driver.to_dlpack = _as_rocm
        load = gpu_driver.GpuDriver.load

        def load_and_remember(driver, source):
            self._source = source
            return load(driver, source)

        gpu_driver.GpuDriver.load = load_and_remember

    def variable(self, name):
        return ctypes.c_long.in_dll(self.library, name)

    def open(self):
        """The driver that the registry chooses, which then serves CPU tensors."""
        driver = registry._open(CPU)
        runtime.set_driver(CPU, driver)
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
        self.launches.append((name, stream))
        (size,) = sizes  # as hipRTC lays the struct out, which the host's compiler must agree with
        if error := kernel(blocks, threads, ctypes.c_void_p.from_address(arguments), size):
            self.errors.append(f"{name}: {error.decode()}")
        return int(bool(error))
