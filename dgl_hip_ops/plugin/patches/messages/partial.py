"""Passes messages into some of a graph's nodes, or over each relation in turn: pull, push and multi_update_all."""

import collections
from typing import Any

import dgl
import torch
from dgl import backend
from dgl.function.message import BinaryMessageFunction, CopyMessageFunction
from dgl.function.reducer import SimpleReduceFunction
from dgl.heterograph import reduce_dict_data
from torch import Tensor

from dgl_hip_ops.fusion.messages import pass_messages
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.patching import FAST_PATH, replaces
from dgl_hip_ops.plugin.bridge.arguments import device_graph
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.plugin.bridge.results import subframes
from dgl_hip_ops.plugin.patches.messages.operands import built_in_call
from dgl_hip_ops.primitives.common.sparse import DST, SRC, Csr
from dgl_hip_ops.primitives.sample_rows import whole_rows


def _are_built_in(functions: Any) -> bool:
    """Whether `functions` are a built-in message function and a built-in reducer of its messages, and no more."""
    return (
        type(functions) is tuple
        and functions[2:] in ((), (None,))
        and type(functions[0]) in (BinaryMessageFunction, CopyMessageFunction)
        and type(functions[1]) is SimpleReduceFunction
        and functions[0].out_field == functions[1].msg_field
    )


def _reduce(relation: Adjacency, frames: tuple[Any, Any, Any], function: Any, reducer: Any) -> dict[str, Tensor]:
    call = built_in_call(Graph.single(relation, True), frames, function, reducer.name, False)
    return {reducer.out_field: pass_messages(*call)}


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.multi_update_all")
def multi_update_all(stock: Any, g: Any, etype_dict: Any, cross_reducer: Any, apply_node_func: Any) -> None:
    """Reduces each relation's messages, and then combines the relations.

    DGL makes a graph of each relation, and searches all relations for each.
    """
    graph = device_graph(g)
    if graph is None or apply_node_func is not None or not all(map(_are_built_in, etype_dict.values())):
        return stock(g, etype_dict, cross_reducer, apply_node_func)
    outs, order = collections.defaultdict(list), collections.defaultdict(list)
    for etype, (function, reducer, *_) in etype_dict.items():
        source, destination = graph.endpoints[number := g.get_etype_id(etype)]
        frames = (g._node_frames[source], g._node_frames[destination], g._edge_frames[number])
        outs[destination].append(_reduce(graph.relations[number], frames, function, reducer))
        order[destination].append(number)
    for destination, parts in outs.items():
        for name, total in reduce_dict_data(parts, cross_reducer, order[destination]).items():
            # As in DGL, the last relation's reducer decides this for all.
            g._node_frames[destination][name] = (
                backend.replace_inf_with_zero(total) if reducer.name in ("max", "min") else total
            )
    return None


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.pull")
def pull(stock: Any, g: Any, v: Any, message_func: Any, reduce_func: Any, apply_node_func: Any, etype: Any) -> None:
    """Reduces messages into some nodes, from their rows of the CSC. DGL sorts and renumbers both ends of the edges."""
    graph = device_graph(g)
    if graph is not None and _are_built_in((message_func, reduce_func, apply_node_func)):
        v, number = graph.as_ids("v", v), g.get_etype_id(etype)
        graph.require("finding in-edges", "csc", "coo")
        relation, (source, destination), count = graph.relations[number], graph.endpoints[number], v.shape[0]
        picks = whole_rows(whole := relation.csr(DST), v, "v")
        # In DGL a node that is given twice gets each message twice.
        if count and int(v.new_zeros(relation.sizes[DST]).index_fill_(0, v.long(), 1).sum()) == count:
            csc = Csr(picks.offsets.to(v.dtype), picks.cols, None, picks.cols.shape[0], whole.max_degree)
            targets = g._node_frames[destination]
            frames = (g._node_frames[source], targets.subframe(v), g._edge_frames[number].subframe(picks.edge_ids))
            rows = Adjacency.from_csr(DST, csc, relation.sizes[SRC], count)
            rows.learn(SRC, max_degree=relation.degree_bound(SRC))
            return targets.update_row(v, _reduce(rows, frames, message_func, reduce_func))
    return stock(g, v, message_func, reduce_func, apply_node_func, etype)


@replaces(FAST_PATH, "dgl.heterograph:_create_compute_graph")
def graph_of_edges(stock: Any, g: Any, u: Tensor, v: Tensor, eid: Tensor, recv_nodes: Tensor | None) -> Any:
    """Makes the graph that `send_and_recv`, `push` and `pull` compute on.

    DGL makes a table of all nodes for each side, and waits for its size.
    """
    if device_graph(g) is None or not u.shape[0]:
        return stock(g, u, v, eid, recv_nodes)
    sources, targets = u.unique(), (v if recv_nodes is None else recv_nodes).unique()
    src, dst = (torch.searchsorted(*pair, out_int32=u.dtype is torch.int32) for pair in ((sources, u), (targets, v)))
    index = DeviceIndex(Graph.single(Adjacency.from_coo(src, dst, sources.shape[0], targets.shape[0]), True))
    source, name, destination = g.canonical_etypes[0]
    ends = [g._node_frames[node_type] for node_type in g._graph.graph.endpoints[0]]
    frames = subframes(g, ends, [sources, targets], dgl.NID), subframes(g, g._edge_frames, [eid], dgl.EID)
    return dgl.DGLGraph(index, ([source], [destination]), [name], *frames), sources, targets, eid
