"""All that needs a real GPU. It uses only torch's graphs, which are HIP graphs on ROCm."""

import contextlib
import functools
import gc
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.replay.padded_mode import model_line

Result = TypeVar("Result")


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class Recorder:
    """Records functions that share their memory, and so must be replayed in the order of their recording."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._pool = device, torch.cuda.graph_pool_handle()

    @contextlib.contextmanager
    def refusing_waits(self) -> Iterator[None]:
        """Raises afterwards if this thread waited for the GPU. Other threads, such as a loader's, may."""
        thread, lines, mode = threading.get_ident(), [], torch.cuda.get_sync_debug_mode()

        def note(message: Warning | str, *_: Any, **__: Any) -> None:
            if "called a synchronizing" in str(message) and threading.get_ident() == thread:
                lines.append(model_line())

        with warnings.catch_warnings():
            warnings.simplefilter("always")
            warnings.showwarning = note
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        if lines:
            raise CannotReplayError(f"it waits for the GPU{lines[0]}")

    def record(self, function: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """A function that repeats its launches, and its result, whose tensors each replay then fills."""
        graph, collects = torch.cuda.CUDAGraph(), gc.isenabled()
        torch.cuda.synchronize(self._device)
        # BLAS must take its workspace from the recording's own memory: another may be freed before a replay.
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()  # a recording can neither use cached memory nor free it
        gc.disable()  # freeing another recording would spoil this one
        try:
            with torch.cuda.stream(_side_stream(self._device)), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the model has given its warnings already
                graph.capture_begin(self._pool, capture_error_mode="thread_local")
                try:
                    result = function()
                finally:
                    self._end(graph)
        finally:
            torch._C._cuda_clearCublasWorkspaces()
            if collects:
                gc.enable()
        return graph.replay, result

    def _end(self, graph: torch.cuda.CUDAGraph) -> None:
        """If the capture was spoilt, torch leaves its allocator and generator believing that it goes on."""
        try:
            graph.capture_end()
        except RuntimeError as error:
            with contextlib.suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(self._device.index, self._pool)
            torch._C._cuda_releasePool(self._device.index, self._pool)
            empty = torch.cuda.CUDAGraph()
            empty.capture_begin(capture_error_mode="thread_local")
            empty.capture_end()
            raise error.__context__ or error from None  # the first one has the model's line


RECORDERS: dict[str, type[Recorder]] = {"cuda": Recorder}  # by device type; tests add a simulated one
