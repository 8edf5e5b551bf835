"""Stands in for dgl.sparse's native library, which DGL's Python reaches as torch.ops.dgl_sparse.

`Matrix` takes the place of the library's class. Its `Positions` hold a `Pattern`, which many matrices may share.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from dgl_hip_ops import patching
from dgl_hip_ops.patching import CORRECTION, FAST_PATH, MISSING, replaces, sets
from dgl_hip_ops.plugin.sparse import elementwise, matmul, matrix, reductions, spspmm
from dgl_hip_ops.plugin.sparse.checks import entry_point
from dgl_hip_ops.plugin.sparse.positions import Positions
from dgl_hip_ops.versions import has_dgl_2

_NO_LIBRARY = "Stands in for the native library of dgl.sparse, which loads only under the torch that it was built for."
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


def supply(run_init: Callable[[], None]) -> None:
    """Fills in dgl.sparse when it is first used. `run_init` runs DGL's own __init__.py."""
    run_init()
    # Plain attributes of the namespace bypass torch's dispatcher, so any Python object can be an argument.
    for name, function in FUNCTIONS.items():
        sets(MISSING, f"torch:ops.dgl_sparse.{name}", entry_point(function), _NO_LIBRARY)
    replaces(FAST_PATH, "dgl.sparse.sparse_matrix:from_coo", traceable=True)(_from_coo)
    if has_dgl_2():
        replaces(CORRECTION, "dgl.sparse.sparse_matrix:SparseMatrix.sample")(_sample)
    patching.apply()


def _from_coo(stock: Any, *args: Any) -> Any:
    """Makes a matrix that need not watch for writes. DGL stacks the rows and the columns, so no user holds them."""
    made = stock(*args)
    made.c_sparse_matrix.positions = Positions(made.c_sparse_matrix.positions.last_seen)
    return made


def _sample(stock: Any, matrix: Any, dim: int, fanout: int, ids: Any, *options: bool) -> Any:
    """Samples all rows or columns by default. DGL asks for one more than the matrix has."""
    if ids is None:
        ids = torch.arange(matrix.shape[0 if dim == 0 else 1], device=matrix.device)
    return stock(matrix, dim, fanout, ids, *options)
