"""Reductions and softmax over runs or groups of rows."""

from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.fusion.messages import pass_messages
from dgl_hip_ops.graph import readouts
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.patching import CORRECTION, FAST_PATH, replaces
from dgl_hip_ops.plugin.patches.messages.operands import autocast
from dgl_hip_ops.primitives import segment_reduce as segments
from dgl_hip_ops.primitives.common.checks import as_ids
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.sparse import EDGE
from dgl_hip_ops.primitives.validate import check_ranges


@replaces(CORRECTION, "dgl.ops.segment:segment_reduce", traceable=True)
def segment_reduce(stock: Any, seglen: Tensor, value: Tensor, reducer: str) -> Any:
    """Reduces runs of rows, given their lengths. DGL reads out of bounds if the lengths do not sum to the rows."""
    if value.is_cpu:
        return stock(seglen, value, reducer)
    if not isinstance(seglen, Tensor):
        raise InputError(f"seglen must be a tensor, but is a {type(seglen).__name__}")
    return segments.segment_reduce(autocast(value), as_ids("seglen", seglen), reducer)[0]


@replaces(CORRECTION, "dgl.backend:segment_reduce")
def reduce_by_offsets(stock: Any, op: str, x: Tensor, offsets: Tensor) -> Any:
    """Reduces runs of rows, given their offsets. DGL's second derivative of max drops a term."""
    return stock(op, x, offsets) if x.is_cpu else segment_reduce(None, offsets.diff(), x, op)


@replaces(CORRECTION, "dgl.backend:scatter_add")
def scatter_add(stock: Any, x: Tensor, idx: Tensor, m: int) -> Any:
    """Sums rows into groups. DGL writes out of bounds for a bad index."""
    if x.is_cpu:
        return stock(x, idx, m)
    groups = as_ids("idx", idx)
    check_ranges([("idx", groups, m)])
    return pass_messages(Adjacency.grouping(groups, m), Message("copy", EDGE), autocast(x), None)


@replaces(FAST_PATH, "dgl.ops.segment:segment_softmax", traceable=True)
def segment_softmax(stock: Any, seglen: Any, value: Tensor) -> Any:
    """Normalises runs of rows. DGL takes a dozen steps, and waits in each of its two repeats."""
    if value.is_cpu or not isinstance(seglen, Tensor):
        return stock(seglen, value)
    if torch.is_autocast_enabled("cuda") and value.dtype in (torch.float16, torch.bfloat16):
        value = value.float()  # as autocast does for DGL's exp
    return readouts.softmax(value, as_ids("seglen", seglen))
