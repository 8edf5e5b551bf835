"""Edge softmax in torch. See the package for what each function computes."""

import math

from torch import Tensor

from dgl_hip_ops.primitives.common.sparse import DST, Formats, csr_by
from dgl_hip_ops.primitives.spmm.reference import reduce_rows


def _reduce_over_neighbors(values: Tensor, graph: Formats, reduce: str, start: float) -> Tensor:
    """For each edge, the reduction over all edges with its destination."""
    csc = csr_by(graph, DST)
    return reduce_rows(values if csc.edge_ids is None else values[csc.edge_ids], csc.indptr, reduce, start)[graph.dst]


def edge_softmax(logits: Tensor, graph: Formats) -> Tensor:
    exact = logits.detach().double()
    powers = (exact - _reduce_over_neighbors(exact, graph, "max", -math.inf)).exp()
    return (powers / _reduce_over_neighbors(powers, graph, "sum", 0)).to(logits.dtype)


def edge_softmax_gradient(gradient: Tensor, weights: Tensor, graph: Formats) -> Tensor:
    products = weights.double() * gradient
    return (products - weights * _reduce_over_neighbors(products, graph, "sum", 0)).to(weights.dtype)
