"""update_all and apply_edges with DGL's built-in functions, and dgl.ops.gspmm and gsddmm.

On one relation, DGL makes a second graph and several views for each call, which on a small graph costs as
much as the operator.
"""

import re
from collections.abc import Callable
from typing import Any

from dgl import backend, core
from dgl.base import ALL, EID
from dgl.function.message import BinaryMessageFunction, CopyMessageFunction
from dgl.function.reducer import SimpleReduceFunction
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.fusion import scope
from dgl_hip_ops.fusion.deferred import defer
from dgl_hip_ops.fusion.message_function import call_deferring
from dgl_hip_ops.fusion.messages import defers
from dgl_hip_ops.fusion.value import Value
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.operators.common.library import hide_from_dynamo
from dgl_hip_ops.operators.common.sparse import DST
from dgl_hip_ops.plugin.edge_batch import AllEdges
from dgl_hip_ops.plugin.index import DeviceIndex
from dgl_hip_ops.plugin.overrides.corrections.messages import gspmm_or_gsddmm
from dgl_hip_ops.plugin.registry import overrides, traceable

_TARGETS = "uve"  # by DGL's TargetCode
_REFUSALS = re.compile("access data pointer|was fused into another result")
_BUILT_IN = (BinaryMessageFunction, CopyMessageFunction)


def _simple_graph(g: Any, function: Any, etype: Any) -> Graph | None:
    """The graph, if it is on a GPU and has one relation. DGL warns of a user's function on no edges, so that is its."""
    if type(g._graph) is not DeviceIndex or etype is not None or len(g._graph.graph.endpoints) != 1:
        return None
    graph = g._graph.graph
    return graph if type(function) in _BUILT_IN or (callable(function) and graph.relations[0].num_edges) else None


def _pass_messages(g: Any, graph: Graph, function: Any, reducer: str | None) -> Tensor:
    ((source, destination),) = graph.endpoints
    frames = (g._node_frames[source], g._node_frames[destination], g._edge_frames[0])
    return built_in_messages(graph, frames, function, reducer, reducer in ("max", "min"))


def built_in_messages(
    graph: Graph, frames: tuple[Any, Any, Any], function: Any, reducer: str | None, finite: bool
) -> Tensor:
    """(rows, *F) on one relation, reduced or for each edge, from the frames of its sources, destinations and edges."""
    if type(function) is CopyMessageFunction:
        values = frames[function.target][function.in_field]
        return gspmm_or_gsddmm(graph, "copy_lhs", values, None, _TARGETS[function.target], "e", reducer, finite)
    lhs, rhs = frames[function.lhs][function.lhs_field], frames[function.rhs][function.rhs_field]
    lhs_target, rhs_target = _TARGETS[function.lhs], _TARGETS[function.rhs]
    return gspmm_or_gsddmm(graph, function.binary_op, lhs, rhs, lhs_target, rhs_target, reducer, finite)


@overrides("dgl.heterograph:DGLGraph.apply_edges")
@traceable
def apply_edges(stock: Any, g: Any, func: Any, edges: Any, etype: Any) -> None:
    """DGL's makes a second graph and several views of it for each call."""
    if edges is not ALL or (graph := _simple_graph(g, func, etype)) is None:
        stock(g, func, edges, etype)
    elif type(func) in _BUILT_IN:
        g._edge_frames[0][func.out_field] = _pass_messages(g, graph, func, None)
    else:
        g._set_e_repr(0, ALL, func(AllEdges(g, defers(graph.relations[0]))))


@overrides("dgl.core:invoke_edge_udf")
@traceable
def call_on_edges(stock: Any, graph: Any, eid: Any, etype: Any, func: Any, *, orig_eid: Any) -> Any:
    """DGL's gathers whatever the function reads, which leaves nothing to fuse."""
    if eid is ALL and (simple := _simple_graph(graph, func, None)) is not None and defers(simple.relations[0]):
        return func(AllEdges(graph, True, orig_eid))
    return stock(graph, eid, etype, func, orig_eid=orig_eid)


def _call_deferred(messages: Callable[[], Tensor]) -> Tensor | Value:
    """If code that no watch could see refuses a deferred tensor, the function gets a second call with real ones."""
    try:
        return call_deferring(messages) if scope.mode() in (scope.Mode.DEFAULT, scope.Mode.ONE_CALL) else messages()
    except RuntimeError as error:
        if not (type(error).__module__.startswith("torch._dynamo") or _REFUSALS.search(str(error))):
            raise
    with scope.Scope(scope.Mode.OFF):
        return messages()


