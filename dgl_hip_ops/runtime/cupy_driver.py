"""The driver for real GPUs: hipRTC or NVRTC through CuPy, and tensors by DLPack.

Small graphs are bound by this path, so it uses CuPy's lower layer. On a 2-core x86-64 host with
CuPy 14.2, a tensor crosses in 0.3 us against cupy.from_dlpack's 3.6, and a launch of 22 arguments
is prepared in 1.0 us against a RawKernel's 6.9.
"""

import ctypes
import functools
import itertools
import struct
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from dgl_hip_ops.runtime import cache
from dgl_hip_ops.runtime.interface import NULL, Address, Argument, Driver, Kernel, Properties

OPTIONS = ("-std=c++17",)
# Weights as small as 1e-40 must count as positive, whatever the architecture's default.
HIP_OPTIONS = (*OPTIONS, "-Xclang", "-fdenormal-fp-math-f32=ieee")
TORCH_LIBRARIES = Path(torch.__file__).with_name("lib")


def _load_rocm_libraries() -> None:
    """Those that CuPy links to. torch's wheel has them under other file names, so they are found only if loaded."""
    for name in ("hiprtc", "rocfft", "roctracer64"):
        if (path := TORCH_LIBRARIES / f"lib{name}.so").exists():
            ctypes.CDLL(str(path))


def _properties(index: int) -> Properties:
    gpu: Any = torch.cuda.get_device_properties(index)
    return Properties(
        name=gpu.name,
        architecture=gpu.gcnArchName if torch.version.hip else f"sm_{gpu.major}{gpu.minor}",
        wave=gpu.warp_size,
        resident_threads=gpu.multi_processor_count * gpu.max_threads_per_multi_processor,
    )


def _argument_buffer(example: tuple[Argument, ...]) -> tuple[Callable[..., None], int, object]:
    """A function that fills it, the address of a table of pointers into it, and that table."""
    codes = [
        f"{len(value)}s" if isinstance(value, bytes) else "d" if isinstance(value, float) else "q" for value in example
    ]
    layout = struct.Struct("".join(codes))
    values = ctypes.create_string_buffer(layout.size)
    starts = itertools.accumulate(map(struct.calcsize, codes), initial=ctypes.addressof(values))
    table = (ctypes.c_void_p * (len(codes) + 1))(*starts)
    return functools.partial(layout.pack_into, values, 0), ctypes.addressof(table), table


def _kernel(cupy: Any, module: Any, index: int, name: str) -> Kernel:
    enqueue, current_device = cupy.cuda.driver.launchKernel, torch._C._cuda_getDevice
    current_stream = torch._C._cuda_getCurrentRawStream
    this_thread = threading.local()  # a launch releases the GIL, so threads cannot share a buffer

    def launch(blocks: int, block: int, arguments: tuple[Argument, ...]) -> None:
        try:
            function, pack, table, _ = this_thread.ready
        except AttributeError:
            with torch.cuda.device(index):
                cupy.cuda.runtime.setDevice(index)  # a new thread has no context yet
                this_thread.ready = (module.get_function(name).ptr, *_argument_buffer(arguments))
            function, pack, table, _ = this_thread.ready
        pack(*arguments)
        if current_device() == index:
            enqueue(function, blocks, 1, 1, block, 1, 1, 0, current_stream(index), table, 0)
        else:
            with torch.cuda.device(index):
                enqueue(function, blocks, 1, 1, block, 1, 1, 0, current_stream(index), table, 0)

    return launch


class CupyDriver(Driver):
    def __init__(self, device: torch.device) -> None:
        # torch comes first, so that CuPy finds its HIP runtime loaded and does not bring another.
        self._index = device.index or 0
        super().__init__(_properties(self._index))
        if torch.version.hip:
            _load_rocm_libraries()
        import cupy

        if bool(cupy.cuda.runtime.is_hip) != bool(torch.version.hip):
            raise RuntimeError("CuPy and torch are built for different GPU vendors")
        self._cupy = cupy
        self._consume = cupy._core.dlpack.DLPackMemory
        architecture = self.properties.architecture
        self._options = (*HIP_OPTIONS, f"--offload-arch={architecture}") if torch.version.hip else OPTIONS
        versions = (cupy.cuda.nvrtc.getVersion(), torch.version.hip or torch.version.cuda)
        self._cache_key = f"{architecture} {versions} {self._options}\n"

        # Show now whether compiling works at all, and that a view crosses with its offset applied.
        self.program("survey", Id="i64")
        view = torch.empty(2, device=device)[1:]
        if self.share(view) != view.data_ptr():
            raise RuntimeError("this torch exports views with a DLPack byte offset")

    def _compile(self, source: str) -> bytes:
        start = time.perf_counter()
        # Not RawModule: on ROCm it needs hipcc, and everywhere it flushes denormals.
        binary, _ = self._cupy.cuda.compiler.compile_using_nvrtc(source, self._options, cache_in_memory=True)
        self.compile_seconds += time.perf_counter() - start
        return bytes(binary) + b"\0"  # CuPy takes a HIP code object for text, and drops its last byte

    def load(self, source: str) -> Callable[[str], Kernel]:
        with torch.cuda.device(self._index):
            module = self._cupy.cuda.function.Module()
            module.load(cache.cached(self._cache_key + source, lambda: self._compile(source)))
        return functools.partial(_kernel, self._cupy, module, self._index)

    def share(self, tensor: Tensor | None) -> Address:
        if tensor is None:
            return NULL
        # A capsule, because the __dlpack__ protocol negotiates streams at ten times the cost.
        memory = self._consume(to_dlpack(tensor))
        address = Address(memory.ptr)
        address.owner = memory
        return address

    def map_host(self, tensor: Tensor, owner: object) -> Tensor:
        cuda = self._cupy.cuda
        with torch.cuda.device(self._index):
            # On ROCm the device's address for registered memory may differ from the host's.
            found = cuda.runtime.pointerGetAttributes(tensor.data_ptr())
            address = found.devicePointer
            if torch.version.hip and found.device != self._index and address != tensor.data_ptr():
                raise RuntimeError(f"GPU {self._index} cannot read memory that was pinned for GPU {found.device}")
            memory = cuda.UnownedMemory(address, tensor.nbytes, (tensor, owner), self._index)
            array = self._cupy.ndarray((tensor.nbytes,), "uint8", cuda.MemoryPointer(memory, 0))
            return torch.from_dlpack(array).view(tensor.dtype).view(tensor.shape)
