"""Reductions and softmax over a sparse matrix's entries."""

from torch import Tensor

from dgl_hip_ops.plugin.sparse import operators
from dgl_hip_ops.plugin.sparse.checks import check_dim
from dgl_hip_ops.plugin.sparse.matrix import Matrix
from dgl_hip_ops.primitives.common.checks import check_choice

REDUCERS = {"sum": "sum", "smean": "mean", "smin": "amin", "smax": "amax", "sprod": "prod"}  # to torch's names


def reduce(a: Matrix, name: str, dim: int | None) -> Tensor:
    """Reduces all entries, each column's (dim 0) or each row's (dim 1). A row or column without entries gives 0."""
    check_choice("rtype", name, REDUCERS)
    reducer, values = REDUCERS[name], a.values
    if dim is None:
        return getattr(values, reducer)(0)
    check_dim(dim)
    if reducer in ("sum", "mean") and operators.suits_kernels(values):
        return operators.reduce_along(a.pattern, values, dim, reducer)
    # dgl.sparse has torch's rules, not those of dgl.ops: NaN spreads, ties share the gradient, and integers work.
    groups = a.pattern.edges.ids(1 - dim).long().view(-1, *[1] * (values.dim() - 1)).expand_as(values)
    zeros = values.new_zeros(a.shape()[1 - dim], *values.shape[1:])
    return zeros.scatter_reduce(0, groups, values, reducer, include_self=False)


def softmax(a: Matrix, dim: int) -> Matrix:
    """Normalises the entries of each column (dim 0) or row (dim 1)."""
    check_dim(dim)
    return Matrix(a.positions, operators.softmax_along(a.pattern, a.values, dim))
