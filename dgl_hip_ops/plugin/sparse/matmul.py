"""Products of a sparse matrix with dense ones. dgl.sparse puts the batch axis last, and the operators second."""

from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.plugin.sparse import operators
from dgl_hip_ops.plugin.sparse.checks import check_alike, check_tensor
from dgl_hip_ops.plugin.sparse.matrix import Matrix
from dgl_hip_ops.primitives.common.library import may_need_gradient
from dgl_hip_ops.runtime import tuning_of


def _shapes(a: Matrix, *dense: Tensor) -> str:
    return ", ".join(str(tuple(shape)) for shape in ((*a.shape(), *a.values.shape[1:]), *(x.shape for x in dense)))


def _swapped(dense: Tensor) -> Tensor:
    """A contiguous copy with the last two axes exchanged. Given a view, both passes would each copy it."""
    return dense.mT.contiguous()


def _is_worth_moving_the_batch_axis(a: Matrix, dense: Tensor) -> bool:
    nnz, tuning = a.nnz(), tuning_of(dense.device)
    stores_products = may_need_gradient(a.values) and nnz * dense.shape[1:].numel() > tuning.store_products_up_to
    return stores_products or nnz > tuning.batch_axis_from_degree * max(a.shape())


def spmm(a: Matrix, dense: Tensor) -> Tensor:
    """Multiplies sparse by dense: (n, m) @ (m,), (n, m) @ (m, k), or (n, m, b) @ (m, k, b)."""
    pattern, values, shape = a.pattern, a.values, dense.shape
    if not shape or shape[0] != pattern.shape[1] or shape[2:] != values.shape[1:]:
        raise InputError(
            f"SpMM: invalid input shapes {_shapes(a, dense)}. "
            "Valid are (n, m) with (m,) or (m, k), and (n, m, b) with (m, k, b)"
        )
    check_alike("SpMM", values, dense)
    if len(shape) < 3 or not (dense.is_cpu or _is_worth_moving_the_batch_axis(a, dense)):
        return operators.weighted_row_sums(pattern, values, dense)
    return _swapped(operators.weighted_row_sums(pattern, values.unsqueeze(2), _swapped(dense)))


def sddmm(a: Matrix, left: Tensor, right: Tensor) -> Matrix:
    """(left @ right) * a, at a's entries. From (n,) and (m,), (n, k) and (k, m), or (n, k, b) and (k, m, b)."""
    check_tensor("X1", left)
    check_tensor("X2", right)
    (rows, columns), values = a.shape(), a.values
    by_row = left.unsqueeze(1) if left.dim() == 1 else left
    by_column = right.reshape(-1, 1) if right.dim() < 2 else right.transpose(0, 1)
    shape = by_row.shape
    if (
        len(shape) not in (2, 3)
        or shape[0] != rows
        or by_column.shape != (columns, *shape[1:])
        or values.shape[1:] not in ((), shape[2:])
    ):
        raise InputError(
            f"SDDMM: invalid input shapes {_shapes(a, left, right)}. Valid are (n, m) with (n,) and (m,), "
            "or with (n, k) and (k, m); and (n, m) or (n, m, b) with (n, k, b) and (k, m, b)"
        )
    check_alike("SDDMM", left, right)
    if left.device != values.device:
        raise InputError(f"SDDMM needs operands on the same device, but got {values.device} and {left.device}")
    if len(shape) == 2:
        return Matrix(a.positions, operators.entry_dots(a.pattern, by_row, by_column) * values)
    dots = operators.entry_dots(a.pattern, _swapped(by_row), _swapped(by_column))
    return Matrix(a.positions, dots * (values.unsqueeze(1) if values.dim() == 1 else values))
