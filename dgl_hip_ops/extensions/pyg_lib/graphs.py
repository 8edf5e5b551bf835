"""pyg-lib's walks and matching, on a square CSR."""

import torch
from torch import Tensor

from dgl_hip_ops.extensions.checks import check_below, check_id_tensor, check_once
from dgl_hip_ops.extensions.pyg_lib.library import opaque
from dgl_hip_ops.primitives import random_walk as walks
from dgl_hip_ops.primitives.common.checks import ID_DTYPES, WEIGHT_DTYPES, as_edge_values, as_ids, check_device
from dgl_hip_ops.primitives.common.keys import derive_key, take_calls_with_torch
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.coo_to_csr import expand_rows
from dgl_hip_ops.primitives.neighbor_matching import neighbor_matching
from dgl_hip_ops.primitives.random_walk.arguments import Relations, Walks
from dgl_hip_ops.primitives.validate import check_indptr
from dgl_hip_ops.sampling.walks import node2vec_biases


def _check_rowptr(name: str, rowptr: Tensor, nnz: int) -> None:
    check_indptr(rowptr, nnz)


def as_csr(rowptr: Tensor, col: Tensor) -> Csr:
    """The checked matrix. On the host the check is remembered, since torch stays in bounds there anyway."""
    rowptr = as_ids("rowptr", rowptr)
    col = as_ids("col", col, device=rowptr.device)
    if col.is_cpu:
        check_once(_check_rowptr, "rowptr", rowptr, len(col))
        check_once(check_below, "col", col, len(rowptr) - 1)
    else:
        check_indptr(rowptr, len(col))
        check_below("col", col, len(rowptr) - 1)
    return Csr(rowptr, col.to(rowptr.dtype), None, len(col))


def _next_key() -> int:
    return derive_key(*take_calls_with_torch(1))


def _walk_on_host(csr: Csr, starts: Tensor, length: int) -> Tensor:
    """Uniform walks that read only the rows that they visit. The kernel's reference prepares the whole graph."""
    visited, generator = [starts], torch.Generator().manual_seed(_next_key())
    for draws in torch.randint(2**62, (length, len(starts)), generator=generator, device="cpu"):
        begins = csr.indptr.index_select(0, visited[-1])
        degrees = csr.indptr[1:].index_select(0, visited[-1]) - begins
        entries = (begins + draws % degrees.clamp(min=1)).clamp_(max=csr.nnz - 1)
        visited.append(csr.indices.index_select(0, entries).where(degrees > 0, visited[-1]))
    return torch.stack(visited, 1)


def _relation(indptr: Tensor, indices: Tensor) -> Relations:
    return Relations([indptr], [indices], [None], [None])


def _walk(csr: Csr, starts: Tensor, length: int, biases: list[float]) -> Tensor:
    if not csr.nnz or not length:
        return starts[:, None].repeat(1, length + 1)
    if (is_uniform := min(biases) == 1) and starts.is_cpu:
        return _walk_on_host(csr, starts, length)
    request = Walks(starts, length, False, _next_key())
    if is_uniform:
        nodes = walks.random_walk(request, _relation(csr.indptr, csr.indices), [0] * length, None).nodes
    else:
        pairs = expand_rows(csr.indptr, csr.nnz).long() * (len(csr.indptr) - 1) + csr.indices
        ascending = csr.indices if (pairs.diff() >= 0).all() else csr.indices[pairs.argsort()]
        nodes = walks.node2vec_walk(request, _relation(csr.indptr, ascending), biases).nodes
    is_visited = nodes >= 0  # the kernels mark the steps after a dead end
    return nodes.where(is_visited, nodes.gather(1, is_visited.sum(1, keepdim=True) - 1))


@opaque(lambda _, __, seed, length, *___: seed.new_empty((seed.shape[0], length + 1)), is_random=True)
def random_walk(rowptr: Tensor, col: Tensor, seed: Tensor, walk_length: int, p: float = 1.0, q: float = 1.0) -> Tensor:
    """The (n, walk_length + 1) nodes of a walk from each seed, with node2vec's p and q. At a dead end it stays."""
    biases, csr = node2vec_biases(p, q, walk_length), as_csr(rowptr, col)
    check_id_tensor("seed", seed, rowptr)
    check_below("seed", seed, len(rowptr) - 1)
    return _walk(csr, as_ids("seed", seed).to(rowptr.dtype), walk_length, biases).to(seed.dtype)


@opaque(lambda rowptr, *_: rowptr.new_empty(rowptr.shape[0] - 1), is_random=True)
def graclus_cluster(rowptr: Tensor, col: Tensor, weight: Tensor | None = None) -> Tensor:
    """Pairs nodes at random along heavy edges, and gives each the lower id of its pair. Weights go by position."""
    csr = as_csr(rowptr, col)
    if weight is not None:
        check_device("weight", weight, rowptr.device)
        weight = as_edge_values("weight", weight, csr.nnz, WEIGHT_DTYPES + ID_DTYPES).double()
    return neighbor_matching(csr, weight, _next_key())
