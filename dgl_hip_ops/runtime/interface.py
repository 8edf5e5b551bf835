"""What launchers ask of a device, whatever runs the kernels."""

import abc
import functools
import sys
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.runtime.source import assemble
from dgl_hip_ops.runtime.structs import Packer, make_packer
from dgl_hip_ops.runtime.tuning import tuning_for
from dgl_hip_ops.torch_compat import is_zero_tensor

MAX_THREADS = 2**31  # HIP refuses a launch of 2^32

Kernel = Callable[[int, int, bytes], None]  # takes blocks, threads a block, and the packed struct of arguments

_PLAIN_DISPATCH = Tensor.__torch_dispatch__


class Properties(NamedTuple):
    name: str
    architecture: str
    wave: int
    resident_threads: int  # on all compute units together


class Program:
    """The kernels of one source, compiled. They queue behind torch's work on its current stream.

    Each struct of the source is an attribute that packs it: `program.SpmmArgs(indptr=..., ...)`.
    """

    def __init__(self, driver: "Driver", source: str, block: int) -> None:
        self.block = block
        self.source = source
        self._addresses = (driver.address, driver.checked_address)
        self._kernel = functools.cache(driver.load(source))

    def __getattr__(self, struct: str) -> Packer:
        if not struct[0].isupper():
            raise AttributeError(struct)
        packer = vars(self)[struct] = make_packer(self.source, struct, *self._addresses)
        return packer

    def blocks_for(self, threads: int) -> int:
        """The grid of a kernel that strides over `threads` items."""
        return (min(threads, MAX_THREADS) + self.block - 1) // self.block

    def launch(self, name: str, blocks: int, arguments: bytes) -> None:
        """Launches a kernel on `blocks` blocks. It does nothing for an empty grid."""
        if blocks:
            self._kernel(name)(blocks, self.block, arguments)

    def launch_in_parts(self, name: str, threads: int, arguments: bytes) -> None:
        """Launches a kernel that does not stride, in parts. It sets `first_thread`, the first field of the struct."""
        kernel, block, first = self._kernel(name), self.block, 0
        while threads - first > MAX_THREADS:
            kernel(MAX_THREADS // block, block, arguments)
            first += MAX_THREADS
            arguments = first.to_bytes(8, sys.byteorder) + arguments[8:]
        kernel((threads - first + block - 1) // block, block, arguments)


class Driver(abc.ABC):
    """Runs kernels on one device."""

    def __init__(self, properties: Properties) -> None:
        self.properties = properties
        self.tuning = tuning_for(properties.architecture)
        self.compile_seconds = 0.0
        self._programs: dict[tuple[object, ...], Program] = {}

    def program(self, name: str, block: int = 0, **parameters: str | int) -> Program:
        """kernels/NAME.cu with those macros defined, compiled once. The default block is the tuning table's."""
        key = (name, block, *parameters.values())
        if (program := self._programs.get(key)) is None:
            block = block or self.tuning.block
            source = assemble(name, {"WAVE": self.properties.wave, "BLOCK": block, **parameters})
            program = self._programs.setdefault(key, Program(self, source, block))
        return program

    def checked_address(self, tensor: Tensor) -> int:
        """A tensor's address, for a subclass or if it is null. Raises if it has no memory: that ruins a GPU context."""
        is_plain = type(tensor).__torch_dispatch__ is _PLAIN_DISPATCH
        address = self.address(tensor) if is_plain else 0
        if not address and tensor.numel():
            kind = "a lazy zero tensor" if is_zero_tensor(tensor) else f"a {type(tensor).__name__}"
            raise InputError(f"{kind} has no memory of its own for a kernel to read: pass a plain torch.Tensor")
        return address

    @abc.abstractmethod
    def load(self, source: str) -> Callable[[str], Kernel]:
        """Compiles `source`, and returns a function that finds its kernels by name."""

    @abc.abstractmethod
    def address(self, tensor: Tensor) -> int:
        """Where a contiguous tensor starts on the device."""

    @abc.abstractmethod
    def map_host(self, tensor: Tensor, owner: object) -> Tensor:
        """A device tensor over a pinned host tensor's memory. It keeps `owner` alive."""
