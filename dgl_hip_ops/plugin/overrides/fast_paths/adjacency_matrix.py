"""`g.adj()`, over the graph's own formats."""

from typing import Any

import torch

from dgl_hip_ops.plugin.index import DeviceIndex
from dgl_hip_ops.plugin.registry import overrides

_FORMATS = ["coo", "csr", "csc"]


@overrides("dgl.heterograph:DGLGraph.adj")
def adj(stock: Any, g: Any, etype: Any, eweight_name: str | None) -> Any:
    """DGL's copies the edges, which must then be sorted again, and fails on `eweight_name` with one edge type."""
    from dgl.sparse import SparseMatrix, spmatrix  # loaded on first use

    from dgl_hip_ops.plugin.sparse.matrix import Matrix
    from dgl_hip_ops.plugin.sparse.pattern import Pattern

    relation = g.get_etype_id(etype)
    source, _, destination = g.canonical_etypes[relation]
    # For a block this makes a square matrix, as in DGL: a type's name stands for its source nodes first.
    shape = (g.num_nodes(source), g.num_nodes(destination))
    if eweight_name is None:
        values = torch.ones(g._graph.num_edges(relation), device=g.device)
    else:
        values = g._edge_frames[relation][eweight_name]
    if type(g._graph) is DeviceIndex:
        pattern = Pattern(g._graph.graph.relations[relation])
        if pattern.shape == shape and values.dim() <= 2:
            return SparseMatrix(Matrix(pattern, values))
        return spmatrix(pattern.indices, values, shape)
    index = g._graph.get_relation_graph(relation)
    if sum(map(len, index.formats().values())) < len(_FORMATS):  # libdgl's operators choose among all of them
        index = index.formats(_FORMATS)
    matrix = spmatrix(torch.stack(index.edges(0, "eid")[:2]), values, shape)
    if type(matrix.c_sparse_matrix) is Matrix and not g.is_block:
        matrix.c_sparse_matrix.pattern.host_index = index
    return matrix
