"""Helpers for padded tensors: (capacity, *F), whose first `count` rows are real. Only the device knows `count`."""

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.primitives.common.checks import check_device


def check_row_count(count: Tensor, device: torch.device) -> None:
    """Raises unless the count is one int64 on that device. Its value is not read."""
    if count.dtype is not torch.int64 or count.dim():
        raise InputError(f"count must be a 0-d int64 tensor, but is {count.dtype} with shape {tuple(count.shape)}")
    check_device("count", count, device)


def real_rows(padded: Tensor, count: Tensor) -> Tensor:
    """A mask of the real rows, which broadcasts against the tensor."""
    return (torch.arange(padded.shape[0], device=padded.device) < count).view(-1, *[1] * (padded.dim() - 1))
