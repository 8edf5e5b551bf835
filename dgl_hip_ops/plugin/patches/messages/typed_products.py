"""Runs dgl.ops.segment_mm and gather_mm on our kernels."""

from typing import Any

from torch import Tensor

from dgl_hip_ops.patching import MISSING, replaces
from dgl_hip_ops.plugin.patches.messages.operands import autocast
from dgl_hip_ops.primitives import segment_mm
from dgl_hip_ops.primitives.common.checks import as_ids


@replaces(MISSING, "dgl.backend:segment_mm", traceable=True)
def multiply_segments(stock: Any, a: Tensor, b: Tensor, seglen_a: Tensor) -> Any:
    """Multiplies each run of rows by its own matrix. DGL calls a kernel that only its CUDA build has."""
    if a.is_cpu:
        return stock(a, b, seglen_a)
    return segment_mm.segment_mm(autocast(a), autocast(b), as_ids("seglen_a", seglen_a))


@replaces(MISSING, "dgl.ops.gather_mm:gather_mm", traceable=True)
def multiply_by_type(stock: Any, a: Tensor, b: Tensor, *, idx_b: Tensor) -> Any:
    """Multiplies each row by the matrix of its type. DGL calls a kernel that only its CUDA build has."""
    if a.is_cpu:
        return stock(a, b, idx_b=idx_b)
    return segment_mm.gather_mm(autocast(a), autocast(b), as_ids("idx_b", idx_b.to(a.device)))
