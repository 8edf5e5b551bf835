"""Records GPU graphs: the only part of replay that needs a real GPU. It uses torch's, which are HIP's on ROCm."""

import contextlib
import ctypes
import gc
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from dgl_hip_ops import torch_compat
from dgl_hip_ops.errors import CannotReplayError, is_set
from dgl_hip_ops.replay.causes import model_line
from dgl_hip_ops.runtime.streams import new_stream
from dgl_hip_ops.versions import release

Result = TypeVar("Result")

_one_at_a_time = threading.RLock()  # the modes that are set here hold for the whole process
_streams: dict[tuple[int, torch.device], torch.cuda.Stream] = {}  # by thread and GPU


class Recorder:
    """Records functions that share their memory, and so must be replayed in the order of their recording.

    After a failure it is of no further use, but the GPU and its random stream are as they were.
    """

    def __init__(self, device: torch.device) -> None:
        self.check()
        self._device, self._pool = device, torch.cuda.graph_pool_handle()

    @staticmethod
    def check() -> None:
        """Raises where GPU graphs cannot be trusted. It does not touch the GPU."""
        if torch.version.hip and release(torch.version.hip) == (7, 0):
            raise CannotReplayError("ROCm 7.0 can leave stale bytes where a replay sets memory (use a later ROCm)")
        if is_set("PYTORCH_NO_CUDA_MEMORY_CACHING"):
            raise CannotReplayError("a GPU graph needs torch's memory pool (unset PYTORCH_NO_CUDA_MEMORY_CACHING)")

    @contextlib.contextmanager
    def warming_up(self) -> Iterator[list[str]]:
        """Runs the ordinary passes that must precede a recording. Yields the line of each of this thread's waits.

        hipBLASLt makes a handle for each thread and stream, and ends or hangs the process if that is during a capture.
        So this multiplies too: an operator may use our kernel in an ordinary pass, and torch's product in a recording.
        """
        thread, lines = threading.get_ident(), list[str]()

        def note(message: Warning | str, *_: Any, **__: Any) -> None:
            if "called a synchronizing" in str(message) and threading.get_ident() == thread:
                lines.append(model_line())

        caller = torch.cuda.current_stream(self._device)
        with self._on_own_stream() as stream:
            warnings.filterwarnings("always", ".*called a synchronizing")
            warnings.showwarning, mode = note, torch.cuda.get_sync_debug_mode()
            stream.wait_stream(caller)
            square = torch.zeros(8, 8, device=self._device)
            square[0].addmm(square, square @ square)
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield lines
            finally:
                torch.cuda.set_sync_debug_mode(mode)
                caller.wait_stream(stream)

    def record(self, function: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """Records a function. Returns one that repeats its launches, and its result, which each replay fills."""
        with self._on_own_stream():
            graph, collects = torch.cuda.CUDAGraph(), gc.isenabled()
            torch.cuda.synchronize(self._device)
            # BLAS must take its workspace from the recording's own memory: another may be freed before a replay.
            torch_compat.clear_blas_workspaces()
            torch.cuda.empty_cache()  # a recording can neither use cached memory nor free it
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            gc.disable()  # freeing another recording would spoil this one
            try:
                result = function()
            except BaseException:
                with contextlib.suppress(RuntimeError):  # the first error has the model's line
                    self._end(graph)
                raise
            else:
                self._end(graph)
            finally:
                torch_compat.clear_blas_workspaces()
                if collects:
                    gc.enable()
        return graph.replay, result

    @contextlib.contextmanager
    def _on_own_stream(self) -> Iterator[torch.cuda.Stream]:
        """Keeps all work on this thread and its capturing stream. Silences warnings, which the model has given."""
        if (key := (threading.get_ident(), self._device)) not in _streams:
            _streams[key] = new_stream(self._device)
        with (
            _one_at_a_time,
            torch.cuda.stream(_streams[key]),
            torch.autograd.set_multithreading_enabled(False),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            yield _streams[key]

    def _end(self, graph: torch.cuda.CUDAGraph) -> None:
        """Ends the capture. If it was spoilt, undoes what torch and the runtime leave behind, and raises."""
        try:
            graph.capture_end()
        except RuntimeError:
            # The graph is never freed. Some builds of torch would then release its pool a second time, and their
            # version does not tell which. In others, the allocator of pinned memory keeps a pointer to it.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(graph))
            with contextlib.suppress(RuntimeError):  # a newer torch has done this
                torch_compat.stop_allocating_to_pool(self._device.index, self._pool)
            torch_compat.release_pool(self._device.index, self._pool)
            del _streams[threading.get_ident(), self._device]  # up to ROCm 7.2, it stays invalid
            with self._on_own_stream():  # an older torch's generator draws nothing until some capture has ended
                empty = torch.cuda.CUDAGraph()
                empty.capture_begin(capture_error_mode="thread_local")
                empty.capture_end()
            raise


RECORDERS: dict[str, type[Recorder]] = {"cuda": Recorder}  # by device type; tests add a simulated one
