"""Sparse matrices as operators take them. Every tensor is contiguous, and every id has been checked."""

from typing import NamedTuple

from torch import Tensor

SRC, DST, EDGE = 0, 1, 2  # the targets: what a tensor has a row for. The first two are the sides of a relation.

# Message passing counts edges and nodes in 32 bits. An argmax is the low bits of an edge id in an
# int32, or -1, since the backward pass reads one for every value of every edge.
MAX_COUNT = 2**32 - 2


class Csr(NamedTuple):
    """A matrix whose row r has the entries indptr[r]:indptr[r + 1]. Without `edge_ids`, ids are the positions."""

    indptr: Tensor
    indices: Tensor
    edge_ids: Tensor | None
    nnz: int
    max_degree: int | None = None  # an upper bound, which saves launches; a longer row is only slower


class Formats(NamedTuple):
    """The edges of one relation, in the formats that a call and its gradients need."""

    num_src: int
    num_dst: int
    nnz: int
    csr: Csr | None = None  # by source
    csc: Csr | None = None  # by destination
    src: Tensor | None = None  # with `dst`, the COO in the order of the edge ids
    dst: Tensor | None = None


def rows_at(graph: Formats, target: int) -> int:
    """How many rows a tensor on that target has."""
    return (graph.num_src, graph.num_dst, graph.nnz)[target]


def csr_by(graph: Formats, side: int) -> Csr:
    """The matrix whose rows are that side. The caller must have supplied it."""
    csr = graph.csr if side == SRC else graph.csc
    assert csr is not None, "the format was not resolved before the call"
    return csr


def index_of(csr: Csr, side: int, target: int) -> Tensor | None:
    """(nnz,): the row of a tensor on `target` that each entry reads. None for the entry's own row or position."""
    return None if target == side else csr.edge_ids if target == EDGE else csr.indices
