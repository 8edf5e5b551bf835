"""Chooses between an operator's launcher and its reference."""

import warnings
from typing import ParamSpec, Protocol, TypeVar

import torch

from dgl_hip_ops import runtime
from dgl_hip_ops.errors import StrictModeError, is_strict

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result", covariant=True)

_warned: set[str] = set()


class Backend(Protocol[Parameters, Result]):
    """One way to compute an operator. Its launcher and its reference must have the same signature."""

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result: ...


def has_kernels(device: torch.device) -> bool:
    """Whether the kernels run on the device. For a GPU whose driver failed it warns once, or in strict mode raises."""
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


def backend(
    device: torch.device, launcher: Backend[Parameters, Result], reference: Backend[Parameters, Result]
) -> Backend[Parameters, Result]:
    """The launcher where the kernels run, and otherwise the reference, which is plain torch."""
    return launcher if runtime.find_driver(device) or has_kernels(device) else reference
