"""Streams: whether one is being recorded, and the order of work that users never saw. Nothing here blocks the host."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.runtime.rocm_libraries import call_hip
from dgl_hip_ops.torch_compat import stream_key

Value = TypeVar("Value")
_NON_BLOCKING = 1  # hipStreamNonBlocking: other threads may use the default stream during a capture


@functools.cache
def _gpu_index(device: torch.device) -> int | None:
    """A GPU's index, or None for another device. It is cached, since `device.type` makes a new string each time."""
    return device.index if device.type == "cuda" else None


@functools.cache
def _capture_query(device: torch.device) -> Callable[[], bool]:
    return getattr(getattr(torch, device.type, None), "is_current_stream_capturing", bool)


def is_capturing(device: torch.device) -> bool:
    """Whether launches are being recorded into a GPU graph, and so have not run when they return."""
    return not is_dynamo_compiling() and _capture_query(device)()


def to_device(values: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Uploads without a wait. Raises during a recording, whose replays would read freed memory."""
    if values.is_cpu and values.numel() and is_capturing(device):
        raise CannotReplayError("a graph operation copies from the host, which a GPU graph cannot repeat")
    return values.to(device, dtype, non_blocking=True)


def new_stream(device: torch.device) -> torch.cuda.Stream:
    """A stream to record on. On ROCm a failure can ruin it, so it is not one of the 32 that torch hands out in turn."""
    if not torch.version.hip:
        return torch.cuda.Stream(device)
    handle = ctypes.c_size_t()
    with torch.cuda.device(device):
        call_hip("hipStreamCreateWithFlags", ctypes.byref(handle), _NON_BLOCKING)
    return torch.cuda.ExternalStream(handle.value, device)


def _wait_for(other: Any) -> torch.cuda.Stream:
    """Orders the current stream after a stream id, GPU and device type, and returns it."""
    number, gpu, device_type = other
    stream = torch.cuda.current_stream(gpu)
    stream.wait_stream(torch.cuda.Stream(stream_id=number, device_index=gpu, device_type=device_type))
    return stream


def _record_stream(value: object, stream: torch.Stream) -> None:
    if isinstance(value, Tensor):
        value.record_stream(stream)
    elif isinstance(value, tuple | list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            _record_stream(part, stream)


class Shared(Generic[Value]):
    """A tensor, or a nest of containers that holds some, which was built on one stream and is safe on any."""

    def __init__(self, value: Value, device: torch.device) -> None:
        self._value = value
        self._gpu = gpu = None if is_dynamo_compiling() else _gpu_index(device)
        # Those that are ordered after the build, the builder first. Each is a stream id, a GPU and a device type.
        self._streams = [] if gpu is None else [stream_key(gpu)]

    def get(self) -> Value:
        """The value, for use on the current stream."""
        if is_dynamo_compiling() or self._gpu is None:
            return self._value
        current = stream_key(self._gpu)
        # A recording may not wait for a stream outside it, and torch synchronises before it starts one.
        if current not in self._streams and not torch.cuda.is_current_stream_capturing():
            self.record_stream(_wait_for(self._streams[0]))
            self._streams.append(current)
        return self._value

    @staticmethod
    def get_all(many: Sequence["Shared[Value]"]) -> list[Value]:
        """The values, for use on the current stream. It asks for that stream once, where `get` would for each."""
        gpu = None if is_dynamo_compiling() else many[0]._gpu
        current = None if gpu is None else stream_key(gpu)
        return [each._value if current in each._streams else each.get() for each in many]

    def record_stream(self, stream: torch.Stream) -> None:
        """Marks the value's tensors as in use on the stream, as Tensor.record_stream does."""
        _record_stream(self._value, stream)


_background_stream = functools.cache(new_stream)  # only one, since torch caches memory for each stream


class InBackground:
    """A tensor that is computed on a second stream, beside the work that the current one is given from now on."""

    def __init__(self, compute: Callable[[], Tensor], operand: Tensor) -> None:
        self._done: torch.cuda.Event | None = None
        if _gpu_index(operand.device) is None:
            self._result = compute()
            return
        stream = _background_stream(operand.device)
        stream.wait_stream(torch.cuda.current_stream(operand.device))
        operand.record_stream(stream)
        with torch.cuda.stream(stream):
            self._result = compute()
        self._done = stream.record_event()

    def result(self) -> Tensor:
        """The tensor, for use on the current stream."""
        if self._done is not None:
            stream = torch.cuda.current_stream(self._result.device)
            stream.wait_event(self._done)
            self._result.record_stream(stream)
        return self._result


class Turns:
    """Orders the uses of some memory that any stream may write to."""

    def __init__(self, device: torch.device) -> None:
        self._gpu = _gpu_index(device)
        self._last = None if self._gpu is None else stream_key(self._gpu)

    def take(self) -> None:
        """Makes the current stream wait for the last that took a turn."""
        if self._gpu is not None and (current := stream_key(self._gpu)) != self._last:
            _wait_for(self._last)
            self._last = current
