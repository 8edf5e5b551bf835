"""Runs update_all and apply_edges on a GPU graph, straight from its frames.

On one relation, DGL makes a second graph and several views for each call, which on a small graph costs as
much as the operator.
"""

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
from dgl_hip_ops.fusion.messages import pass_messages
from dgl_hip_ops.fusion.value import Value
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.patching import FAST_PATH, replaces
from dgl_hip_ops.plugin.bridge.edge_batch import AllEdges
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.plugin.patches.messages.operands import Call, built_in_call, call_of
from dgl_hip_ops.primitives.common.sparse import DST
from dgl_hip_ops.torch_compat import hide_from_dynamo

_BUILT_IN = (BinaryMessageFunction, CopyMessageFunction)


def _simple_graph(g: Any, function: Any, etype: Any) -> Graph | None:
    """The GPU graph if it has one relation, or None. Also None for a user's function on no edges, since DGL warns."""
    if type(g._graph) is not DeviceIndex or etype is not None or len(g._graph.graph.endpoints) != 1:
        return None
    graph = g._graph.graph
    return graph if type(function) in _BUILT_IN or (callable(function) and graph.relations[0].num_edges) else None


def _is_whole(graph: Graph) -> bool:
    """Whether a graph of one relation has no node types but that relation's."""
    return len(graph.num_nodes) == len(set(graph.endpoints[0]))


def _on_all_edges(g: Any, graph: Graph, function: Any, reducer: str | None) -> Call:
    ((source, destination),) = graph.endpoints
    frames = (g._node_frames[source], g._node_frames[destination], g._edge_frames[0])
    return built_in_call(graph, frames, function, reducer, reducer in ("max", "min"))


@hide_from_dynamo
def _apply_fused(g: Any, function: Any, edge_ids: Tensor | None) -> Any:
    """Calls a user's edge function on deferred features. Its results are real, unless fusion is on around the call."""
    if scope.mode() is scope.Mode.EVERYWHERE:
        return function(AllEdges(g, True, edge_ids))
    return call_deferring(lambda: function(AllEdges(g, True, edge_ids)))


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.apply_edges", traceable=True)
def apply_edges(stock: Any, g: Any, func: Any, edges: Any, etype: Any) -> None:
    """Computes a feature for every edge. DGL makes a second graph and several views of it for each call."""
    if edges is not ALL or (graph := _simple_graph(g, func, etype)) is None:
        stock(g, func, edges, etype)
    elif type(func) in _BUILT_IN:
        g._edge_frames[0][func.out_field] = pass_messages(*_on_all_edges(g, graph, func, None))
    elif scope.mode_for(graph.relations[0]) is scope.Mode.OFF:
        g._set_e_repr(0, ALL, func(AllEdges(g, False)))
    else:
        g._set_e_repr(0, ALL, _apply_fused(g, func, None))


@replaces(FAST_PATH, "dgl.core:invoke_edge_udf", traceable=True)
def call_on_edges(stock: Any, graph: Any, eid: Any, etype: Any, func: Any, *, orig_eid: Any) -> Any:
    """Calls a user's edge function, on deferred features where that gains. DGL lists all edges, and gathers."""
    if eid is not ALL or (simple := _simple_graph(graph, func, None)) is None:
        return stock(graph, eid, etype, func, orig_eid=orig_eid)
    if scope.mode_for(simple.relations[0]) is scope.Mode.OFF:
        return func(AllEdges(graph, False, orig_eid))
    return _apply_fused(graph, func, orig_eid)


@hide_from_dynamo
def _reduce_fused(g: Any, graph: Graph, function: Any, reducer: Any) -> Tensor:
    messages = call_deferring(lambda: function(AllEdges(g, True, g._edge_frames[0].get(EID)))[reducer.msg_field])
    messages = defer(messages) if type(messages) is Value else messages
    return pass_messages(*call_of(graph, "copy_rhs", None, messages, "u", "e", reducer.name))


def _reduce_messages(g: Any, graph: Graph, function: Any, reducer: Any) -> Tensor:
    """Calls a user's message function on all edges and reduces its messages, fused where that gains."""
    relation = graph.relations[0]
    if scope.is_better_uncompiled(relation) or scope.mode_for(relation) is not scope.Mode.OFF:
        return _reduce_fused(g, graph, function, reducer)
    messages = function(AllEdges(g, False, g._edge_frames[0].get(EID)))[reducer.msg_field]
    return pass_messages(*call_of(graph, "copy_rhs", None, messages, "u", "e", reducer.name))


@replaces(FAST_PATH, "dgl.core:message_passing", traceable=True)
def message_passing(stock: Any, g: Any, mfunc: Any, rfunc: Any, afunc: Any) -> Any:
    """Reduces a user's messages, fused where that gains, also for `multi_update_all`. DGL stores them first."""
    is_plain = type(rfunc) is SimpleReduceFunction and type(mfunc) not in _BUILT_IN and afunc is None
    if is_plain and (graph := _simple_graph(g, mfunc, None)) is not None:
        return {rfunc.out_field: _reduce_messages(g, graph, mfunc, rfunc)}
    return stock(g, mfunc, rfunc, afunc)


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.update_all", traceable=True)
def update_all(stock: Any, g: Any, message_func: Any, reduce_func: Any, apply_node_func: Any, etype: Any) -> None:
    """Reduces the messages of all edges into their destinations.

    DGL makes a second graph and several views for each call, and misplaces the result on a typed block.
    """
    reduces = type(reduce_func) is SimpleReduceFunction
    graph = _simple_graph(g, message_func, etype) if reduces and apply_node_func is None else None
    is_built_in = type(message_func) in _BUILT_IN
    if graph is not None and (not is_built_in or message_func.out_field == reduce_func.msg_field):
        reducer = reduce_func.name
        if is_built_in:
            out = pass_messages(*_on_all_edges(g, graph, message_func, reducer))
        else:
            out = _reduce_messages(g, graph, message_func, reduce_func)
            out = backend.replace_inf_with_zero(out) if reducer in ("max", "min") else out
        g._node_frames[graph.endpoints[0][DST]][reduce_func.out_field] = out
    elif not core.is_builtin(reduce_func) and (graph := _simple_graph(g, message_func, etype)) and _is_whole(graph):
        g._set_n_repr(graph.endpoints[0][DST], ALL, core.message_passing(g, message_func, reduce_func, apply_node_func))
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
    """Runs update_all on a block of several relations, and stores the result on the destinations, not the sources."""
    if apply_node_func is not None:
        raise InputError("apply_node_func needs an etype on a block of several relations; or call multi_update_all")
    totals = core.message_passing(g, message_func, reduce_func, None)[reduce_func.out_field]
    for frame, total in zip(g._node_frames, totals, strict=True):
        if not total.is_cpu:  # how DGL marks a type that gets nothing
            frame[reduce_func.out_field] = total if reduce_func.name == "sum" else backend.replace_inf_with_zero(total)
