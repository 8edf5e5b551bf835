"""One round of messages, without gradients: what a message is, its shape, and the order to go in."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.layouts import MAX_COUNT, VECTOR_BYTES, Compressed, Operand, PreparedMap
from dgl_hip_ops.ops.adjacency import DST, SRC, Adjacency
from dgl_hip_ops.ops.backend import backend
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


_cached_broadcast = functools.lru_cache(maxsize=1024)(_broadcast)


def check_shapes(op: str, lhs: Tensor, rhs: Tensor | None) -> None:
    left = lhs.shape[1:]
    _cached_broadcast(op, left, left if rhs is None else rhs.shape[1:])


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
    """Prepared once for each kind of call: on a few million edges, that takes a third as long as the kernel."""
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


def deliver(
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
