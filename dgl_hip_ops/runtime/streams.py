"""Orders work across streams where users cannot, because they never saw it."""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import torch
from torch import Tensor

Value = TypeVar("Value")


def current_stream(tensor: Tensor) -> int:
    """That of its device, as a handle."""
    return torch._C._cuda_getCurrentRawStream(tensor.get_device()) if tensor.is_cuda else 0


@functools.cache
def _reading_stream(gpu: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(gpu)


class _Markers(threading.local):
    """Making an event costs more than recording it, so each thread keeps one for each GPU."""

    def __init__(self) -> None:
        self.on = functools.cache(lambda gpu: torch.Event(torch.device("cuda", gpu)))


_markers = _Markers()


def read_last_later(values: Tensor) -> Callable[[], int]:
    """Returns a function that reads values[-1], without waiting for what is queued from now on."""
    gpu = values.get_device()
    written = _markers.on(gpu)
    written.record(torch.accelerator.current_stream(gpu))

    def read() -> int:
        stream = _reading_stream(gpu)
        written.wait(stream)
        with torch.cuda.stream(stream):
            return int(values[-1])

    return read


class Shared(Generic[Value]):
    """A tensor, or a tuple with some, that was built lazily on one stream and is safe on any."""

    __slots__ = ("_gpu", "_streams", "_value")

    def __init__(self, value: Value, like: Tensor) -> None:
        self._value = value
        self._gpu = like.get_device()
        self._streams = [torch._C._cuda_getCurrentRawStream(self._gpu)] if like.is_cuda else []

    def get(self) -> Value:
        if self._streams and (stream := torch._C._cuda_getCurrentRawStream(self._gpu)) not in self._streams:
            # Once a stream. An event would be finer, but would cost every block that is built.
            torch.cuda.synchronize(self._gpu)
            self.record_stream(torch.cuda.current_stream(self._gpu))
            self._streams.append(stream)
        return self._value

    def record_stream(self, stream: torch.Stream) -> None:
        for tensor in self._tensors():
            tensor.record_stream(stream)

    def _tensors(self) -> Iterator[Tensor]:
        parts = self._value if isinstance(self._value, tuple) else (self._value,)
        return (part for part in parts if isinstance(part, Tensor))
