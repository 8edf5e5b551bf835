"""Softmax over the edges into each node."""

from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.ops import compiled
from dgl_hip_ops.ops.adjacency import DST, Adjacency
from dgl_hip_ops.ops.arrays import Array, kind_of, to_kind, to_torch
from dgl_hip_ops.ops.backend import backend
from dgl_hip_ops.ops.checks import check_features
from dgl_hip_ops.ops.delivery import EDGE, Message, check_countable, check_shapes
from dgl_hip_ops.ops.matrices import Coo, Csr, check_matrix, repacked, unpacked
from dgl_hip_ops.ops.messages import send


class _EdgeSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, edges: Adjacency) -> Tensor:
        weights: Tensor = backend(edges.device).edge_softmax(edges.matrix(DST), edges.ids(DST), logits.contiguous())
        ctx.edges = edges
        ctx.save_for_backward(weights)
        return weights

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        edges, (weights,) = ctx.edges, ctx.saved_tensors
        if not torch.is_grad_enabled():
            run = backend(edges.device)
            return run.edge_softmax_gradient(edges.matrix(DST), edges.ids(DST), weights, gradient.contiguous()), None
        products = weights * gradient
        sums = send(edges, Message("copy", EDGE), products)
        return products - send(edges, Message("mul", EDGE, DST, EDGE), weights, sums), None


def softmax_by_destination(edges: Adjacency, logits: Tensor) -> Tensor:
    check_features("logits", logits, edges.num_edges, edges.device)
    check_countable(edges)
    check_shapes("copy", logits, None)
    weights: Tensor = _EdgeSoftmax.apply(logits, edges) if logits.numel() else logits.clone()
    return weights


@compiled.recipe
def softmax(words: list[str], indices: list[Any], sizes: list[int], operands: list[Tensor]) -> list[Tensor]:
    return [softmax_by_destination(repacked(words[0], indices, sizes)._edges, operands[0])]


def edge_softmax(matrix: Coo | Csr, logits: Array) -> Array:
    """Softmax over the entries of each column, for each feature. `logits` has a row for each entry.

    Stable for any finite logits; -inf gets weight 0. Deterministic, and differentiable more than once.
    """
    check_matrix(matrix, Coo, Csr)
    if torch.compiler.is_compiling():
        word, tensors, sizes = unpacked(matrix)
        return compiled.apply(["softmax", word], tensors, sizes, [logits], logits.shape)
    return to_kind(softmax_by_destination(matrix._edges, to_torch(logits)), kind_of(logits))
