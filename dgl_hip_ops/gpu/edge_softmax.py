"""Launches edge_softmax.cu, each time after binary_reduce.cu."""

import math

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.gpu.binary_reduce import binary_reduce, launch
from dgl_hip_ops.gpu.common import C_TYPES
from dgl_hip_ops.gpu.features import describe, widest_vector
from dgl_hip_ops.layouts import Compressed, Operand


def _over_edges(kernel: str, values: Tensor, nodes: Tensor, table: Tensor, out: Tensor) -> None:
    driver = runtime.driver(values.device)
    share, edges = driver.share, values.shape[0]
    width = values.numel() // edges
    vector = math.gcd(width, widest_vector(values.element_size(), values.data_ptr()))
    program = driver.program("edge_softmax", Id=C_TYPES[nodes.dtype], Real=C_TYPES[values.dtype], VEC=vector)
    blocks = program.blocks_for(edges * width // vector)
    program.launch(kernel, blocks, share(values), share(nodes), share(table), edges, width // vector, share(out))


def edge_softmax(matrix: Compressed, nodes: Tensor, logits: Tensor) -> Tensor:
    """Softmax over each row's edges. `nodes` is the row of each edge. `logits` may not be empty."""
    operand = Operand(logits, matrix.edge_ids)
    features = describe("copy", operand, None)
    wide = torch.float64 if logits.dtype is torch.float64 else torch.float32
    states = logits.new_empty((matrix.indptr.shape[0] - 1, features.width, 2), dtype=wide)
    launch(matrix, "COPIED", "Softmax", features, operand, None, None, states)
    weights = torch.empty_like(logits)
    _over_edges("normalize", logits, nodes, states, weights)
    return weights


def edge_softmax_gradient(matrix: Compressed, nodes: Tensor, weights: Tensor, gradient: Tensor) -> Tensor:
    # Multiplying first costs a streaming pass, and saves gathering two arrays instead of one.
    products = weights * gradient
    sums, _ = binary_reduce(matrix, "copy", "sum", Operand(products, matrix.edge_ids), None)
    _over_edges("subtract_shares", weights, nodes, sums, products)
    return products
