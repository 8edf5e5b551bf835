"""Launches degrees.cu."""

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.gpu.common import C_TYPES

_VALUES_A_THREAD = 4


def row_lengths(indptr: Tensor) -> Tensor:
    driver, rows = runtime.driver(indptr.device), indptr.shape[0] - 1
    program, lengths = driver.program("degrees", Id=C_TYPES[indptr.dtype], Real="float"), indptr.new_empty(rows)
    program.launch("row_lengths", program.blocks_for(rows), driver.share(indptr), rows, driver.share(lengths))
    return lengths


def divide_by_lengths(indptr: Tensor, values: Tensor) -> Tensor:
    """Each row of `values` over the length of that row of the matrix, or 1. It may not be empty."""
    driver, rows, count = runtime.driver(indptr.device), values.shape[0], values.numel()
    program = driver.program("degrees", Id=C_TYPES[indptr.dtype], Real=C_TYPES[values.dtype])
    share, out, blocks = driver.share, torch.empty_like(values), program.blocks_for(count // _VALUES_A_THREAD + 1)
    program.launch("divide_by_lengths", blocks, share(indptr), rows, share(values), count // rows, share(out))
    return out
