"""Differentiable message passing. The gradient of a message is again a message, to any order."""

from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops import gpu, reference
from dgl_hip_ops.errors import InputError
from dgl_hip_ops.ops.adjacency import DST, SRC, Adjacency
from dgl_hip_ops.ops.backend import backend, has_kernels
from dgl_hip_ops.ops.checks import check_features
from dgl_hip_ops.ops.delivery import EDGE, Message, check_shapes, deliver, rows_at

_FEW_EDGES = 1 << 17  # little is lost by sorting them for a backward pass that never comes


def _needs_gradient(lhs: Tensor, rhs: Tensor | None) -> bool:
    return (lhs.requires_grad or (rhs is not None and rhs.requires_grad)) and torch.is_grad_enabled()


def send_with_winners(
    edges: Adjacency,
    message: Message,
    lhs: Tensor,
    rhs: Tensor | None = None,
    winners: Tensor | None = None,
    find_winners: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """For checked operands. Given `winners`, only the messages that won their destination count."""
    if not _needs_gradient(lhs, rhs):
        return deliver(edges, message, lhs, rhs, winners, find_winners)
    out, found = deliver(edges, message, lhs, rhs, winners, message.reducer in ("max", "min"))
    return _Send.apply(lhs, rhs, (edges, message, out, winners if found is None else found)), found


def send(
    edges: Adjacency, message: Message, lhs: Tensor, rhs: Tensor | None = None, winners: Tensor | None = None
) -> Tensor:
    return send_with_winners(edges, message, lhs, rhs, winners)[0]


def check_and_send(edges: Adjacency, message: Message, lhs: Tensor, rhs: Tensor | None) -> Tensor:
    """Any operator with any reducer."""
    op, lhs_at, rhs_at, out_at, reducer, empty = message
    check_features("lhs", lhs, rows_at(edges, lhs_at), edges.device)
    if op == "copy":
        rhs = None
    else:
        check_features("rhs", rhs, rows_at(edges, rhs_at), edges.device)
        assert rhs is not None
        if lhs.dtype is not rhs.dtype:
            raise InputError(f"the operands' data types differ: {lhs.dtype} and {rhs.dtype}")
    check_shapes(op, lhs, rhs)
    if op == "dot" and lhs.shape[1:][-1:] in ((), (1,)):
        message = message._replace(op="mul")
    is_product = reducer == "prod" and _needs_gradient(lhs, rhs)
    if out_at == EDGE or not (message.op == "dot" or is_product):
        return send_with_winners(edges, message, lhs, rhs)[0]
    values = send(edges, message._replace(out_at=EDGE, reducer="sum"), lhs, rhs)
    return (
        _product(edges, values)
        if is_product
        else send(edges, Message("copy", EDGE, EDGE, out_at, reducer, empty), values)
    )


def gather(table: Tensor, rows: Tensor) -> Tensor:
    """table[rows] for ids in range. Unlike torch's, its gradient is deterministic."""
    return send(Adjacency.grouping(rows, len(table)), Message("copy", DST, out_at=EDGE), table)


def _product(edges: Adjacency, values: Tensor) -> Tensor:
    """Zeros are set apart, so that no gradient divides by one."""
    is_zero = values == 0
    zeros = send(edges, Message("copy", EDGE), is_zero.to(values.dtype))
    others = send(edges, Message("copy", EDGE, reducer="prod"), values.masked_fill(is_zero, 1))
    # Each is 0, but carries a derivative: the sum of one zero, and the product of two.
    vanishing = values.where(is_zero, 0)
    total, squares = (send(edges, Message("copy", EDGE), part) for part in (vanishing, vanishing.square()))
    factor = torch.where(zeros == 1, total, torch.where(zeros == 2, (total.square() - squares) / 2, 0))
    return others * factor.masked_fill(zeros == 0, 1)


def _sum_to(gradient: Tensor, shape: torch.Size) -> Tensor:
    """Undoes broadcasting, which aligns the feature axes on the right."""
    if gradient.shape == shape:
        return gradient
    return gradient.sum_to_size(shape[0], *[1] * (gradient.dim() - len(shape)), *shape[1:]).view(shape)


def _per_message(edges: Adjacency, side: int, gradient: Tensor) -> Tensor:
    """The gradient of a mean, as that of a sum."""
    run = reference if torch.is_grad_enabled() or not gradient.numel() else backend(edges.device)
    divided: Tensor = run.divide_by_lengths(edges.matrix(side).indptr, gradient.contiguous())
    return divided


class _Send(torch.autograd.Function):
    """Attaches the gradient to a result that is already computed."""

    @staticmethod
    def forward(
        ctx: Any, lhs: Tensor, rhs: Tensor | None, computed: tuple[Adjacency, Message, Tensor, Tensor | None]
    ) -> Tensor:
        edges, message, out, winners = computed
        ctx.edges, ctx.message, ctx.shapes = edges, message, (lhs.shape, None if rhs is None else rhs.shape)
        multiplies, is_product = message.op in ("mul", "dot", "div"), message.reducer == "prod"
        of_lhs, of_rhs, _ = ctx.needs_input_grad
        if edges.num_edges <= _FEW_EDGES:
            # Python is slower on autograd's thread: on an H100 host, sorting here saved 6% of a GraphSAGE step.
            for place, is_wanted in ((message.lhs_at, of_lhs), (message.rhs_at, of_rhs)):
                if is_wanted and place != EDGE:
                    edges.matrix(place)
        ctx.save_for_backward(
            lhs if is_product or (multiplies and of_rhs) else None,
            rhs if multiplies and (of_lhs or message.op == "div") else None,
            winners,
            out if is_product else None,
        )
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        edges, (op, lhs_at, rhs_at, out_at, reducer, _) = ctx.edges, ctx.message
        lhs, rhs, winners, out = ctx.saved_tensors
        wants_lhs, wants_rhs, _ = ctx.needs_input_grad
        if reducer == "prod":  # of edge values that are not zero; see _product
            return send(edges, Message("div", out_at, EDGE, EDGE), gradient * out, lhs), None, None
        if reducer == "mean":
            gradient = _per_message(edges, out_at, gradient)

        is_weighted_sum = (op, lhs_at, rhs_at, out_at) == ("mul", SRC, EDGE, DST) and winners is None
        if (
            is_weighted_sum
            and wants_lhs
            and wants_rhs
            and not torch.is_grad_enabled()
            and rhs.numel()
            and lhs.numel()
            and has_kernels(edges.device)
        ):
            both = gpu.weighted_sum_gradients(
                edges.matrix(SRC), gradient.contiguous(), lhs.contiguous(), rhs.contiguous()
            )
            if both is not None:
                return *both, None

        def pull(to: int, shape: torch.Size, with_op: str, other: Tensor | None, other_at: int) -> Tensor:
            if other is None and to == out_at == EDGE and winners is None:
                return _sum_to(gradient, shape)
            if other is not None and with_op == "mul" and to == EDGE and winners is None:
                depth = gradient.shape[1:][-1:]
                if shape[1:][-1:] in ((), (1,)) and depth == other.shape[1:][-1:] and depth > (1,):
                    with_op = "dot"  # sums the broadcast axis without ever storing it
            return _sum_to(send(edges, Message(with_op, out_at, other_at, to), gradient, other, winners), shape)

        of_lhs = of_rhs = None
        if wants_lhs:
            of_lhs = pull(
                lhs_at, ctx.shapes[0], {"mul": "mul", "dot": "mul", "div": "div"}.get(op, "copy"), rhs, rhs_at
            )
        if wants_rhs:
            of_rhs = pull(rhs_at, ctx.shapes[1], "copy" if lhs is None else "mul", lhs, lhs_at)
            if op == "div":
                # A zero that no message was divided by has no gradient, not 0 / 0.
                divisor = rhs.where((rhs != 0) | (of_rhs != 0), 1)
                of_rhs = of_rhs / divisor / divisor
            if op in ("sub", "div"):
                of_rhs = -of_rhs
        return of_lhs, of_rhs, None
