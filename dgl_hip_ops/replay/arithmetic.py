"""Arithmetic between a tensor and a Size. It reads the size's real value on the device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.fusion.deferred import real
from dgl_hip_ops.replay.causes import cause
from dgl_hip_ops.replay.padding import Padding
from dgl_hip_ops.replay.sizes import Size

_STEMS = "add sub rsub subtract mul multiply div divide truediv true_divide floordiv floor_divide mod remainder pow"
_FORMS = ("{}", "{}_", "__{}__", "__r{}__", "__i{}__")
_NAMES = {form.format(stem) for stem in (*_STEMS.split(), "eq", "ne", "lt", "le", "gt", "ge") for form in _FORMS}


def uses_size(name: str, operands: Sequence[Any]) -> bool:
    """Whether the function of that name combines one tensor with one size."""
    kinds = sorted([(isinstance(x, Tensor), isinstance(x, Size)) for x in operands]) if name in _NAMES else []
    return kinds == [(False, True), (True, False)]


def with_real_size(padding: Padding, function: Callable[..., Any], operands: Sequence[Any]) -> Tensor:
    """Applies the function to a tensor and a size. The result has the type that it would have with a Python number."""
    order = -1 if isinstance(operands[0], Size) else 1
    x, given = operands[::order]
    if (x := real(x, "a size")).is_cpu:
        raise cause("computes with a size on the host", "Move the tensor to the GPU first")
    probe = x.new_empty(0), 1 if isinstance(given, int) else 1.0
    dtype, wide = function(*probe[::order]).dtype, torch.result_type(*probe)
    wide = torch.promote_types(wide, torch.float32) if wide.is_floating_point else wide  # 16 bits cannot hold a size
    widened, number = x.to(wide), padding.number(given.expression)
    result = function(*(widened, number if x.ndim else number.to(wide))[::order])
    return x.copy_(result) if result is widened and result is not x else result.to(dtype)
