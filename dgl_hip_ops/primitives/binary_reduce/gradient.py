"""The gradients of SpMM and SDDMM. Each is again an SpMM or an SDDMM, so derivatives of any order are right."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.backend import has_kernels
from dgl_hip_ops.primitives.common.examples import EDGES, NODES, features, skewed_graph
from dgl_hip_ops.primitives.common.library import register
from dgl_hip_ops.primitives.common.message import Message, has_no_messages
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC, Formats, csr_by
from dgl_hip_ops.primitives.degrees import divide_by_degrees
from dgl_hip_ops.primitives.max_gradient import max_gradient
from dgl_hip_ops.primitives.sddmm import sddmm
from dgl_hip_ops.primitives.spmm import launch, spmm, spmm_argmax


def _operand_gradient(
    gradient: Tensor, other: Tensor | None, graph: Formats, message: Message, mask: Tensor | None, shape: torch.Size
) -> Tensor:
    """op(gradient, other) summed into the message's out target, and then over the axes that `shape` broadcasts."""
    copies_to_sources = message.op == "copy" and message.lhs_target == DST and message.out_target == SRC
    if copies_to_sources and mask is not None and gradient.shape == mask.shape and not torch.is_grad_enabled():
        gradient = max_gradient(gradient, mask, graph)
    elif message.out_target != EDGE:
        gradient = spmm(gradient, other, graph, message, mask)
    elif other is not None or message.lhs_target != EDGE or mask is not None:
        if other is not None and message.op == "mul" and mask is None and shape[1:][-1:] in ((), (1,)):
            depth = gradient.shape[1:][-1:]
            if depth == other.shape[1:][-1:] and depth not in ((), (0,), (1,)):
                message = Message("dot", *message[1:])  # sums the broadcast axis without ever storing it
        gradient = sddmm(gradient, other, graph, message, mask)
    if gradient.shape == shape:
        return gradient
    return gradient.sum_to_size(shape[0], *[1] * (gradient.dim() - len(shape)), *shape[1:]).view(shape)


def _examples() -> Iterator[tuple[Any, ...]]:
    yield features(NODES, 2, 16), features(NODES, 2, 16), features(EDGES, 2, 1), skewed_graph()


@register(fake=lambda _, *operands: tuple(x.new_empty(x.shape) for x in operands[:2]), examples=_examples)
def weighted_sum_gradients(
    gradient: Tensor, values: Tensor, weights: Tensor, graph: Formats, /
) -> tuple[Tensor, Tensor]:
    """Both gradients of out[v] = sum(values[u] * weights[e]). They gather the same rows, so one kernel can do both."""
    if has_kernels(values.device) and not has_no_messages(values, weights, graph):
        operands = gradient.contiguous(), values.contiguous(), weights.contiguous()
        if (both := launch.weighted_sum_gradients(*operands, csr_by(graph, SRC))) is not None:
            return both
    return (
        _operand_gradient(gradient, weights, graph, Message("mul", DST, EDGE, SRC), None, values.shape),
        _operand_gradient(gradient, values, graph, Message("mul", DST, SRC, EDGE), None, weights.shape),
    )


def _setup_context(
    ctx: Any, out: Tensor, lhs: Tensor, rhs: Tensor | None, graph: Formats, message: Message, mask: Tensor | None
) -> None:
    ctx.graph, ctx.message, ctx.shapes = graph, message, (lhs.shape, None if rhs is None else rhs.shape)
    multiplies, is_product = message.op in ("mul", "dot", "div"), message.reduce == "prod"
    ctx.is_square = lhs is rhs and message.op == "mul" and message.lhs_target == message.rhs_target
    of_lhs, of_rhs = ctx.needs_input_grad[:2]
    ctx.save_for_backward(
        lhs if is_product or (multiplies and of_rhs) else None,
        rhs if multiplies and (of_lhs or message.op == "div") else None,
        mask,
        out if is_product else None,
    )


def _backward(ctx: Any, gradient: Tensor | None, *_: object) -> tuple[Tensor | None, Tensor | None]:
    if gradient is None:
        return None, None
    graph, (op, lhs_target, rhs_target, out_target, reduce, _empty, _finite) = ctx.graph, ctx.message
    lhs, rhs, mask, out = ctx.saved_tensors
    wants_lhs, wants_rhs = ctx.needs_input_grad[:2]
    assert mask is not None or reduce not in ("max", "min"), "only spmm_argmax has a gradient for max and min"
    if reduce == "prod":  # of edge values, none of which is zero: binary_reduce sets the zeros apart
        return sddmm(gradient * out, lhs, graph, Message("div", out_target, EDGE, EDGE), None), None
    if reduce == "mean":
        gradient = divide_by_degrees(gradient, csr_by(graph, out_target).indptr)

    is_weighted_sum = (op, lhs_target, rhs_target, out_target) == ("mul", SRC, EDGE, DST) and mask is None
    if is_weighted_sum and wants_lhs and wants_rhs and not torch.is_grad_enabled():
        return weighted_sum_gradients(gradient, lhs, rhs, graph)

    of_lhs = of_rhs = None
    if wants_lhs:
        back = Message({"mul": "mul", "dot": "mul", "div": "div"}.get(op, "copy"), out_target, rhs_target, lhs_target)
        of_lhs = _operand_gradient(gradient, rhs, graph, back, mask, ctx.shapes[0])
    if ctx.is_square and wants_lhs and wants_rhs:
        return of_lhs, of_lhs
    if wants_rhs:
        back = Message("copy" if lhs is None else "mul", out_target, lhs_target, rhs_target)
        of_rhs = _operand_gradient(gradient, lhs, graph, back, mask, ctx.shapes[1])
        if op == "div":
            # A zero that no message was divided by has no gradient, not 0 / 0.
            divisor = rhs.where((rhs != 0) | (of_rhs != 0), 1)
            of_rhs = of_rhs / divisor / divisor
        if op in ("sub", "div"):
            of_rhs = -of_rhs
    return of_lhs, of_rhs


def _setup_with_argmax(
    ctx: Any, results: tuple[Tensor, Tensor], lhs: Tensor, rhs: Tensor | None, graph: Formats, message: Message
) -> None:
    _setup_context(ctx, results[0], lhs, rhs, graph, message, results[1])
    ctx.set_materialize_grads(False)  # or autograd would fill one for the argmax


spmm.register_autograd(_setup_context, _backward)
sddmm.register_autograd(_setup_context, _backward)
spmm_argmax.register_autograd(_setup_with_argmax, _backward)
