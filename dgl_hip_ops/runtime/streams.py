"""Orders work across streams where users cannot, because they never saw it. It never blocks the host."""

from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

Value = TypeVar("Value")


def is_capturing(device: torch.device) -> bool:
    """Whether launches are being recorded into a GPU graph, and so have not run when they return."""
    return not is_dynamo_compiling() and device.type == "cuda" and torch._C._cuda_isCurrentStreamCapturing()


class Shared(Generic[Value]):
    """A tensor, or a tuple that holds some, which was built on one stream and is safe to use on any."""

    def __init__(self, value: Value, device: torch.device) -> None:
        self._value = value
        # Those that are ordered after the build, the builder first. Each is a stream id, a GPU and a device type.
        self._streams = []
        if not is_dynamo_compiling() and device.type == "cuda":
            self._streams.append(torch._C._cuda_getCurrentStream(device.index))

    def get(self) -> Value:
        """The value, for use on the current stream."""
        if is_dynamo_compiling() or not self._streams:
            return self._value
        builder, gpu, device_type = self._streams[0]
        current = torch._C._cuda_getCurrentStream(gpu)
        # A recording may not wait for a stream outside it, and torch synchronises before it starts one.
        if current not in self._streams and not torch._C._cuda_isCurrentStreamCapturing():
            stream = torch.cuda.current_stream(gpu)
            stream.wait_stream(torch.cuda.Stream(stream_id=builder, device_index=gpu, device_type=device_type))
            self.record_stream(stream)
            self._streams.append(current)
        return self._value

    def record_stream(self, stream: torch.Stream) -> None:
        """As Tensor.record_stream."""
        for part in self._value if isinstance(self._value, tuple) else (self._value,):
            if isinstance(part, Tensor):
                part.record_stream(stream)
