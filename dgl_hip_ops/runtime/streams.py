"""Orders work across streams where users cannot, because they never saw it. It never blocks the host."""

import functools
from collections.abc import Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.utils._pytree import tree_leaves

Value = TypeVar("Value")


@functools.cache
def _gpu_index(device: torch.device) -> int | None:
    """Cached, since `device.type` makes a new string each time."""
    return device.index if device.type == "cuda" else None


def is_capturing(device: torch.device) -> bool:
    """Whether launches are being recorded into a GPU graph, and so have not run when they return."""
    return not is_dynamo_compiling() and _gpu_index(device) is not None and torch._C._cuda_isCurrentStreamCapturing()


class Shared(Generic[Value]):
    """A tensor, or a nest of tuples and lists that holds some, which was built on one stream and is safe on any."""

    def __init__(self, value: Value, device: torch.device) -> None:
        self._value = value
        self._gpu = gpu = None if is_dynamo_compiling() else _gpu_index(device)
        # Those that are ordered after the build, the builder first. Each is a stream id, a GPU and a device type.
        self._streams = [] if gpu is None else [torch._C._cuda_getCurrentStream(gpu)]

    def get(self) -> Value:
        """The value, for use on the current stream."""
        if is_dynamo_compiling() or self._gpu is None:
            return self._value
        current = torch._C._cuda_getCurrentStream(self._gpu)
        # A recording may not wait for a stream outside it, and torch synchronises before it starts one.
        if current not in self._streams and not torch._C._cuda_isCurrentStreamCapturing():
            builder, gpu, device_type = self._streams[0]
            stream = torch.cuda.current_stream(gpu)
            stream.wait_stream(torch.cuda.Stream(stream_id=builder, device_index=gpu, device_type=device_type))
            self.record_stream(stream)
            self._streams.append(current)
        return self._value

    @staticmethod
    def get_all(many: Sequence["Shared[Value]"]) -> list[Value]:
        """As `get` for each, which would ask for the current stream each time."""
        gpu = None if is_dynamo_compiling() else many[0]._gpu
        current = None if gpu is None else torch._C._cuda_getCurrentStream(gpu)
        return [each._value if current in each._streams else each.get() for each in many]

    def record_stream(self, stream: torch.Stream) -> None:
        """As Tensor.record_stream."""
        for part in tree_leaves(self._value):
            if isinstance(part, Tensor):
                part.record_stream(stream)
