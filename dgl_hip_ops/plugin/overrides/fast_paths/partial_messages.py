"""Messages into some of a graph's nodes, into each degree's nodes in turn, and over each relation in turn."""

import collections
from collections.abc import Iterator
from typing import Any

import dgl
import torch
from dgl import backend
from dgl.function.message import BinaryMessageFunction, CopyMessageFunction
from dgl.function.reducer import SimpleReduceFunction
from dgl.heterograph import reduce_dict_data
from dgl.udf import NodeBatch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.formats.adjacency import Adjacency
from dgl_hip_ops.graph import queries
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.operators.common.sparse import DST, SRC, Csr
from dgl_hip_ops.operators.sample_rows import whole_rows
from dgl_hip_ops.plugin.arguments import device_graph
from dgl_hip_ops.plugin.index import DeviceIndex
from dgl_hip_ops.plugin.overrides.fast_paths.messages import built_in_messages
from dgl_hip_ops.plugin.registry import overrides
from dgl_hip_ops.plugin.results import frame_like, subframes


def _are_built_in(functions: Any) -> bool:
    """Whether it is a built-in message function and a built-in reducer of its messages, and no more."""
    return (
        type(functions) is tuple
        and functions[2:] in ((), (None,))
        and type(functions[0]) in (BinaryMessageFunction, CopyMessageFunction)
        and type(functions[1]) is SimpleReduceFunction
        and functions[0].out_field == functions[1].msg_field
    )


def _reduce(relation: Adjacency, frames: tuple[Any, Any, Any], function: Any, reducer: Any) -> dict[str, Tensor]:
    return {reducer.out_field: built_in_messages(Graph.single(relation, True), frames, function, reducer.name, False)}


@overrides("dgl.heterograph:DGLGraph.multi_update_all")
def multi_update_all(stock: Any, g: Any, etype_dict: Any, cross_reducer: Any, apply_node_func: Any) -> None:
    """DGL's makes a graph of each relation, and searches all relations for each."""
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


@overrides("dgl.heterograph:DGLGraph.pull")
def pull(stock: Any, g: Any, v: Any, message_func: Any, reduce_func: Any, apply_node_func: Any, etype: Any) -> None:
    """DGL's sorts and renumbers both ends of the edges. For built-in functions, the nodes' rows of the CSC will do."""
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
            rows.sides[SRC].max_degree = relation.sides[SRC].max_degree
            return targets.update_row(v, _reduce(rows, frames, message_func, reduce_func))
    return stock(g, v, message_func, reduce_func, apply_node_func, etype)


@overrides("dgl.heterograph:_create_compute_graph")
def graph_of_edges(stock: Any, g: Any, u: Tensor, v: Tensor, eid: Tensor, recv_nodes: Tensor | None) -> Any:
    """DGL's, for send_and_recv, push and pull, makes a table of all nodes for each side, and waits for its size."""
    if device_graph(g) is None or not u.shape[0]:
        return stock(g, u, v, eid, recv_nodes)
    sources, targets = u.unique(), (v if recv_nodes is None else recv_nodes).unique()
    src, dst = (torch.searchsorted(*pair, out_int32=u.dtype is torch.int32) for pair in ((sources, u), (targets, v)))
    index = DeviceIndex(Graph.single(Adjacency.from_coo(src, dst, sources.shape[0], targets.shape[0]), True))
    source, name, destination = g.canonical_etypes[0]
    ends = [g._node_frames[node_type] for node_type in g._graph.graph.endpoints[0]]
    frames = subframes(g, ends, [sources, targets], dgl.NID), subframes(g, g._edge_frames, [eid], dgl.EID)
    return dgl.DGLGraph(index, ([source], [destination]), [name], *frames), sources, targets, eid


def _mailboxes(values: Tensor, buckets: queries.Buckets) -> Iterator[Tensor]:
    """(nodes, degree, *F) for each bucket. A gather's gradient has a row for every edge, so training gathers once."""
    sizes = [degree * count for degree, count in buckets.counts.items()]
    if values.requires_grad and torch.is_grad_enabled():
        parts = iter(values.index_select(0, buckets.edge_ids).unsafe_split_with_sizes(sizes))  # may be changed in place
    else:
        parts = (values.index_select(0, ids) for ids in buckets.edge_ids.split_with_sizes(sizes))
    return (part.unflatten(0, shape[::-1]) for part, shape in zip(parts, buckets.counts.items(), strict=True))


@overrides("dgl.core:invoke_udf_reduce")
def reduce_by_degree(stock: Any, g: Any, func: Any, msgdata: Any, *, orig_nid: Tensor | None) -> Any:
    """DGL's waits three times for each degree, and sorts the edges on the host."""
    if (graph := device_graph(g)) is None or not (relation := graph.relations[0]).num_edges:
        return stock(g, func, msgdata, orig_nid=orig_nid)
    for name, values in msgdata.items():
        if values.shape[:1] != (relation.num_edges,):
            raise InputError(
                f"message {name!r} must have {relation.num_edges} rows, but has shape {tuple(values.shape)}"
            )
    buckets, frame = queries.by_in_degree(relation), g._node_frames[graph.endpoints[0][DST]]
    counts, mailboxes = list(buckets.counts.values()), {name: _mailboxes(x, buckets) for name, x in msgdata.items()}
    shown = buckets.nodes.clone() if orig_nid is None else orig_nid.index_select(0, buckets.nodes)
    outs = [
        func(NodeBatch(g, ids, g.dsttypes[0], frame.subframe(rows), {name: next(x) for name, x in mailboxes.items()}))
        for rows, ids in zip(buckets.nodes.split_with_sizes(counts), shown.split_with_sizes(counts), strict=True)
    ]
    result = frame_like(frame, {}, frame.num_rows)
    result.update_row(buckets.nodes, {name: torch.cat([out[name] for out in outs]) for name in outs[0]})
    return result
