"""Checks the ids that the stand-ins are given. On a GPU, torch would answer a bad one by ending the context."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.primitives.common.checks import ID_DTYPES, check_device
from dgl_hip_ops.primitives.common.library import is_traced
from dgl_hip_ops.primitives.common.memo import TensorMemo
from dgl_hip_ops.primitives.validate import IdStats, check_extreme
from dgl_hip_ops.runtime.streams import is_capturing
from dgl_hip_ops.torch_compat import base_of, is_transformed

_MOST_REMEMBERED = 16  # checks of one tensor's views
_passed = TensorMemo[set[tuple[object, ...]]]()


def check_once(check: Callable[..., object], name: str, ids: Tensor, *limits: int) -> None:
    """Calls `check(name, ids, *limits)`, unless it has passed for these very ids, or nothing may wait.

    `edge_index[1]` is a new tensor each time, so a view is remembered by its base and its place there.
    """
    if is_traced() or is_transformed() or ids.is_meta or is_capturing(ids.device):
        return
    limits = tuple(map(int, limits))  # programs pass sizes as tensors and arrays too
    base, key = base_of(ids), (check, limits, ids.storage_offset(), ids.shape, ids.stride())
    passed = _passed.get(owner := ids if base is None else base) or set()
    if key not in passed:
        check(name, ids, *limits)
        _passed.put(owner, {key, *passed} if len(passed) < _MOST_REMEMBERED else {key})


def check_id_tensor(name: str, ids: Any, beside: Tensor) -> None:
    """Raises unless the ids are an int32 or int64 tensor, on the device of the tensor that they go with."""
    if not isinstance(ids, Tensor) or ids.dtype not in ID_DTYPES:
        raise InputError(f"{name} must be a tensor of int32 or int64, but is {getattr(ids, 'dtype', type(ids))}")
    check_device(name, ids, beside.device)


def check_below(name: str, ids: Tensor, limit: int) -> None:
    """Raises unless ids of any shape are in [0, limit). It waits, and uses torch, which can read PyG's `Index`."""
    distinct = ids[tuple(slice(None if stride else 1) for stride in ids.stride())]  # an expanded axis repeats them
    for extreme in torch.stack(distinct.aminmax()).tolist() if ids.numel() else ():
        check_extreme(name, IdStats(extreme, False), 1, limit)


def check_offsets(name: str, offsets: Tensor, last: int) -> None:
    """Raises unless offsets are from 0 to `last`, and never fall along their last axis. It waits."""
    check_below(name, offsets, last + 1)
    if len(falls := (offsets.diff() < 0).nonzero()):
        raise InputError(f"{name} must not decrease, but does after position {falls[0].squeeze().tolist()}")
