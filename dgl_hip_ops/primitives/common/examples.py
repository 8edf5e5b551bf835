"""Inputs for the operators' examples. They are on the CPU, and follow torch's seed."""

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.sparse import Csr, Formats

NODES, EDGES = 600, 9000  # two sorting passes, and a hub that is split into chunks
MANY = 135_000  # enough entries for the launches that small inputs do without


def skewed_ids(count: int = EDGES, dtype: torch.dtype = torch.int64) -> Tensor:
    """(count,) random ids below NODES. A fifth of them are 0."""
    return (torch.rand(count) ** 4 * NODES).to(dtype)


def _csr(rows: Tensor, cols: Tensor) -> Csr:
    order = rows.argsort(stable=True)
    indptr = torch.searchsorted(rows[order], torch.arange(NODES + 1))
    return Csr(indptr.to(rows.dtype), cols[order], order.to(rows.dtype), len(rows))


def skewed_csr(dtype: torch.dtype = torch.int64) -> Csr:
    """A random NODES x NODES matrix with EDGES entries and a hub."""
    return _csr(skewed_ids(EDGES, dtype), skewed_ids(EDGES, dtype))


def skewed_graph(dtype: torch.dtype = torch.int64, nnz: int = EDGES) -> Formats:
    """A random NODES x NODES relation with a hub, in every format."""
    src, dst = skewed_ids(nnz, dtype), skewed_ids(nnz, dtype)
    return Formats(NODES, NODES, nnz, _csr(src, dst), _csr(dst, src), src, dst)


def features(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Random features that are small whole numbers, so that rounding never decides an argmax."""
    return torch.randint(1, 8, shape).to(dtype)
