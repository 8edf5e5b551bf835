"""Conversions between the sparse formats, and into a block."""

from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.ops.arrays import Array, to_kind
from dgl_hip_ops.ops.matrices import Coo, Csr, Matrix, check_matrix
from dgl_hip_ops.primitives.common import sparse
from dgl_hip_ops.primitives.common.sparse import DST, SRC
from dgl_hip_ops.primitives.relabel import number_block
from dgl_hip_ops.primitives.validate import check_ranges


def _compressed(matrix: Matrix, side: int) -> Csr:
    relation = matrix._uncached()
    shape = (relation.num_nodes(side), relation.num_nodes(1 - side))
    indptr, indices, order, nnz, max_degree = relation.csr(side)
    data = order if matrix._data is None else matrix._data if order is None else matrix._data[order]
    result = Csr._of(indptr, indices, shape, data, matrix._kind)
    checked = Adjacency.from_csr(SRC, sparse.Csr(indptr, indices, None, nnz, max_degree), *shape)
    result._trust(checked, nnz if matrix._data is None else None)
    return result


def coo_to_csr(matrix: Coo) -> Csr:
    """Converts a Coo to a Csr. A row's entries keep their order, and `data` says which edge each is.

    Rows that already ascend are not sorted again, and the result then shares the columns.
    """
    check_matrix(matrix, Coo)
    return _compressed(matrix, SRC)


def csr_transpose(matrix: Csr) -> Csr:
    """The CSR of the transpose, that is the CSC. Its rows are sorted, and `data` follows."""
    check_matrix(matrix, Csr)
    return _compressed(matrix, DST)


def csr_to_coo(matrix: Csr) -> Coo:
    """Converts a Csr to a Coo. The entries keep their order and their `data`."""
    check_matrix(matrix, Csr)
    rows = matrix._uncached().ids(SRC)
    return Coo._of(rows, matrix._second, (matrix.num_rows, matrix.num_cols), matrix._data, matrix._kind)


def to_block(matrix: Coo, dst_nodes: Array, include_dst_in_src: bool = True) -> tuple[Coo, Array]:
    """Renumbers edges that end in `dst_nodes`. Returns them, and the old id of each new source.

    Columns become positions in `dst_nodes`; of a repeated node the last copy counts. The sources
    are `dst_nodes`, if included, and then the other rows in order of first appearance.
    """
    check_matrix(matrix, Coo)
    seeds, edges = matrix._as_ids("dst_nodes", dst_nodes), matrix._adjacency(by_value=False)
    if matrix.num_rows > matrix.num_cols:
        check_ranges([("dst_nodes", seeds, matrix.num_cols)])
    elif matrix.num_rows < matrix.num_cols and include_dst_in_src:
        check_ranges([("dst_nodes", seeds, matrix.num_rows)])
    limit = max(matrix.num_rows, matrix.num_cols)
    labels = number_block(seeds, edges.ids(SRC), edges.ids(DST), limit, include_dst_in_src)
    block = Coo._of(labels.ids, labels.targets, (len(labels.nodes), len(seeds)), matrix._data, matrix._kind)
    return block, to_kind(labels.nodes, matrix._kind)
