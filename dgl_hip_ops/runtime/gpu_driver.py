"""What the drivers of real GPUs share: compiler options, the cache, launching, and mapped host memory."""

import abc
import ctypes
import functools
import threading
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops import torch_compat
from dgl_hip_ops.runtime import cache
from dgl_hip_ops.runtime.interface import Driver, Kernel, Properties
from dgl_hip_ops.torch_compat import storage_at

OPTIONS = ("-std=c++17",)
# Weights as small as 1e-40 must count as positive, whatever the architecture's default.
HIP_OPTIONS = (*OPTIONS, "-Xclang", "-fdenormal-fp-math-f32=ieee")


def _properties(index: int) -> Properties:
    gpu: Any = torch.cuda.get_device_properties(index)
    return Properties(
        name=gpu.name,
        architecture=gpu.gcnArchName if torch.version.hip else f"sm_{gpu.major}{gpu.minor}",
        wave=gpu.warp_size,
        resident_threads=gpu.multi_processor_count * gpu.max_threads_per_multi_processor,
    )


class GpuDriver(Driver):
    """The base of the drivers of real GPUs. A subclass supplies its library's calls, made with this GPU current."""

    library: str  # its name, for people
    _compiler_version: object
    _enqueue: Callable[..., object]  # takes the arguments of hipModuleLaunchKernel, and raises if it fails

    def __init__(self, device: torch.device) -> None:
        self._device, self._index = device, device.index or 0
        super().__init__(_properties(self._index))
        architecture = self.properties.architecture
        self._options = (*HIP_OPTIONS, f"--offload-arch={architecture}") if torch.version.hip else OPTIONS
        self._open()
        versions = (self.library, self._compiler_version, torch.version.hip or torch.version.cuda)
        self._cache_key = f"{architecture} {versions} {self._options}\n"
        self.program("validate", index_t="i64")  # shows now whether compiling and loading work at all

    @abc.abstractmethod
    def _open(self) -> None:
        """Loads the library, and sets `_compiler_version` and `_enqueue`. Raises if it is unusable."""

    @abc.abstractmethod
    def _compile(self, source: str) -> bytes:
        """Compiles the source to a binary for this GPU."""

    @abc.abstractmethod
    def _load_module(self, binary: bytes) -> Callable[[str], int]:
        """Returns a function from a kernel's name to its handle, which keeps the module loaded."""

    @abc.abstractmethod
    def _device_pointer(self, host_pointer: int) -> int:
        """Where this GPU sees pinned memory. On ROCm that may differ from the host's address."""

    def load(self, source: str) -> Callable[[str], Kernel]:
        def compile_and_time() -> bytes:
            start = time.perf_counter()
            binary = self._compile(source)
            self.compile_seconds += time.perf_counter() - start
            return binary

        with torch.cuda.device(self._index):
            find = self._load_module(cache.cached(self._cache_key + source, compile_and_time))
        return functools.partial(self._kernel, find)

    def _kernel(self, find: Callable[[str], int], name: str) -> Kernel:
        index, enqueue = self._index, self._enqueue
        current_device, current_stream = torch_compat.current_gpu, torch_compat.stream_handle
        this_thread = threading.local()  # each thread must look the kernel up, which also gives it a context

        def launch(blocks: int, block: int, arguments: bytes) -> None:
            try:
                function = this_thread.function
            except AttributeError:
                with torch.cuda.device(index):
                    function = this_thread.function = find(name)
            pointer = ctypes.c_char_p(arguments)
            table = ctypes.addressof(pointer)  # of the kernel's parameters, which has this one entry
            if current_device() == index:
                enqueue(function, blocks, 1, 1, block, 1, 1, 0, current_stream(index), table, 0)
            else:
                with torch.cuda.device(index):
                    enqueue(function, blocks, 1, 1, block, 1, 1, 0, current_stream(index), table, 0)

        return launch

    def map_host(self, tensor: Tensor, owner: object) -> Tensor:
        with torch.cuda.device(self._index):
            pointer = self._device_pointer(tensor.data_ptr())
        storage: Any = storage_at(pointer, self._device, tensor.nbytes)
        storage.owners = (tensor, owner)  # torch keeps a storage's attributes for as long as a tensor uses it
        return torch.empty(0, dtype=tensor.dtype, device=self._device).set_(storage).view(tensor.shape)
