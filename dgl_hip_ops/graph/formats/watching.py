"""Notices writes to arrays from which something was derived and kept."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.library import build_to_keep
from dgl_hip_ops.runtime.streams import Shared
from dgl_hip_ops.torch_compat import version_of

Value = TypeVar("Value")


def versions(arrays: Sequence[Tensor]) -> list[int]:
    """How often torch has seen each array written to. It misses writes through `.data`, NumPy and DLPack."""
    return [0 if ids.is_inference() else version_of(ids) for ids in arrays]


def copies_of(arrays: Sequence[Tensor]) -> list[Tensor]:
    """Contiguous copies of the arrays, made so that they can be cached."""
    return [build_to_keep(ids.clone, memory_format=torch.contiguous_format) for ids in arrays]


def are_equal(arrays: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
    """Whether two lists of arrays have equal values, which misses no write. It waits for each array on a GPU."""
    return len(arrays) == len(others) and all(map(torch.equal, arrays, others))


def derived(cache: dict[Hashable, Any], key: Hashable, lent: Sequence[Tensor], build: Callable[[], Value]) -> Value:
    """What `build` gives, kept in `cache` while the `lent` arrays keep their values. Without any it does not wait."""
    entry = cache.get(key)
    if entry is None or not are_equal(lent, entry[0].get() if entry[0] else ()):
        entry = cache[key] = Shared(copies_of(lent), lent[0].device) if lent else None, build_to_keep(build)
    value: Value = entry[1]
    return value