@hide_from_dynamo
def _reduce_fused(g: Any, graph: Graph, function: Any, reducer: Any) -> Tensor:
    messages = _call_deferred(lambda: function(AllEdges(g, True, g._edge_frames[0].get(EID)))[reducer.msg_field])
    messages = defer(messages) if type(messages) is Value else messages
    return gspmm_or_gsddmm(graph, "copy_rhs", None, messages, "u", "e", reducer.name)


def _reduce_messages(g: Any, graph: Graph, function: Any, reducer: Any) -> Tensor:
    """For a user's message function."""
    relation = graph.relations[0]
    if scope.is_better_uncompiled(relation) or scope.mode_for(relation) is not scope.Mode.OFF:
        return _reduce_fused(g, graph, function, reducer)
    messages = function(AllEdges(g, False, g._edge_frames[0].get(EID)))[reducer.msg_field]
    return gspmm_or_gsddmm(graph, "copy_rhs", None, messages, "u", "e", reducer.name)


@overrides("dgl.core:message_passing")
@traceable
def message_passing(stock: Any, g: Any, mfunc: Any, rfunc: Any, afunc: Any) -> Any:
    """DGL's stores a user's messages before it reduces them. Each relation of multi_update_all comes this way."""
    is_plain = type(rfunc) is SimpleReduceFunction and type(mfunc) not in _BUILT_IN and afunc is None
    if is_plain and (graph := _simple_graph(g, mfunc, None)) is not None:
        return {rfunc.out_field: _reduce_messages(g, graph, mfunc, rfunc)}
    return stock(g, mfunc, rfunc, afunc)


@overrides("dgl.heterograph:DGLGraph.update_all")
@traceable
def update_all(stock: Any, g: Any, message_func: Any, reduce_func: Any, apply_node_func: Any, etype: Any) -> None:
    """DGL's makes a second graph and several views for each call, and misplaces the result on a typed block."""
    reduces = type(reduce_func) is SimpleReduceFunction
    graph = _simple_graph(g, message_func, etype) if reduces and apply_node_func is None else None
    is_built_in = type(message_func) in _BUILT_IN
    if graph is not None and (not is_built_in or message_func.out_field == reduce_func.msg_field):
        reducer = reduce_func.name
        if is_built_in:
            out = _pass_messages(g, graph, message_func, reducer)
        else:
            out = _reduce_messages(g, graph, message_func, reduce_func)
            out = backend.replace_inf_with_zero(out) if reducer in ("max", "min") else out
        g._node_frames[graph.endpoints[0][DST]][reduce_func.out_field] = out
    elif (
        g.is_block
        and etype is None
        and type(g._graph) is DeviceIndex
        and len(g.etypes) > 1
        and core.is_builtin(message_func)
        and reduces
        and reduce_func.name != "mean"
    ):
        _update_block(g, message_func, reduce_func, apply_node_func)
    else:
        stock(g, message_func, reduce_func, apply_node_func, etype)


def _update_block(g: Any, message_func: Any, reduce_func: Any, apply_node_func: Any) -> None:
    """Over several relations of a block, DGL stores the result on the sources."""
    if apply_node_func is not None:
        raise InputError("apply_node_func needs an etype on a block of several relations; or call multi_update_all")
    totals = core.message_passing(g, message_func, reduce_func, None)[reduce_func.out_field]
    for frame, total in zip(g._node_frames, totals, strict=True):
        if not total.is_cpu:  # how DGL marks a type that gets nothing
            frame[reduce_func.out_field] = total if reduce_func.name == "sum" else backend.replace_inf_with_zero(total)


@overrides("dgl.ops.spmm:gspmm")
@traceable
def public_gspmm(stock: Any, g: Any, op: str, reduce_op: str, lhs_data: Any, rhs_data: Any) -> Any:
    """DGL's makes a mean from a sum and five more launches."""
    if type(g._graph) is DeviceIndex and len(g._graph.graph.relations) == 1:
        return gspmm_or_gsddmm(g._graph.graph, op, lhs_data, rhs_data, "u", "e", str(reduce_op))
    return stock(g, op, reduce_op, lhs_data, rhs_data)


@overrides("dgl.ops.sddmm:gsddmm")
@traceable
def public_gsddmm(stock: Any, g: Any, op: str, lhs_data: Any, rhs_data: Any, lhs_target: str, rhs_target: str) -> Any:
    """DGL's first reshapes the operands, which the kernels broadcast by themselves."""
    if type(g._graph) is DeviceIndex and len(g._graph.graph.relations) == 1:
        return gspmm_or_gsddmm(g._graph.graph, op, lhs_data, rhs_data, lhs_target, rhs_target, None)
    return stock(g, op, lhs_data, rhs_data, lhs_target, rhs_target)
