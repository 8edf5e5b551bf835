"""The checks that dgl.sparse's functions share, and the type of their errors."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])


def entry_point(function: Function) -> Function:
    """Wraps a function to act as DGL's library does: bad input is a RuntimeError, and torch.compile stays outside."""

    @functools.wraps(function)
    def checked(*args: Any) -> Any:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(checked)(*args)
        try:
            return function(*args)
        except InputError as error:
            raise RuntimeError(str(error)) from None

    return cast(Function, checked)


def check_tensor(name: str, value: object) -> None:
    """Raises unless the value is a tensor. DGL's library refuses lists and arrays too."""
    if not isinstance(value, Tensor):
        raise InputError(f"{name} must be a tensor, but is a {type(value).__name__}")


def check_dim(dim: int) -> None:
    """Raises unless `dim` is 0 or 1: a sparse matrix has two sparse axes, whatever the shape of its values."""
    if dim not in (0, 1):
        raise InputError(f"dim must be 0 or 1, but is {dim}")


def check_alike(operation: str, left: Tensor, right: Tensor) -> None:
    """Raises unless two operands have one data type and one device."""
    if left.dtype is not right.dtype:
        raise InputError(f"{operation} needs operands of the same dtype, but got {left.dtype} and {right.dtype}")
    if left.device != right.device:
        raise InputError(f"{operation} needs operands on the same device, but got {left.device} and {right.device}")
