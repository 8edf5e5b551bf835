"""A node's attention scores: the dot product of each head's features with that head's vector."""

import functools

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.sparse import DST
from dgl_hip_ops.primitives.fused_messages import fused_messages, loops
from dgl_hip_ops.primitives.fused_messages.passes import Output, Pass, backward_passes
from dgl_hip_ops.primitives.fused_messages.source import fits
from dgl_hip_ops.primitives.fused_messages.terms import SHARED, Table, at_depth, read


@functools.lru_cache(maxsize=256)
def _pass(heads: int, depth: int, dtypes: tuple[torch.dtype, ...]) -> Pass | None:
    rows, *vectors = (read(Table(at, SHARED if at else DST, heads, dtype), depth) for at, dtype in enumerate(dtypes))
    dtype = functools.reduce(torch.promote_types, dtypes)
    outputs = tuple([Output(at_depth(rows * vector, 1), DST, dtype) for vector in vectors])
    work = Pass(DST, heads, outputs, torch.promote_types(dtype, torch.float32))
    backward = backward_passes(work, (True,) * len(dtypes), (True,) * len(outputs))
    return work if fits(work) and all([fits(x) for x, _ in backward]) else None


def head_scores(features: Tensor, *vectors: Tensor) -> list[Tensor]:
    """(n, heads) for each of the (1, heads, depth) vectors, from (n, heads, depth) features.

    One pass over a loop at each node reads the features once, where torch writes and reads a product for each vector.
    """
    count, heads, depth = features.shape
    if (work := _pass(heads, depth, tuple([x.dtype for x in (features, *vectors)]))) is None:
        return [(features * vector).sum(-1) for vector in vectors]
    rows = loops(count, torch.int64, features.device)
    return [scores.squeeze(2) for scores in fused_messages(work, rows, (), features, *vectors)]
