"""Batches of graphs."""

from typing import Any

from torch import Tensor

from dgl_hip_ops.graph import batching
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.plugin.registry import handles


@handles("DGLHeteroDisjointUnion_v2")
def batch(meta: Any, graphs: list[Graph]) -> Graph:
    return batching.disjoint_union(graphs)


@handles("DGLHeteroSlice")
def slice_batch(graph: Graph, *bounds: Tensor) -> Graph:
    counts, first_nodes, sizes, first_edges = (values.tolist() for values in bounds)
    return batching.part(graph, counts, first_nodes, sizes, first_edges)
