"""Arithmetic with a number that was computed from a batch's sizes. It reads the real value on the device."""

from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.replay.causes import cause
from dgl_hip_ops.replay.padding import Padding
from dgl_hip_ops.replay.rules.table import Operation

NAMES = {"add", "sub", "rsub", "mul", "div", "pow", "eq", "ne", "lt", "le", "gt", "ge", "floor_divide", "remainder"}


def _operands(operation: Operation) -> list[Any]:
    return list(operation.arguments.values())[:2]


def uses_size(padding: Padding, operation: Operation) -> bool:
    """Whether it combines a tensor with such a number."""
    if operation.name.removesuffix("_") not in NAMES or len(operation.tensors) != 1:
        return False
    return any([not isinstance(x, Tensor) and x in padding.numbers for x in _operands(operation)])


def with_real_size(padding: Padding, operation: Operation) -> Any:
    """The result has the type that it would have with a Python number."""
    (x,), operands = operation.tensors, _operands(operation)
    if x.is_cpu:
        raise cause("computes with a size on the host", "Move the tensor to the GPU first")
    function = getattr(torch, operation.name.removesuffix("_"))
    options = {name: operation[name] for name in ("alpha", "rounding_mode") if operation[name] is not None}
    (given,), probe = [y for y in operands if y is not x], torch.ones((0,) * bool(x.ndim), dtype=x.dtype, device="cpu")
    dtype = function(*[probe if y is x else y for y in operands], **options).dtype
    wide = torch.result_type(probe, given)
    wide = torch.promote_types(wide, torch.float32) if wide.is_floating_point else wide  # 16 bits cannot hold a size
    number = padding.number(padding.numbers[given])
    number = number if x.ndim else number.to(wide)
    result = function(*[x.to(wide) if y is x else number for y in operands], **options).to(dtype)
    return x.copy_(result) if operation.name.endswith("_") else result
