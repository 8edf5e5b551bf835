"""Sends the small tensors of a DataLoader's worker to the main process by value.

torch moves each tensor to shared memory and passes its descriptor over a new connection. For a batch of small graphs,
that takes several times as long as collating it.
"""

import ctypes
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import reduce_tensor
from torch.utils.data import get_worker_info

from dgl_hip_ops.runtime.host_memory import is_the_only_user
from dgl_hip_ops.runtime.tuning import SEND_BY_VALUE_UP_TO_BYTES
from dgl_hip_ops.torch_compat import LARGE_TABLES, has


def _is_only_its_values(tensor: Tensor) -> bool:
    """Whether a copy of the values is as good as the tensor: it is plain, and shares its memory with nothing."""
    if not tensor.is_cpu or tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        return False
    is_plain = tensor.is_contiguous() and not (tensor.requires_grad or tensor.is_conj() or tensor.is_neg())
    return is_plain and is_the_only_user(tensor)


def _rebuilt(values: bytes, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    tensor = torch.empty(shape, dtype=dtype, device="cpu")
    ctypes.memmove(tensor.data_ptr(), values, len(values))
    return tensor


def _reduce(tensor: Tensor) -> Any:
    if _is_only_its_values(tensor) and tensor.nbytes <= SEND_BY_VALUE_UP_TO_BYTES:
        return _rebuilt, (ctypes.string_at(tensor.data_ptr(), tensor.nbytes), tensor.dtype, tuple(tensor.shape))
    return reduce_tensor(tensor)


def send_small_tensors_by_value() -> None:
    """In a loader's worker, has small tensors travel inside the pickle from now on. Elsewhere it does nothing."""
    if get_worker_info() is not None and has(LARGE_TABLES):
        ForkingPickler.register(Tensor, _reduce)
