"""Differentiable message passing. The gradient of a message is again a message, to any order."""

import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops import gpu, reference
from dgl_hip_ops.errors import InputError
from dgl_hip_ops.layouts import MAX_COUNT, VECTOR_BYTES, Compressed, Operand, PreparedMap
from dgl_hip_ops.ops.adjacency import DST, SRC, Adjacency
from dgl_hip_ops.ops.backend import backend, has_kernels
from dgl_hip_ops.ops.checks import check_features
from dgl_hip_ops.runtime.streams import current_stream

EDGE = 2  # a place for features, like SRC and DST
PLACES = {"u": SRC, "v": DST, "e": EDGE}

MAX_WIDTH = 2**30
# Going row by row halves the gathers but scatters the results. That pays from about a line a row.
_ROW_ORDER_FROM_BYTES = 128
_MOST_PREPARED = 64


class Message(NamedTuple):
    """`op` on operands at two places, delivered to a third. A copy has no right operand."""

    op: str
    lhs_at: int
    rhs_at: int = EDGE
    out_at: int = DST
    reducer: str = "sum"
    empty: float = 0.0  # the max or min of no messages


def rows_at(edges: Adjacency, place: int) -> int:
    return edges.num_edges if place == EDGE else edges.sides[place].count


def check_countable(edges: Adjacency) -> None:
    if (count := max(edges.num_edges, edges.sides[SRC].count, edges.sides[DST].count)) > MAX_COUNT:
        raise InputError(f"message passing takes at most {MAX_COUNT} edges or nodes a relation, but got {count}")


def _broadcast(op: str, left: tuple[int, ...], right: tuple[int, ...]) -> tuple[int, ...]:
    if op == "dot" and (left[-1:] or (1,)) != (right[-1:] or (1,)):
        raise InputError(f"dot needs equal last axes, but the feature shapes are {tuple(left)} and {tuple(right)}")
    shape = tuple(left)
    if left != right:
        missing = len(left) - len(right)
        pairs = list(zip((1,) * -missing + left, (1,) * missing + right, strict=True))
        if any(a != b and a != 1 and b != 1 for a, b in pairs):
            raise InputError(f"the feature shapes {tuple(left)} and {tuple(right)} do not broadcast")
        shape = tuple(b if a == 1 else a for a, b in pairs)
    if math.prod(shape) > MAX_WIDTH:
        raise InputError(f"a message may have at most {MAX_WIDTH} values, but has shape {shape}")
    return (*shape[:-1], 1) if op == "dot" and shape else shape


_check_broadcast = functools.lru_cache(maxsize=1024)(_broadcast)


def message_shape(op: str, lhs: Tensor, rhs: Tensor | None) -> tuple[int, ...]:
    """Not cached, since torch.compile traces it."""
    return _broadcast(op, lhs.shape[1:], (lhs if rhs is None else rhs).shape[1:])


def _in_row_order(matrix: Compressed, side: int, data: Tensor | None, place: int) -> Operand | None:
    if data is None:
        return None
    if place == side:
        return Operand(data, None, True)
    return Operand(data, matrix.edge_ids if place == EDGE else matrix.indices)


def _in_edge_order(edges: Adjacency, data: Tensor | None, place: int) -> Operand | None:
    return None if data is None else Operand(data, None if place == EDGE else edges.ids(place))


def _side_to_follow(edges: Adjacency, message: Message, lhs: Tensor, rhs: Tensor | None) -> int | None:
    """For a result on the edges: whose rows to go through, or None for the COO."""
    gathers_twice = rhs is not None and message.lhs_at != EDGE != message.rhs_at
    for side in (DST, SRC):
        known = edges.sides[side].known
        if "matrix" not in known:
            continue
        if "ids" not in known and edges.matrix(side).edge_ids is None:
            return side
        data = lhs if message.lhs_at == side else rhs if message.rhs_at == side else None
        if gathers_twice and data is not None and data.nbytes >= _ROW_ORDER_FROM_BYTES * data.shape[0]:
            return side
    return None


def _prepare(
    edges: Adjacency, message: Message, lhs: Tensor, rhs: Tensor | None, winners: Tensor | None
) -> PreparedMap:
    check_countable(edges)
    order: Compressed | Tensor
    if (side := _side_to_follow(edges, message, lhs, rhs)) is None:
        order, operand = edges.ids(DST), functools.partial(_in_edge_order, edges)
    else:
        order = edges.matrix(side)
        operand = functools.partial(_in_row_order, order, side)
    operands = operand(lhs, message.lhs_at), operand(rhs, message.rhs_at), operand(winners, DST)
    prepared: PreparedMap = backend(edges.device).prepare_map(order, message.op, *operands)
    return prepared


def _to_edges(edges: Adjacency, message: Message, lhs: Tensor, rhs: Tensor | None, winners: Tensor | None) -> Tensor:
    """Prepared once for each kind of call: on a few million edges, that takes half as long as the kernel."""
    right = lhs if rhs is None else rhs
    offset = (lhs.data_ptr() | right.data_ptr()) % VECTOR_BYTES
    sources, destinations = edges.sides
    formats = len(sources.known) + len(destinations.known)  # a new one may offer a better order
    kind = (message, lhs.shape, right.shape, lhs.dtype, offset, winners is None, formats, current_stream(lhs))
    if (prepared := edges.prepared.get(kind)) is None:
        if len(edges.prepared) >= _MOST_PREPARED:
            edges.prepared.clear()
        prepared = edges.prepared[kind] = _prepare(edges, message, lhs, rhs, winners)
    return prepared(lhs, rhs, winners)


def _compute(
    edges: Adjacency, message: Message, lhs: Tensor, rhs: Tensor | None, winners: Tensor | None, find_winners: bool
) -> tuple[Tensor, Tensor | None]:
    op, lhs_at, rhs_at, out_at, reducer, empty = message
    if not (edges.num_edges and lhs.numel() and (rhs is None or rhs.numel())):
        shape = (rows_at(edges, out_at), *message_shape(op, lhs, rhs))
        nothing = lhs.new_full(shape, {"prod": 1.0, "max": empty, "min": empty}.get(reducer, 0.0))
        return nothing, torch.full_like(nothing, -1, dtype=torch.int32) if find_winners else None

    lhs, rhs = lhs.contiguous(), None if rhs is None else rhs.contiguous()
    if out_at == EDGE:
        return _to_edges(edges, message, lhs, rhs, winners), None
    check_countable(edges)
    matrix = edges.matrix_to_reduce(out_at)
    left, right = _in_row_order(matrix, out_at, lhs, lhs_at), _in_row_order(matrix, out_at, rhs, rhs_at)
    mask = None if winners is None else _in_row_order(matrix, out_at, winners, DST)
    result: tuple[Tensor, Tensor | None] = backend(edges.device).binary_reduce(
        matrix, op, reducer, left, right, empty, find_winners, mask
    )
    return result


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
        return _compute(edges, message, lhs, rhs, winners, find_winners)
    out, found = _compute(edges, message, lhs, rhs, winners, message.reducer in ("max", "min"))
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
    _check_broadcast(op, lhs.shape[1:], (lhs if rhs is None else rhs).shape[1:])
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
        ctx.edges, message, out, winners = computed
        ctx.message, ctx.shapes = message, (lhs.shape, None if rhs is None else rhs.shape)
        multiplies, is_product = message.op in ("mul", "dot", "div"), message.reducer == "prod"
        of_lhs, of_rhs, _ = ctx.needs_input_grad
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
