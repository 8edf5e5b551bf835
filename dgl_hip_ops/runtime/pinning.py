"""Pins host tensors in place, so that kernels can read them."""

import contextlib
import os
import threading
import weakref

import torch
from torch import Tensor

from dgl_hip_ops.runtime.host_memory import PORTABLE_AND_MAPPED, move_if_large

_IN_MEMORY = ("/dev/", "/memfd:", "/SYSV", "/anon_hugepage")

_pins: "weakref.WeakValueDictionary[int, Pin]" = weakref.WeakValueDictionary()
_pinning = threading.Lock()


def register(address: int, size: int) -> None:
    try:
        torch.cuda.check_error(torch.cuda.cudart().cudaHostRegister(address, size, PORTABLE_AND_MAPPED))
    except RuntimeError:
        with contextlib.suppress(RuntimeError):  # the next launch reports the error again, so let it be this one
            torch.ones(1, device="cuda")
        raise


def unregister(address: int) -> None:
    torch.cuda.synchronize()  # a kernel may still be reading
    torch.cuda.check_error(torch.cuda.cudart().cudaHostUnregister(address))


def _release(storage: torch.UntypedStorage, address: int, process: int) -> None:
    """Unregisters pinned memory. It takes the storage so that this outlives its registration."""
    if os.getpid() == process:  # a forked worker must not touch the GPU
        unregister(address)


def _mapped_file(storage: torch.UntypedStorage) -> str | None:
    """The path of the file on disk that the memory is mapped from, if any. Shared memory is no such file."""
    if not storage.resizable():  # or it is torch's own allocation
        address = storage.data_ptr()
        with contextlib.suppress(OSError), open("/proc/self/maps", errors="replace") as mappings:
            for line in mappings:
                span, *_, path = line.rstrip("\n").split(maxsplit=5)
                start, end = (int(bound, 16) for bound in span.split("-"))
                if start <= address < end:
                    return path if path.startswith("/") and not path.startswith(_IN_MEMORY) else None
    return None


def pinnable(tensor: Tensor) -> Tensor:
    """The CPU tensor itself, or a copy if it is mapped from a file, whose pages the system refuses to pin."""
    return tensor.clone() if _mapped_file(tensor.untyped_storage()) else tensor


class Pin:
    """Keeps a storage pinned for as long as it is held."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        try:
            register(storage.data_ptr(), storage.nbytes())
        except RuntimeError as error:
            if file := _mapped_file(storage):
                raise RuntimeError(f"cannot pin a tensor that is mapped from the file {file}: pin its clone") from error
            raise
        weakref.finalize(self, _release, storage, storage.data_ptr(), os.getpid()).atexit = False


def pin(tensor: Tensor) -> Pin | None:
    """Pins a tensor and returns its shared Pin. None if it is empty, or was pinned by someone else or by a move."""
    with _pinning:
        held = _pins.get(address := tensor.untyped_storage().data_ptr())
        if held is None and tensor.numel() and not tensor.is_pinned() and not move_if_large(tensor):
            held = _pins[address] = Pin(tensor.untyped_storage())
    return held
