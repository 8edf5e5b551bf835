"""The real recorder on the simulated device, over an imitation of torch's graphs that has their known failures.

A replay repeats the operations, and none of the Python. This tests our calls, not torch or AMD's runtime.
"""

import collections
import contextlib
import threading
import warnings
from types import SimpleNamespace

import torch

from dgl_hip_ops.replay import causes, recorder
from tests.support import simulated

aten = torch.ops.aten
_PRODUCTS = {aten.mm, aten.addmm, aten.bmm, aten.baddbmm}


class Stream:
    def __init__(self, device=None):
        self.is_capturing = self.is_invalid = False
        self.threads_with_blas = set()
        self.waited_for = []

    def wait_stream(self, other):
        self.waited_for.append(other)


class Graph:
    def __init__(self):
        self._pool = None

    def capture_begin(self, pool=None, capture_error_mode="global"):
        stream = GPU.current_stream()
        if stream.is_invalid or stream is GPU.default_stream:
            raise RuntimeError("cannot capture this stream")
        self._pool, self._tape, self._random_state = pool or object(), [], torch.get_rng_state()
        GPU.pool_users[self._pool] += 1
        GPU.allocates_to.add(self._pool)
        stream.is_capturing = GPU.generator_is_capturing = True
        simulated.TAPE, simulated.TAPING_THREAD = self._tape, threading.get_ident()

    def capture_end(self):
        stream, simulated.TAPE = GPU.current_stream(), None
        stream.is_capturing = False
        torch.set_rng_state(self._random_state)  # only a replay draws
        if GPU.cleans_up or not stream.is_invalid:
            GPU.end_pool(0, self._pool)
        else:
            self._pool = None
        if stream.is_invalid:  # and so it stays, as up to ROCm 7.2
            raise RuntimeError("operation failed due to a previous error during capture")
        GPU.generator_is_capturing = False

    def replay(self):
        for repeat in self._tape:
            repeat()

    def __del__(self):
        if self._pool is not None:
            GPU.pool_users[self._pool] -= 1


class Gpu(threading.local):
    """What the recorder calls in `torch.cuda`, and the state behind it. Only the current stream is a thread's own."""

    CUDAGraph, graph_pool_handle = Graph, object
    default_stream, pool_users, allocates_to = Stream(), collections.Counter(), set()
    cleans_up = False  # whether torch ends and releases a failed capture's pool itself, as 2.14 does
    generator_is_capturing, _debug_mode, _current = False, 0, default_stream

    def current_stream(self, device=None):
        return self._current

    @contextlib.contextmanager
    def stream(self, stream):
        outer, self._current = self._current, stream
        try:
            yield
        finally:
            self._current = outer

    def get_sync_debug_mode(self):
        return Gpu._debug_mode

    def set_sync_debug_mode(self, mode):
        Gpu._debug_mode = mode

    def synchronize(self, device=None):
        if self._current.is_capturing:
            self._spoil("operation not permitted when stream is capturing")

    def empty_cache(self):
        assert min(self.pool_users.values(), default=0) >= 0, "a pool was released twice"

    def end_pool(self, device, pool):
        if pool not in self.allocates_to:
            raise RuntimeError("not currently recording to this pool")
        self.allocates_to.remove(pool)

    def release_pool(self, device, pool):
        self.pool_users[pool] -= 1

    def _spoil(self, reason):
        self._current.is_invalid = True
        raise RuntimeError(reason)

    def see(self, function, waits):
        """Fails as a GPU would, before an operation that makes so many waits."""
        stream, thread = self._current, threading.get_ident()
        if stream.is_invalid:
            raise RuntimeError("the stream is invalid")
        for _ in range(waits):
            self.synchronize()
            if self._debug_mode:
                warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        if function.overloadpacket in _PRODUCTS and thread not in stream.threads_with_blas:
            if stream.is_capturing:
                self._spoil("hipBLASLt made a handle during a capture, which ends the process")
            stream.threads_with_blas.add(thread)


GPU = Gpu()
simulated.WATCHERS.append(GPU.see)
recorder.new_stream = Stream
causes.LIBRARIES |= {f"tests.support.{name}" for name in ("recorder", "simulated", "waits", "host_driver")}
recorder.torch = SimpleNamespace(cuda=GPU, autograd=torch.autograd, version=torch.version, zeros=torch.zeros)
recorder.torch_compat = SimpleNamespace(
    clear_blas_workspaces=lambda: None, stop_allocating_to_pool=GPU.end_pool, release_pool=GPU.release_pool
)
SimulatedRecorder = recorder.Recorder
