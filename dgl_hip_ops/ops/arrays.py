"""Lets the public operators take any DLPack array, and answer in the caller's kind."""

import sys
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

Array = Any  # torch, CuPy, JAX, NumPy or anything else with __dlpack__
Kind = ModuleType | None  # the library to answer in; None for torch


def _is_foreign(value: object) -> bool:
    return not isinstance(value, Tensor) and hasattr(value, "__dlpack__")


def kind_of(value: Array) -> Kind:
    """The library that the array belongs to."""
    if not _is_foreign(value):
        return None
    if hasattr(value, "__array_namespace__"):
        library: ModuleType = value.__array_namespace__()
        return library
    return sys.modules[type(value).__module__.partition(".")[0]]


def to_torch(value: Array) -> Any:
    """Any DLPack array as a tensor, without a copy. What is not an array passes through, for the checks to judge."""
    if not _is_foreign(value):
        return value
    if isinstance(value, np.ndarray) and not (value.dtype.isnative and min(value.strides, default=0) >= 0):
        value = value.astype(value.dtype.newbyteorder("="), order="C")  # torch has no such layout
    return torch.from_dlpack(value)


def to_kind(tensor: Tensor, kind: Kind) -> Array:
    """A tensor as an array of that library, without a copy."""
    return tensor if kind is None else kind.from_dlpack(tensor.detach())
