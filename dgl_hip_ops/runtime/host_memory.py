"""Moves a large table into memory that HIP allocates pinned. AMD warns against registering gigabytes in place."""

import ctypes
import mmap
import os
import re
import weakref
from pathlib import Path

import torch
from torch import Tensor

from dgl_hip_ops.runtime.rocm_libraries import call_hip
from dgl_hip_ops.torch_compat import LARGE_TABLES, has, storage_handle, storage_users, tensor_users

PORTABLE_AND_MAPPED = 3  # the same flags for registering and allocating, on CUDA and on HIP
LARGE_BYTES = 1 << 30
# For each version of the control groups: its line in /proc/self/cgroup, its folder, and a group's limit and use.
_GROUPS = (
    ("", "sys/fs/cgroup", "memory.max", "memory.current"),
    ("memory", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
)


def spare_bytes(root: Path = Path("/")) -> int:
    """How much more memory this process can take without being killed, within its container or job too."""
    spare = [1024 * int(size) for size in re.findall(r"MemAvailable: *(\d+)", (root / "proc/meminfo").read_text())]
    for name, top, limit, used in _GROUPS:
        for group in map(Path, re.findall(rf"^\d+:{name}:/(.*)", (root / "proc/self/cgroup").read_text(), re.M)):
            for folder in (root / top / each for each in (group, *group.parents)):
                if (folder / limit).exists() and (most := (folder / limit).read_text().strip()).isdigit():
                    spare.append(int(most) - int((folder / used).read_text()))
    return min(spare, default=0)


def is_the_only_user(tensor: Tensor) -> bool:
    """Whether no other tensor, DLPack capsule or process holds the tensor's storage."""
    storage = tensor.untyped_storage()
    users = (tensor_users(tensor), storage_users(storage_handle(storage)))
    return not storage.is_shared() and users == (1, 2)  # `storage` is the second


def is_private(tensor: Tensor) -> bool:
    """Whether nothing else can reach its memory. What NumPy has seen, or torch did not allocate, is not resizable."""
    return tensor.untyped_storage().resizable() and is_the_only_user(tensor)


def _free(address: int, process: int) -> None:
    if os.getpid() == process:  # a forked worker must not touch the GPU
        torch.cuda.synchronize()  # a kernel may still be reading
        call_hip("hipHostFree", ctypes.c_void_p(address))


def _allocate(size: int) -> torch.UntypedStorage:
    """Allocates pinned memory from HIP. torch's own would be rounded up to a power of two, and never be given back."""
    address, length = ctypes.c_size_t(), ctypes.c_size_t(size)
    call_hip("hipHostMalloc", ctypes.byref(address), length, PORTABLE_AND_MAPPED)
    memory = (ctypes.c_char * size).from_address(address.value)
    weakref.finalize(memory, _free, address.value, os.getpid()).atexit = False
    if ctypes.CDLL(None).madvise(address, length, mmap.MADV_DOFORK):  # ROCm leaves it out of a loader's workers
        raise RuntimeError("a forked process could not read this memory")
    return torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()


def move_if_large(tensor: Tensor) -> bool:
    """On ROCm, pins a large CPU tensor for good by moving it, if nothing else uses it. Returns whether it did."""
    size = tensor.untyped_storage().nbytes()
    if not (torch.version.hip and size >= LARGE_BYTES and has(LARGE_TABLES) and is_private(tensor)):
        return False
    try:
        if 2 * size > spare_bytes():  # the copy must fit beside the original, with room to spare
            return False
        pinned = _allocate(size)
    except (OSError, RuntimeError):
        return False
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        pinned.copy_(tensor.untyped_storage())
        tensor.set_(pinned, tensor.storage_offset(), tensor.shape, tensor.stride())
    return True
