"""The first choice of driver: hipRTC or NVRTC through CuPy, and tensors by DLPack.

Small graphs are bound by this path, so it uses CuPy's lower layer. On a 2-core x86-64 host with
CuPy 14.2, a tensor crosses in 0.3 us against cupy.from_dlpack's 3.6.
"""

import contextlib
import importlib.util
from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from dgl_hip_ops.runtime import rocm_libraries
from dgl_hip_ops.runtime.gpu_driver import GpuDriver

# CuPy's ROCm wheel asks for these by name, and says nothing of where they are.
_LINKED_BY_CUPY = ("hiprtc", "rocfft", "roctracer64")


class CupyDriver(GpuDriver):
    library = "CuPy"

    def _open(self) -> None:
        if torch.version.hip and importlib.util.find_spec("cupy"):
            for name in _LINKED_BY_CUPY:
                with contextlib.suppress(FileNotFoundError):  # other builds of CuPy do without
                    rocm_libraries.load(name)
        import cupy

        if bool(cupy.cuda.runtime.is_hip) != bool(torch.version.hip):
            raise RuntimeError("CuPy and torch are built for different GPU vendors")
        if torch.version.hip and len(runtimes := rocm_libraries.loaded("amdhip64")) > 1:
            raise RuntimeError(f"CuPy may not share torch's HIP runtime: found {' and '.join(map(str, runtimes))}")
        self._cuda = cupy.cuda
        self._compiler_version = cupy.cuda.nvrtc.getVersion()
        self._enqueue = cupy.cuda.driver.launchKernel
        self._consume = cupy._core.dlpack.DLPackMemory
        view = torch.empty(2, device=self._device)[1:]
        if self.address(view) != view.data_ptr():
            raise RuntimeError("this torch exports views with a DLPack byte offset")

    def _compile(self, source: str) -> bytes:
        # Not RawModule: on ROCm it needs hipcc, and everywhere it flushes denormals.
        binary, _ = self._cuda.compiler.compile_using_nvrtc(source, self._options, cache_in_memory=True)
        return bytes(binary) + b"\0"  # CuPy takes a HIP code object for text, and drops its last byte

    def _load_module(self, binary: bytes) -> Callable[[str], int]:
        module = self._cuda.function.Module()
        module.load(binary)

        def find(name: str) -> int:
            self._cuda.runtime.setDevice(self._index)  # a new thread has no context yet
            return module.get_function(name).ptr

        return find

    def _device_pointer(self, host_pointer: int) -> int:
        found = self._cuda.runtime.pointerGetAttributes(host_pointer)
        if torch.version.hip and found.device != self._index and found.devicePointer != host_pointer:
            raise RuntimeError(f"GPU {self._index} cannot read memory that was pinned for GPU {found.device}")
        return found.devicePointer

    def address(self, tensor: Tensor) -> int:
        # A capsule, because the __dlpack__ protocol negotiates streams at ten times the cost.
        return self._consume(to_dlpack(tensor)).ptr
