"""Turns the arguments of DGL's operators into those of ours."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from dgl.function.message import CopyMessageFunction
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.primitives.common.checks import check_choice
from dgl_hip_ops.primitives.common.message import TARGETS, Message
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC

Call = tuple[Adjacency, Message, Tensor, Tensor | None]  # the arguments of pass_messages

_CODES = "uve"  # by DGL's TargetCode
_OPERATORS = ("add", "sub", "mul", "div", "dot", "copy_lhs", "copy_rhs")
_EMPTY = {"sum": 0.0, "mean": 0.0, "max": -math.inf, "min": math.inf}
_TARGETS = TARGETS | {"src": SRC, "edge": EDGE, "dst": DST}


def autocast(value: Any) -> Any:
    """Casts operands as DGL does under autocast on CUDA: every float but a double."""
    if value is None or not torch.is_autocast_enabled("cuda"):
        return value
    if isinstance(value, tuple):
        return tuple(map(autocast, value))
    if isinstance(value, Tensor) and value.is_floating_point() and value.dtype is not torch.float64:
        return value.to(torch.get_autocast_dtype("cuda"))
    return value


def as_message(
    op: str, lhs_target: str, rhs_target: str, reduce: str | None, has_edges: bool, finite: bool = False
) -> Message:
    """Describes DGL's operator as a Message: to the destinations, or without a reducer to the edges.

    A copy's operand is on the left.
    """
    if not (op in _OPERATORS and lhs_target in _TARGETS and rhs_target in _TARGETS):
        check_choice("op", op, _OPERATORS)
        check_choice("lhs_target", lhs_target, _TARGETS)
        check_choice("rhs_target", rhs_target, _TARGETS)
    lhs, rhs = _TARGETS[lhs_target], _TARGETS[rhs_target]
    if op in ("copy_lhs", "copy_rhs"):
        op, lhs, rhs = "copy", lhs if op == "copy_lhs" else rhs, EDGE
    if reduce is None:
        return Message(op, lhs, rhs, EDGE)
    check_choice("reduce_op", reduce, _EMPTY)
    # In DGL the max of nothing is -inf, unless the graph has no edges at all.
    return Message(op, lhs, rhs, DST, reduce, _EMPTY[reduce] if has_edges else 0.0, finite)


def operands_of(op: str, lhs: Any, rhs: Any) -> tuple[Any, Any]:
    """The two operands under autocast. A copy's is on the left."""
    operands = (lhs, None) if op == "copy_lhs" else (rhs, None) if op == "copy_rhs" else (lhs, rhs)
    cast: tuple[Any, Any] = autocast(operands)
    return cast


def only_relation(graph: Graph) -> Adjacency:
    """The graph's one relation. Raises if it has several."""
    if len(graph.relations) != 1:
        raise InputError(f"this needs a graph of one edge type, but got one of {len(graph.relations)}")
    return graph.relations[0]


def call_of(
    graph: Graph,
    op: str,
    lhs: Any,
    rhs: Any,
    lhs_target: str,
    rhs_target: str,
    reducer: str | None,
    finite: bool = False,
) -> Call:
    """Translates DGL's gspmm, or without a reducer its gsddmm, on a graph of one relation. Operands are (rows, *F)."""
    edges = only_relation(graph)
    return (
        edges,
        as_message(op, lhs_target, rhs_target, reducer, edges.num_edges > 0, finite),
        *operands_of(op, lhs, rhs),
    )


def built_in_call(graph: Graph, frames: Sequence[Any], function: Any, reducer: str | None, finite: bool) -> Call:
    """Translates a built-in message function, given the frames of the sources, the destinations and the edges."""
    if type(function) is CopyMessageFunction:
        values = frames[function.target][function.in_field]
        return call_of(graph, "copy_lhs", values, None, _CODES[function.target], "e", reducer, finite)
    lhs, rhs = frames[function.lhs][function.lhs_field], frames[function.rhs][function.rhs_field]
    return call_of(graph, function.binary_op, lhs, rhs, _CODES[function.lhs], _CODES[function.rhs], reducer, finite)
