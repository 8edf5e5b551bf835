"""DGL's message passing. These replace its autograd functions, whose second derivatives are wrong."""

import math
from typing import Any

import torch
from dgl.base import is_all
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.formats.adjacency import Adjacency
from dgl_hip_ops.fusion.messages import pass_messages, softmax_by_destination
from dgl_hip_ops.graph import subgraphs, typed_messages
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.operators import segment_mm
from dgl_hip_ops.operators import segment_reduce as segments
from dgl_hip_ops.operators.common.checks import as_ids, check_choice
from dgl_hip_ops.operators.common.message import TARGETS, Message
from dgl_hip_ops.operators.common.sparse import DST, EDGE, SRC
from dgl_hip_ops.operators.validate import check_ranges
from dgl_hip_ops.plugin.index import DeviceIndex
from dgl_hip_ops.plugin.registry import overrides, traceable

_OPERATORS = ("add", "sub", "mul", "div", "dot", "copy_lhs", "copy_rhs")
_EMPTY = {"sum": 0.0, "mean": 0.0, "max": -math.inf, "min": math.inf}
_TARGETS = TARGETS | {"src": SRC, "edge": EDGE, "dst": DST}


def _autocast(value: Any) -> Any:
    """DGL's rule on CUDA: every float operand but a double is cast."""
    if value is None or not torch.is_autocast_enabled("cuda"):
        return value
    if isinstance(value, tuple):
        return tuple(map(_autocast, value))
    if isinstance(value, Tensor) and value.is_floating_point() and value.dtype is not torch.float64:
        return value.to(torch.get_autocast_dtype("cuda"))
    return value


def as_message(
    op: str, lhs_target: str, rhs_target: str, reduce: str | None, has_edges: bool, finite: bool = False
) -> Message:
    """To the destinations, or without a reducer to the edges. A copy's operand is on the left."""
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


def _operands(op: str, lhs: Any, rhs: Any) -> tuple[Any, Any]:
    operands = (lhs, None) if op == "copy_lhs" else (rhs, None) if op == "copy_rhs" else (lhs, rhs)
    cast: tuple[Any, Any] = _autocast(operands)
    return cast


def gspmm_or_gsddmm(
    graph: Graph,
    op: str,
    lhs: Any,
    rhs: Any,
    lhs_target: str,
    rhs_target: str,
    reducer: str | None,
    finite: bool = False,
) -> Tensor:
    """DGL's gspmm, or without a reducer its gsddmm, on a graph of one relation. Operands are (rows, *F)."""
    edges = only_relation(graph)
    message = as_message(op, lhs_target, rhs_target, reducer, edges.num_edges > 0, finite)
    lhs, rhs = _operands(op, lhs, rhs)
    return pass_messages(edges, message, lhs, rhs)


def only_relation(graph: Graph) -> Adjacency:
    """Raises unless the graph has just one."""
    if len(graph.relations) != 1:
        raise InputError(f"this needs a graph of one edge type, but got one of {len(graph.relations)}")
    return graph.relations[0]


@overrides("dgl.backend:gspmm")
@traceable
def gspmm(stock: Any, gidx: Any, op: str, reduce_op: str, lhs_data: Any, rhs_data: Any) -> Any:
    """DGL's sends the gradient of a max over no messages to node 0."""
    if type(gidx) is not DeviceIndex:
        return stock(gidx, op, reduce_op, lhs_data, rhs_data)
    return gspmm_or_gsddmm(gidx.graph, op, lhs_data, rhs_data, "u", "e", str(reduce_op))


@overrides("dgl.backend:gsddmm")
@traceable
def gsddmm(stock: Any, gidx: Any, op: str, lhs_data: Any, rhs_data: Any, lhs_target: str, rhs_target: str) -> Any:
    """DGL's backward pass builds a reversed graph, and takes several calls for one kernel's work."""
    if type(gidx) is not DeviceIndex:
        return stock(gidx, op, lhs_data, rhs_data, lhs_target, rhs_target)
    return gspmm_or_gsddmm(gidx.graph, op, lhs_data, rhs_data, lhs_target, rhs_target, None)


@overrides("dgl.backend:gspmm_hetero")
@traceable
def gspmm_hetero(stock: Any, g: Any, op: str, reduce_op: str, lhs_len: int, *operands: Any) -> Any:
    """DGL's raises for an empty relation, and its second derivative of max drops a term."""
    if type(g) is not DeviceIndex:
        return stock(g, op, reduce_op, lhs_len, *operands)
    message = as_message(op, "u", "e", str(reduce_op), any(relation.num_edges for relation in g.graph.relations))
    totals = typed_messages.reduce_all(g.graph, message, *_operands(op, operands[:lhs_len], operands[lhs_len:]))
    return tuple(torch.tensor([], device="cpu") if total is None else total for total in totals)


