"""Sums and products of adjacency matrices, under dgl.adj_sum_graph and dgl.adj_product_graph. DGL has the gradients."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph import queries
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.plugin.bridge.router import handles
from dgl_hip_ops.plugin.patches.messages.operands import only_relation
from dgl_hip_ops.primitives.common.checks import FEATURE_DTYPES, as_edge_values, check_device


def _weights(graph: Graph, weights: Tensor) -> Tensor:
    check_device("the weights", weights, graph.device)
    return as_edge_values("the weights", weights, only_relation(graph).num_edges, FEATURE_DTYPES)


if TYPE_CHECKING:
    from dgl_hip_ops.plugin.sparse.matrix import Matrix


def _matrices(graphs: list[Graph], weights: list[Tensor]) -> "list[Matrix]":
    from dgl_hip_ops.plugin.sparse.matrix import Matrix
    from dgl_hip_ops.plugin.sparse.pattern import Pattern

    if len(kinds := {(graph.id_dtype, values.dtype) for graph, values in zip(graphs, weights, strict=True)}) > 1:
        raise InputError(f"the graphs must agree in the types of their ids and weights, but have {kinds}")
    return [Matrix(Pattern(only_relation(g)), _weights(g, values)) for g, values in zip(graphs, weights, strict=True)]


@handles("DGLCSRMM")
def multiply(a: Graph, a_weights: Tensor, b: Graph, b_weights: Tensor, num_node_types: int) -> list[object]:
    """Multiplies two weighted adjacency matrices."""
    from dgl_hip_ops.plugin.sparse import spspmm

    left, right = _matrices([a, b], [a_weights, b_weights])
    if left.shape()[1] != right.shape()[0]:
        raise InputError(f"cannot multiply a {left.shape()} adjacency matrix by a {right.shape()} one")
    product = spspmm.multiply(left, right)
    return [Graph.single(product.pattern.edges, num_node_types == 2), product.values]


@handles("DGLCSRSum")
def add(graphs: list[Graph], weights: list[Tensor]) -> list[object]:
    """Sums weighted adjacency matrices."""
    from dgl_hip_ops.plugin.sparse import elementwise

    matrices = _matrices(graphs, weights)
    if len(shapes := {matrix.shape() for matrix in matrices}) > 1:
        raise InputError(f"the adjacency matrices must have one shape, but have {shapes}")
    total = elementwise.union(matrices)
    return [Graph.single(total.pattern.edges, len(graphs[0].num_nodes) == 2), total.values]


@handles("DGLCSRMask")
def weights_at(a: Graph, weights: Tensor, b: Graph) -> Tensor:
    """Finds the weight that `a` has at each edge of `b`, or 0."""
    padded = torch.nn.functional.pad(_weights(a, weights), (0, 1))
    src, dst = b.arrays(0, "coo")
    return padded[queries.first_edge_between(a, 0, src, dst)]
