"""Softmax over the edges into each destination."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.primitives.binary_reduce import binary_reduce, check_sizes
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.checks import check_features
from dgl_hip_ops.primitives.common.examples import features, skewed_graph
from dgl_hip_ops.primitives.common.library import register
from dgl_hip_ops.primitives.common.message import Message, message_shape
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, Formats
from dgl_hip_ops.primitives.edge_softmax import launch, reference


def check_logits(logits: Tensor, sizes: tuple[int, int, int], device: torch.device) -> None:
    """Raises unless the logits are (nnz, *F) on the device. `sizes` is the rows of each target."""
    check_features("logits", logits, sizes[EDGE], device)
    message_shape("copy", logits, None)
    check_sizes(sizes)


def _fake(values: Tensor, *_: object) -> Tensor:
    return values.new_empty(values.shape)


def _graphs() -> Iterator[Formats]:
    """Example graphs: one with a long row, and one of short rows."""
    yield from (skewed_graph(), skewed_graph(nnz=20))


@register(fake=_fake, examples=lambda: [(features(graph.nnz, 2, 1).requires_grad_(), graph) for graph in _graphs()])
def edge_softmax(logits: Tensor, graph: Formats, /) -> Tensor:
    """The softmax of (nnz, *F) logits at each destination, feature by feature. The graph needs its CSC and its COO."""
    if not logits.numel():
        return _fake(logits)
    return backend(logits.device, launch.edge_softmax, reference.edge_softmax)(logits.contiguous(), graph)


def _gradient_examples() -> Iterator[tuple[Any, ...]]:
    for graph in _graphs():
        yield features(graph.nnz, 2, 1), features(graph.nnz, 2, 1), graph


@register(fake=_fake, examples=_gradient_examples)
def edge_softmax_gradient(gradient: Tensor, weights: Tensor, graph: Formats, /) -> Tensor:
    """The gradient of the logits, from that of the `weights` which edge_softmax made of them. All: (nnz, *F)."""
    if not weights.numel():
        return _fake(weights)
    run = backend(weights.device, launch.edge_softmax_gradient, reference.edge_softmax_gradient)
    return run(gradient.contiguous(), weights.contiguous(), graph)


def _setup_context(ctx: Any, weights: Tensor, logits: Tensor, graph: Formats) -> None:
    ctx.graph = graph
    ctx.save_for_backward(weights)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor]:
    graph, (weights,) = ctx.graph, ctx.saved_tensors
    if not torch.is_grad_enabled():
        return (edge_softmax_gradient(gradient, weights, graph),)
    products = weights * gradient
    sums = binary_reduce(products, None, graph, Message("copy", EDGE))
    return (products - binary_reduce(weights, sums, graph, Message("mul", EDGE, DST, EDGE)),)


edge_softmax.register_autograd(_setup_context, _backward)
