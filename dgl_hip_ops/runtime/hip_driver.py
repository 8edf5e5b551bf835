"""The driver for AMD GPUs where CuPy cannot serve: it calls the HIP and hipRTC that torch runs on."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from typing import Any

from torch import Tensor

from dgl_hip_ops.runtime import rocm_libraries
from dgl_hip_ops.runtime.gpu_driver import GpuDriver

_SIGNATURES = {
    "hipModuleLoadData": [c_void_p, c_char_p],
    "hipModuleGetFunction": [c_void_p, c_void_p, c_char_p],
    "hipModuleLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p],
    "hipHostGetDevicePointer": [c_void_p, c_void_p, c_uint],
}


def compile_source(hiprtc: Any, source: str, options: Sequence[str]) -> bytes:
    """The code object that the library `hiprtc` makes of `source`. Raises RuntimeError with the compiler's log."""
    program = c_void_p()

    def read(what: str) -> bytes:
        size = c_size_t()
        getattr(hiprtc, f"hiprtcGet{what}Size")(program, byref(size))
        buffer = ctypes.create_string_buffer(size.value + 1)
        getattr(hiprtc, f"hiprtcGet{what}")(program, buffer)
        return buffer.raw[: size.value]

    if status := hiprtc.hiprtcCreateProgram(byref(program), source.encode(), b"kernel.cu", 0, None, None):
        raise RuntimeError(f"hiprtcCreateProgram failed with status {status}")
    try:
        flags = (c_char_p * len(options))(*map(str.encode, options))
        if status := hiprtc.hiprtcCompileProgram(program, len(options), flags):
            raise RuntimeError(f"compiling failed with status {status}: {read('ProgramLog').decode(errors='replace')}")
        return read("Code")
    finally:
        hiprtc.hiprtcDestroyProgram(byref(program))


class HipDriver(GpuDriver):
    library = "HIP"

    def _open(self) -> None:
        self._hip = ctypes.CDLL(str(rocm_libraries.hip_runtime()))
        self._hiprtc = rocm_libraries.load("hiprtc")
        self._hip.hipGetErrorString.restype = c_char_p
        for name, argtypes in _SIGNATURES.items():
            function = getattr(self._hip, name)
            function.argtypes, function.errcheck = argtypes, self._check
        self._hip.hipGetLastError()  # a failed start of CuPy may have left one
        major, minor = c_int(), c_int()
        self._hiprtc.hiprtcVersion(byref(major), byref(minor))
        self._compiler_version = (major.value, minor.value)
        self._enqueue = self._hip.hipModuleLaunchKernel
        self._binaries: list[bytes] = []  # HIP may read a binary as late as its first launch

    def _check(self, status: int, function: Any, arguments: object) -> None:
        if status:
            self._hip.hipGetLastError()  # clears it, or torch's next call would report it too
            raise RuntimeError(f"{function.__name__}: {self._hip.hipGetErrorString(status).decode()}")

    def _compile(self, source: str) -> bytes:
        return compile_source(self._hiprtc, source, self._options)

    def _load_module(self, binary: bytes) -> Callable[[str], int]:
        self._binaries.append(binary)
        module = c_void_p()
        self._hip.hipModuleLoadData(byref(module), binary)

        def find(name: str) -> int:
            function = c_size_t()
            self._hip.hipModuleGetFunction(byref(function), module, name.encode())
            return function.value

        return find

    def _device_pointer(self, host_pointer: int) -> int:
        pointer = c_size_t()
        self._hip.hipHostGetDevicePointer(byref(pointer), host_pointer, 0)
        return pointer.value

    def address(self, tensor: Tensor) -> int:
        return tensor.data_ptr()
