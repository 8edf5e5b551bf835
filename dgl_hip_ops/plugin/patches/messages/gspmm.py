"""Runs gspmm and gsddmm, in dgl.ops and in DGL's back end, on our operators.

They replace DGL's autograd functions, whose second derivatives are wrong.
"""

from typing import Any

import torch

from dgl_hip_ops.fusion.messages import pass_messages
from dgl_hip_ops.graph import typed_messages
from dgl_hip_ops.patching import CORRECTION, FAST_PATH, replaces
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.plugin.patches.messages.operands import as_message, call_of, operands_of
from dgl_hip_ops.primitives.common.message import TARGETS


@replaces(CORRECTION, "dgl.backend:gspmm", traceable=True)
def gspmm(stock: Any, gidx: Any, op: str, reduce_op: str, lhs_data: Any, rhs_data: Any) -> Any:
    """Reduces messages into their destinations. DGL sends the gradient of a max over no messages to node 0."""
    if type(gidx) is not DeviceIndex:
        return stock(gidx, op, reduce_op, lhs_data, rhs_data)
    return pass_messages(*call_of(gidx.graph, op, lhs_data, rhs_data, "u", "e", str(reduce_op)))


@replaces(FAST_PATH, "dgl.backend:gsddmm", traceable=True)
def gsddmm(stock: Any, gidx: Any, op: str, lhs_data: Any, rhs_data: Any, lhs_target: str, rhs_target: str) -> Any:
    """Computes a message for each edge.

    DGL's backward pass builds a reversed graph, and takes several calls for one kernel's work.
    """
    if type(gidx) is not DeviceIndex:
        return stock(gidx, op, lhs_data, rhs_data, lhs_target, rhs_target)
    return pass_messages(*call_of(gidx.graph, op, lhs_data, rhs_data, lhs_target, rhs_target, None))


@replaces(FAST_PATH, "dgl.ops.spmm:gspmm", traceable=True)
def public_gspmm(stock: Any, g: Any, op: str, reduce_op: str, lhs_data: Any, rhs_data: Any) -> Any:
    """Reduces messages in one launch. DGL makes a mean from a sum and five more launches."""
    if type(g._graph) is DeviceIndex and len(g._graph.graph.relations) == 1:
        return pass_messages(*call_of(g._graph.graph, op, lhs_data, rhs_data, "u", "e", str(reduce_op)))
    return stock(g, op, reduce_op, lhs_data, rhs_data)


@replaces(FAST_PATH, "dgl.ops.sddmm:gsddmm", traceable=True)
def public_gsddmm(stock: Any, g: Any, op: str, lhs_data: Any, rhs_data: Any, lhs_target: str, rhs_target: str) -> Any:
    """Computes a message for each edge. DGL first reshapes the operands, which our kernels broadcast by themselves."""
    if type(g._graph) is DeviceIndex and len(g._graph.graph.relations) == 1:
        return pass_messages(*call_of(g._graph.graph, op, lhs_data, rhs_data, lhs_target, rhs_target, None))
    return stock(g, op, lhs_data, rhs_data, lhs_target, rhs_target)


@replaces(CORRECTION, "dgl.backend:gspmm_hetero", traceable=True)
def gspmm_hetero(stock: Any, g: Any, op: str, reduce_op: str, lhs_len: int, *operands: Any) -> Any:
    """Reduces the messages of all relations.

    DGL raises for an empty relation, and its second derivative of max drops a term.
    """
    if type(g) is not DeviceIndex:
        return stock(g, op, reduce_op, lhs_len, *operands)
    message = as_message(op, "u", "e", str(reduce_op), any(relation.num_edges for relation in g.graph.relations))
    totals = typed_messages.reduce_all(g.graph, message, *operands_of(op, operands[:lhs_len], operands[lhs_len:]))
    return tuple(torch.tensor([], device="cpu") if total is None else total for total in totals)


@replaces(CORRECTION, "dgl.backend:gsddmm_hetero", traceable=True)
def gsddmm_hetero(stock: Any, g: Any, op: str, lhs_len: int, lhs_target: str, rhs_target: str, *operands: Any) -> Any:
    """Computes a message for each edge of all relations. DGL raises for an empty relation."""
    if type(g) is not DeviceIndex:
        return stock(g, op, lhs_len, lhs_target, rhs_target, *operands)
    message = as_message(op, lhs_target, rhs_target, None, True)
    return tuple(
        typed_messages.pass_on_each(g.graph, message, *operands_of(op, operands[:lhs_len], operands[lhs_len:]))
    )


@replaces(CORRECTION, "dgl.core:data_dict_to_list", traceable=True)
def features_by_type(stock: Any, graph: Any, data_dict: Any, func: Any, target: str) -> Any:
    """Lists a feature by node type. DGL looks for a block's destination types among its source types."""
    if type(graph._graph) is not DeviceIndex or target == "e" or not isinstance(data_dict, dict):
        return stock(graph, data_dict, func, target)
    used = {pair[TARGETS[target]] for pair in graph._graph.graph.endpoints}
    return [data_dict.get(name) if node_type in used else None for node_type, name in enumerate(graph.ntypes)]
