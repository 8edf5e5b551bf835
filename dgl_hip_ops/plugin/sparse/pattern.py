"""Where a sparse matrix has entries, in whichever formats have been needed so far."""

import functools
from typing import Any

import torch
from dgl import heterograph_index
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.primitives.common.sparse import Csr

Shape = tuple[int, int]
_TRANSPOSED_LAYOUTS = {"coo": "coo", "diag": "diag", "csr": "csc", "csc": "csr"}
COMPRESSED_LAYOUTS = ("csr", "csc")  # by the axis that is compressed


class Pattern:
    """A graph with an edge from row to column for each entry. Edge i belongs to value i. It never changes.

    `layout` is the format that it was given in: "coo", "csr", "csc" or "diag".
    """

    def __init__(self, edges: Adjacency, layout: str = "coo", is_unique: bool | None = None) -> None:
        self.edges, self.reversed_edges = edges, edges.reverse()
        self.shape: Shape = (edges.num_nodes(0), edges.num_nodes(1))
        self.nnz = edges.num_edges
        self.layout = layout
        self._is_unique = is_unique
        self._transposed: Pattern | None = None
        self._host_index_of_transpose: Any = None

    @classmethod
    def diagonal(cls, shape: Shape, device: torch.device) -> "Pattern":
        """The main diagonal, of min(shape) entries."""
        ids = torch.arange(min(shape), device=device)
        return cls(Adjacency.from_coo(ids, ids, *shape), "diag", is_unique=True)

    @classmethod
    def from_keys(cls, keys: Tensor, shape: Shape, id_dtype: torch.dtype, layout: str = "coo") -> "Pattern":
        """Makes a pattern from distinct, ascending `keys`, which are positions in the flattened matrix."""
        id_dtype = id_dtype if max(len(keys), *shape) < 2**31 else torch.int64
        edges = Adjacency.from_coo((keys // shape[1]).to(id_dtype), (keys % shape[1]).to(id_dtype), *shape)
        edges.learn(0, is_sorted=True)
        return cls(edges, layout, is_unique=True)

    @functools.cached_property
    def host_index(self) -> Any:
        """A pattern on the CPU as a graph of libdgl's, over the same memory."""
        if self._host_index_of_transpose is not None:
            return self._host_index_of_transpose.reverse()
        ids = self.edges.ids(0), self.edges.ids(1)
        return heterograph_index.create_unitgraph_from_coo(2, *self.shape, *ids, ["coo", "csr", "csc"])

    @property
    def id_dtype(self) -> torch.dtype:
        return self.edges.id_dtype

    def transposed(self) -> "Pattern":
        """The transpose, which shares every format. It does not point back: a cycle would delay freeing them."""
        if self._transposed is None:
            other = Pattern(self.reversed_edges, _TRANSPOSED_LAYOUTS[self.layout], self._is_unique)
            if self.edges.device.type == "cpu":
                other._host_index_of_transpose = self.host_index
            self._transposed = other
        return self._transposed

    def compressed(self, dim: int) -> Csr:
        """The CSR for dim 0, the CSC for dim 1."""
        if self.edges.device.type == "cpu" and self.nnz and not self.edges.has_csr(dim):
            # libdgl's counting sort is faster than torch's sort, and its products use the same copy.
            indptr, indices, order = self.host_index.adjacency_matrix_tensors(0, dim == 1, "csr")[2:]
            csr = Csr(indptr, indices, order if len(order) else None, self.nnz)
            self.edges.adopt(dim, csr)
        return self.edges.csr(dim)

    def keys(self) -> Tensor:
        """Each entry's position in the flattened dense matrix: int64 (nnz,)."""
        check_keys_fit(self.shape)
        return torch.add(self.edges.ids(1), self.edges.ids(0).long(), alpha=self.shape[1])

    def is_unique(self) -> bool:
        """Whether no position has two entries."""
        if self._is_unique is None:
            self._is_unique = len(self.keys().unique()) == self.nnz
        return self._is_unique


def check_keys_fit(shape: Shape) -> None:
    """Raises unless each position in the flattened matrix fits in int64. Entries are matched and merged by those."""
    if shape[0] * shape[1] >= 2**63:
        raise InputError(f"this needs a matrix of fewer than 2^63 positions, but the shape is {shape}")
