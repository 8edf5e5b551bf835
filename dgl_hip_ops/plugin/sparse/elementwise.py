"""Sums, products and quotients of two sparse matrices, entry by entry."""

import torch

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.plugin.sparse import operators
from dgl_hip_ops.plugin.sparse.checks import check_alike
from dgl_hip_ops.plugin.sparse.matrix import Matrix
from dgl_hip_ops.plugin.sparse.pattern import Pattern


def _check_operands(operation: str, a: Matrix, b: Matrix) -> None:
    check_alike(operation, a.val(), b.val())
    if a.shape() != b.shape():
        raise InputError(f"{operation} needs sparse matrices of the same shape, but got {a.shape()} and {b.shape()}")


def check_no_duplicates(operation: str, *matrices: Matrix) -> None:
    """Raises if a matrix has two entries at one position, as DGL does wherever entries are matched by position."""
    if not all(matrix.pattern.is_unique() for matrix in matrices):
        raise InputError(f"{operation} does not support duplicate indices. Call A = A.coalesce() to sum them first")


def _pattern_of(keys: torch.Tensor, *operands: Matrix) -> Pattern:
    is_narrow = all(matrix.positions.last_seen.id_dtype is torch.int32 for matrix in operands)
    return Pattern.from_keys(keys, operands[0].shape(), torch.int32 if is_narrow else torch.int64)


def union(matrices: list[Matrix]) -> Matrix:
    """The sum of matrices that are known to be alike."""
    keys, values = operators.sum_by_key(
        torch.cat([matrix.pattern.keys() for matrix in matrices]), torch.cat([matrix.values for matrix in matrices])
    )
    return Matrix(_pattern_of(keys, *matrices), values)


def add(a: Matrix, b: Matrix) -> Matrix:
    """a + b: the union of the entries, sorted, with duplicates summed and zeros kept."""
    _check_operands("addition", a, b)
    if a.is_diag() and b.is_diag():
        return Matrix(a.pattern, a.values + b.values)
    if a.values.shape[1:] != b.values.shape[1:]:
        raise InputError(
            f"addition needs values of one width, but got {tuple(a.values.shape)} and {tuple(b.values.shape)}"
        )
    return union([a, b])


def multiply(a: Matrix, b: Matrix) -> Matrix:
    """a * b, on the entries that both have, sorted."""
    _check_operands("multiplication", a, b)
    if a.is_diag() and b.is_diag():
        return Matrix(a.pattern, a.values * b.values)
    check_no_duplicates("multiplication", a, b)
    # After a stable sort, a position that both have is an entry of a followed by an entry of b.
    keys, order = torch.cat([a.pattern.keys(), b.pattern.keys()]).sort(stable=True)
    firsts = (keys[1:] == keys[:-1]).nonzero().flatten()
    values = a.values.index_select(0, order[firsts]) * b.values.index_select(0, order[firsts + 1] - a.nnz())
    return Matrix(_pattern_of(keys[firsts], a, b), values)


def divide(a: Matrix, b: Matrix) -> Matrix:
    """a / b, for matrices with entries at the same positions. The result has them in a's order."""
    _check_operands("division", a, b)
    check_no_duplicates("division", a, b)
    if a.pattern is b.pattern or (a.is_diag() and b.is_diag()):
        return Matrix(a.pattern, a.values / b.values)
    (a_keys, a_order), (b_keys, b_order) = a.pattern.keys().sort(), b.pattern.keys().sort()
    if not torch.equal(a_keys, b_keys):
        raise InputError("cannot divide two sparse matrices with different sparsities")
    partners = torch.empty_like(a_order).scatter_(0, a_order, b_order)
    return Matrix(a.pattern, a.values / b.values.index_select(0, partners))
