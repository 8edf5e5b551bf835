"""Compares what two passes computed. It is a self-test: the rules are what makes a replay right."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.fusion.value import matmul_precision
from dgl_hip_ops.replay.footprint import Footprint
from dgl_hip_ops.replay.passes import Call

# Of a tensor's norm. Matrix products of other sizes round differently.
_TOLERANCES = {torch.float64: 1e-9, torch.float32: 3e-4, torch.float16: 1e-2, torch.bfloat16: 3e-2}


class Values(NamedTuple):
    """All that a forward and a backward pass compute."""

    outputs: Sequence[Tensor]
    statistics: Sequence[Tensor]
    gradients: Sequence[Tensor | None]


def values_of(outputs: Sequence[Tensor], gradients: Sequence[Tensor | None], footprint: Footprint) -> Values:
    """The Values of a pass, with copies of what the end of a rehearsal sets back."""
    written = [x.clone() for x in footprint.written_on_device()]
    return Values([x.detach().clone() for x in outputs], written, gradients)


def _tolerance(call: Call, outputs: Sequence[Tensor]) -> float:
    dtypes = {x.dtype for x in (*outputs, *call.parameters)}
    if call.autocasts:
        dtypes.add(call.autocast_dtype)
    elif matmul_precision() in ("tf32", True):
        dtypes.add(torch.float16)
    return max(_TOLERANCES.get(dtype, 0) for dtype in (torch.float64, *dtypes))


def _agree(padded: Sequence[Tensor | None], real: Sequence[Tensor | None], tolerance: float) -> bool:
    if len(padded) != len(real):
        return False
    norms = []
    for found, expected in zip(padded, real, strict=True):
        if found is None or expected is None:
            if found is not expected:
                return False
            continue
        found, dtype = found[tuple(map(slice, expected.shape))], torch.promote_types(found.dtype, torch.float32)
        found, expected = found.detach().to(dtype), expected.detach().to(dtype)
        if not torch.equal(found.isfinite(), expected.isfinite()):
            return False
        norms.append([float(x.nan_to_num(0, 0, 0).norm()) for x in (found - expected, expected)])
    # What should be zero, such as the gradient of a bias before a normalisation, is all rounding.
    least = max((size for _, size in norms), default=0) / 100
    return all(error <= tolerance * max(size, least) for error, size in norms)


def difference(call: Call, padded: Values, real: Values) -> str | None:
    """Which of the values differ by more than rounding, if any. Padded rows are ignored."""
    tolerance = _tolerance(call, real.outputs)
    for name, found, expected in zip(Values._fields, padded, real, strict=True):
        # Rounding may flip a ReLU or a max, which moves a gradient much further than an output.
        if not _agree(found, expected, 2 * math.sqrt(tolerance) if name == "gradients" else tolerance):
            return name
    return None
