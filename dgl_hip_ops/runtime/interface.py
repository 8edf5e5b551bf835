"""What launchers ask of a device, whatever runs the kernels."""

import abc
import functools
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from dgl_hip_ops.runtime.source import assemble

DEFAULT_BLOCK = 256
MAX_THREADS = 2**31  # HIP refuses a launch of 2^32


class Properties(NamedTuple):
    name: str
    architecture: str
    wave: int
    resident_threads: int  # on all compute units together


class Address(int):
    """An array as a kernel argument. It keeps the array alive."""

    owner: object


NULL = Address(0)

# An Address arrives as a pointer, another int as i64, a float as double, and bytes as a struct.
Argument = int | float | bytes
Kernel = Callable[[int, int, tuple[Argument, ...]], None]  # takes blocks, threads a block, arguments


class Program:
    """The kernels of one file, compiled with one set of parameters. They queue behind torch's work."""

    def __init__(self, block: int, find: Callable[[str], Kernel]) -> None:
        self.block = block
        self._kernel = functools.cache(find)

    def blocks_for(self, threads: int) -> int:
        """For kernels that stride."""
        return (min(threads, MAX_THREADS) + self.block - 1) // self.block

    def launch(self, name: str, blocks: int, *arguments: Argument) -> None:
        if blocks:
            self._kernel(name)(blocks, self.block, arguments)

    def launch_in_parts(self, name: str, threads: int, *arguments: Argument) -> None:
        """For kernels that do not stride. Their first argument is the number of their first thread."""
        kernel, block, first = self._kernel(name), self.block, 0
        while threads - first > MAX_THREADS:
            kernel(MAX_THREADS // block, block, (first, *arguments))
            first += MAX_THREADS
        kernel((threads - first + block - 1) // block, block, (first, *arguments))


class Driver(abc.ABC):
    """Runs kernels on one device."""

    def __init__(self, properties: Properties) -> None:
        self.properties = properties
        self.compile_seconds = 0.0
        self._programs: dict[tuple[object, ...], Program] = {}

    def program(self, name: str, block: int = DEFAULT_BLOCK, **parameters: str | int) -> Program:
        key = (name, block, *parameters.values())
        if (program := self._programs.get(key)) is None:
            source = assemble(name, {"WAVE": self.properties.wave, "BLOCK": block, **parameters})
            program = self._programs.setdefault(key, Program(block, self.load(source)))
        return program

    @abc.abstractmethod
    def load(self, source: str) -> Callable[[str], Kernel]:
        """Compiles `source`, and returns a function that finds its kernels by name."""

    @abc.abstractmethod
    def share(self, tensor: Tensor | None) -> Address:
        """A contiguous tensor, without a copy; NULL for None."""

    @abc.abstractmethod
    def map_host(self, tensor: Tensor, owner: object) -> Tensor:
        """A device tensor over a pinned host tensor's memory. It keeps `owner` alive."""
