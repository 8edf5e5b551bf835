"""Chooses between the kernels and the reference."""

import warnings
from typing import Any

import torch

from dgl_hip_ops import gpu, reference, runtime
from dgl_hip_ops.errors import StrictModeError, is_strict

_warned: set[str] = set()


def has_kernels(device: torch.device) -> bool:
    if runtime.find_driver(device) is not None:
        return True
    if (reason := runtime.why_no_driver(device)) is not None:
        problem = f"dgl_hip_ops cannot run its kernels ({reason})"
        advice = "`python -m dgl_hip_ops doctor` says how to mend this"
        if is_strict():
            raise StrictModeError(f"{problem}, and DGL_HIP_OPS_STRICT forbids the torch reference. {advice}.")
        if reason not in _warned:
            _warned.add(reason)
            warnings.warn(f"{problem}, so it uses its slower torch reference. {advice}.", RuntimeWarning, stacklevel=2)
    return False


def backend(device: torch.device) -> Any:
    """The package `gpu` or `reference`. They have the same functions."""
    return gpu if runtime.find_driver(device) or has_kernels(device) else reference
