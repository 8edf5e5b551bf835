"""The differentiable operators under dgl.sparse: our kernels on a GPU, and libdgl's on the CPU."""

from typing import Any

import torch
from dgl import backend
from torch import Tensor

from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.messages import pass_messages, softmax_by_destination
from dgl_hip_ops.plugin.sparse.pattern import Pattern
from dgl_hip_ops.primitives.common.checks import FEATURE_DTYPES
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC

_WEIGHTED_SUM, _DOT = Message("mul", SRC, EDGE, DST), Message("dot", SRC, DST, EDGE)
_REDUCTIONS = {reducer: Message("copy", EDGE, reduce=reducer) for reducer in ("sum", "mean")}


def suits_libdgl(pattern: Pattern, dense: Tensor) -> bool:
    """Whether libdgl can do a product. It lacks half precision on most CPUs, and takes an empty array for none."""
    return dense.is_cpu and dense.dtype in (torch.float32, torch.float64) and bool(pattern.nnz and dense.numel())


def suits_kernels(values: Tensor) -> bool:
    """Whether our kernels can reduce these values. Otherwise torch does, as in DGL's library."""
    return not values.is_cpu and values.dtype in FEATURE_DTYPES


def weighted_row_sums(pattern: Pattern, values: Tensor, dense: Tensor) -> Tensor:
    """out[i] = sum of values[e] * dense[j] over the entries e at (i, j). values: (nnz, *F), dense: (columns, *F)."""
    if suits_libdgl(pattern, dense):
        values = values.unsqueeze(-1) if values.dim() < dense.dim() else values
        return backend.gspmm(pattern.transposed().host_index, "mul", "sum", dense, values)
    return pass_messages(pattern.reversed_edges, _WEIGHTED_SUM, dense, values)


def entry_dots(pattern: Pattern, by_row: Tensor, by_column: Tensor) -> Tensor:
    """by_row[i] . by_column[j] for each entry at (i, j). From (rows, *F, k) and (columns, *F, k), gives (nnz, *F)."""
    if suits_libdgl(pattern, by_row):
        return backend.gsddmm(pattern.host_index, "dot", by_row, by_column, "u", "v").squeeze(-1)
    return pass_messages(pattern.edges, _DOT, by_row, by_column).squeeze(-1)


def reduce_along(pattern: Pattern, values: Tensor, dim: int, reducer: str) -> Tensor:
    """The "sum" or "mean" of each column (dim 0) or row (dim 1), for values that suit the kernels."""
    return pass_messages(pattern.reversed_edges if dim else pattern.edges, _REDUCTIONS[reducer], values, None)


class _HostSoftmax(torch.autograd.Function):
    """libdgl's softmax, with a gradient that can be differentiated again, which DGL's cannot."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, pattern: Pattern) -> Tensor:
        weights: Tensor = backend.edge_softmax(pattern.host_index, logits.contiguous())
        ctx.pattern = pattern
        ctx.save_for_backward(weights)
        return weights

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (weights,), columns = ctx.saved_tensors, ctx.pattern.edges.ids(DST)
        products = weights * gradient
        return products - weights * sum_by_group(products, columns, ctx.pattern.shape[1])[columns], None


def softmax_along(pattern: Pattern, values: Tensor, dim: int) -> Tensor:
    """Normalises each column (dim 0) or row (dim 1). values: (nnz, *F)."""
    if suits_libdgl(pattern, values):
        return _HostSoftmax.apply(values, pattern.transposed() if dim else pattern)
    return softmax_by_destination(pattern.reversed_edges if dim else pattern.edges, values)


def sum_by_group(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """out[g] = sum of values[i] where groups[i] == g, in a fixed order. values: (n, *F), groups: (n,)."""
    if suits_kernels(values):
        return pass_messages(Adjacency.grouping(groups, count), _REDUCTIONS["sum"], values, None)
    return values.new_zeros(count, *values.shape[1:]).index_add(0, groups, values)


def sum_by_key(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct keys, ascending, and the sum of the values of each."""
    distinct, groups = keys.unique(return_inverse=True)
    # On a GPU, `distinct` lies in a buffer as large as `keys`, which a copy lets go.
    return distinct.clone(), sum_by_group(values, groups, len(distinct))