@overrides("dgl.backend:gsddmm_hetero")
@traceable
def gsddmm_hetero(stock: Any, g: Any, op: str, lhs_len: int, lhs_target: str, rhs_target: str, *operands: Any) -> Any:
    """DGL's raises for an empty relation."""
    if type(g) is not DeviceIndex:
        return stock(g, op, lhs_len, lhs_target, rhs_target, *operands)
    message = as_message(op, lhs_target, rhs_target, None, True)
    return tuple(typed_messages.pass_on_each(g.graph, message, *_operands(op, operands[:lhs_len], operands[lhs_len:])))


def _softmax_graph(graph: Graph, eids: Any, norm_by: str) -> Graph:
    check_choice("norm_by", norm_by, ("dst", "src"))
    if not is_all(eids):
        only_relation(graph)
        graph = subgraphs.edge_subgraph(graph, [graph.as_ids("eids", eids)], False).graph
    return graph if norm_by == "dst" else graph.reverse()


@overrides("dgl.backend:edge_softmax")
@traceable
def edge_softmax(stock: Any, gidx: Any, logits: Tensor, eids: Any, norm_by: str) -> Any:
    """On a GPU DGL's takes five unfused steps, and does not check the number of logits."""
    if type(gidx) is not DeviceIndex:
        return stock(gidx, logits, eids, norm_by)
    return softmax_by_destination(only_relation(_softmax_graph(gidx.graph, eids, norm_by)), _autocast(logits))


@overrides("dgl.backend:edge_softmax_hetero")
def edge_softmax_hetero(stock: Any, gidx: Any, eids: Any, norm_by: str, *logits: Tensor) -> Any:
    """DGL's takes five unfused steps, and does not check the number of logits."""
    if type(gidx) is not DeviceIndex:
        return stock(gidx, eids, norm_by, *logits)
    return tuple(typed_messages.softmax_all(_softmax_graph(gidx.graph, eids, norm_by), _autocast(logits)))


@overrides("dgl.ops.segment:segment_reduce")
@traceable
def segment_reduce(stock: Any, seglen: Tensor, value: Tensor, reducer: str) -> Any:
    """DGL's reads out of bounds if the lengths do not sum to the rows."""
    if value.is_cpu:
        return stock(seglen, value, reducer)
    if not isinstance(seglen, Tensor):
        raise InputError(f"seglen must be a tensor, but is a {type(seglen).__name__}")
    return segments.segment_reduce(_autocast(value), as_ids("seglen", seglen), reducer)[0]


@overrides("dgl.backend:segment_reduce")
def reduce_by_offsets(stock: Any, op: str, x: Tensor, offsets: Tensor) -> Any:
    """DGL's second derivative of max drops a term."""
    return stock(op, x, offsets) if x.is_cpu else segment_reduce(None, offsets.diff(), x, op)


@overrides("dgl.backend:scatter_add")
def scatter_add(stock: Any, x: Tensor, idx: Tensor, m: int) -> Any:
    """DGL's writes out of bounds for a bad index."""
    if x.is_cpu:
        return stock(x, idx, m)
    groups = as_ids("idx", idx)
    check_ranges([("idx", groups, m)])
    return pass_messages(Adjacency.grouping(groups, m), Message("copy", EDGE), _autocast(x), None)


@overrides("dgl.backend:segment_mm")
@traceable
def multiply_segments(stock: Any, a: Tensor, b: Tensor, seglen_a: Tensor) -> Any:
    """DGL's calls a kernel that only its CUDA build has."""
    if a.is_cpu:
        return stock(a, b, seglen_a)
    return segment_mm.segment_mm(_autocast(a), _autocast(b), as_ids("seglen_a", seglen_a))


@overrides("dgl.ops.gather_mm:gather_mm")
@traceable
def multiply_by_type(stock: Any, a: Tensor, b: Tensor, *, idx_b: Tensor) -> Any:
    """DGL's calls a kernel that only its CUDA build has."""
    if a.is_cpu:
        return stock(a, b, idx_b=idx_b)
    return segment_mm.gather_mm(_autocast(a), _autocast(b), as_ids("idx_b", idx_b.to(a.device)))


@overrides("dgl.core:data_dict_to_list")
@traceable
def features_by_type(stock: Any, graph: Any, data_dict: Any, func: Any, target: str) -> Any:
    """DGL's looks for a block's destination types among its source types."""
    if type(graph._graph) is not DeviceIndex or target == "e" or not isinstance(data_dict, dict):
        return stock(graph, data_dict, func, target)
    used = {pair[TARGETS[target]] for pair in graph._graph.graph.endpoints}
    return [data_dict.get(name) if node_type in used else None for node_type, name in enumerate(graph.ntypes)]
