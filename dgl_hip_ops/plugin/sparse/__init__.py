"""Stands in for dgl.sparse's native library, which DGL's Python reaches as torch.ops.dgl_sparse.

`Matrix` takes the place of the library's class. Its `Positions` hold a `Pattern`, which many matrices may share.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from dgl_hip_ops.plugin.sparse import elementwise, matmul, matrix, reductions, spspmm
from dgl_hip_ops.plugin.sparse.checks import entry_point
from dgl_hip_ops.plugin.sparse.positions import Positions

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "from_coo": matrix.from_coo,
    "from_csr": functools.partial(matrix.from_csr, 0),
    "from_csc": functools.partial(matrix.from_csr, 1),
    "from_diag": matrix.from_diag,
    "val_like": matrix.val_like,
    "compact": matrix.compact,
    "spsp_add": elementwise.add,
    "spsp_mul": elementwise.multiply,
    "spsp_div": elementwise.divide,
    "spmm": matmul.spmm,
    "sddmm": matmul.sddmm,
    "spspmm": spspmm.spspmm,
    "softmax": reductions.softmax,
    "reduce": reductions.reduce,
    **{name: lambda a, dim, name=name: reductions.reduce(a, name, dim) for name in reductions.REDUCERS},
}


def supply(package: ModuleType, run_init: Callable[[], None]) -> None:
    """Called by dgl_import_repair when dgl.sparse is first used. `run_init` runs DGL's own __init__.py."""
    # Plain attributes of the namespace bypass torch's dispatcher, so any Python object can be an argument.
    vars(torch.ops.dgl_sparse).update({name: entry_point(function) for name, function in FUNCTIONS.items()})
    run_init()
    package.SparseMatrix.sample = _sampling_all_by_default(package.SparseMatrix.sample)
    vars(package)["from_coo"] = _without_a_watch(package.from_coo)


def _without_a_watch(stock: Callable[..., Any]) -> Callable[..., Any]:
    """DGL's `from_coo` stacks the rows and the columns, so no user holds the indices of its result."""

    @functools.wraps(stock)
    def from_coo(*args: Any, **options: Any) -> Any:
        made = stock(*args, **options)
        made.c_sparse_matrix.positions = Positions(made.c_sparse_matrix.positions.last_seen)
        return made

    return from_coo


def _sampling_all_by_default(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Without `ids`, DGL's `sample` asks for one row more than the matrix has."""

    @functools.wraps(stock)
    def sample(self: Any, dim: int, fanout: int, ids: Any = None, replace: bool = False, bias: bool = False) -> Any:
        if ids is None:
            ids = torch.arange(self.shape[0 if dim == 0 else 1], device=self.device)
        return stock(self, dim, fanout, ids, replace, bias)

    return sample
