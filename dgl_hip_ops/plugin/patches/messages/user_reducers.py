"""Calls a user's reduce function: once on a ragged mailbox, or else on the nodes of each degree in turn."""

import functools
import sys
from collections.abc import Iterator
from typing import Any

import torch
from dgl.frame import infer_scheme
from dgl.init import zero_initializer
from dgl.udf import NodeBatch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.fusion.deferred import Deferred
from dgl_hip_ops.fusion.mailbox.calling import Features, lazily, of_messages, of_nodes, reduce_once
from dgl_hip_ops.fusion.mailbox.refusal import require
from dgl_hip_ops.fusion.mailbox.segments import Segments
from dgl_hip_ops.fusion.mailbox.sizes import NODES
from dgl_hip_ops.fusion.mailbox.values import Value
from dgl_hip_ops.graph import queries
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.patching import FAST_PATH, replaces
from dgl_hip_ops.plugin.bridge.arguments import device_graph
from dgl_hip_ops.plugin.bridge.results import frame_like
from dgl_hip_ops.primitives.common.library import is_plain_tensor
from dgl_hip_ops.primitives.common.sparse import DST
from dgl_hip_ops.torch_compat import base_of


def _references(held: Any, name: str) -> int:
    return sys.getrefcount(held[name])


_ONLY_IN_ITS_DICT = _references({"": object()}, "")


def _messages(msgdata: Any, name: str) -> Value:
    """One kind of message. Training copies any that the program can still reach and change, as DGL's buckets do."""
    is_held, rows = _references(msgdata, name) > _ONLY_IN_ITS_DICT, msgdata[name]
    require(type(rows) is Deferred or is_plain_tensor(rows), f"reads a {type(rows).__name__}")
    is_lent = is_held or (type(rows) is not Deferred and base_of(rows) is not None)
    return of_messages(rows.clone() if is_lent and torch.is_grad_enabled() else rows)


def _node_ids(relation: Adjacency, given: Tensor | None) -> Value:
    count = relation.num_nodes(DST)
    return Value(torch.arange(count, dtype=relation.id_dtype, device=relation.device) if given is None else given, None)


class _AllNodes(NodeBatch):
    """A NodeBatch that stands for all degree buckets."""

    def batch_size(self) -> Any:
        return NODES


def _reduce_all(g: Any, relation: Adjacency, frame: Any, func: Any, msgdata: Any, orig_nid: Tensor | None) -> Any:
    """The frame of the function's results from one call, or None if it needs buckets."""
    segments = Segments(relation)
    data = Features(frame._columns, lambda name: of_nodes(segments, frame[name]))
    mailbox = Features(msgdata, functools.partial(_messages, msgdata))
    nodes = _AllNodes(g, lazily(_node_ids, relation, orig_nid), g.dsttypes[0], data, mailbox)
    form = tuple([(name, x.shape[1:], x.dtype) for name, x in msgdata.items()])
    if (values := reduce_once(segments, func, nodes, form)) is None:
        return None
    result = frame_like(frame, {}, frame.num_rows)
    for name, value in values.items():
        rows = value.tensor
        if frame.get_initializer(name) not in (None, zero_initializer):
            result.add_column(name, infer_scheme(rows), rows.device)
            rows = segments.filled(rows, result[name])
        elif not value.is_unsaved or len(values) > 1 or not (value.is_cleared or segments.are_full):
            rows = segments.filled(rows, 0)
        result[name] = rows.contiguous()
    return result


def _mailboxes(values: Tensor, buckets: queries.Buckets) -> Iterator[Tensor]:
    """Each bucket's (nodes, degree, *F) messages. Training gathers once, as a gather's gradient spans all edges."""
    sizes = [degree * count for degree, count in buckets.counts.items()]
    if values.requires_grad and torch.is_grad_enabled():
        parts = iter(values.index_select(0, buckets.edge_ids).unsafe_split_with_sizes(sizes))  # may be changed in place
    else:
        parts = (values.index_select(0, ids) for ids in buckets.edge_ids.split_with_sizes(sizes))
    return (part.unflatten(0, shape[::-1]) for part, shape in zip(parts, buckets.counts.items(), strict=True))


def _reduce_by_degree(g: Any, relation: Adjacency, frame: Any, func: Any, msgdata: Any, orig_nid: Tensor | None) -> Any:
    """The frame of the function's results from a call for each degree, with two waits in all."""
    buckets = queries.by_in_degree(relation)
    counts, mailboxes = list(buckets.counts.values()), {name: _mailboxes(x, buckets) for name, x in msgdata.items()}
    shown = buckets.nodes.clone() if orig_nid is None else orig_nid.index_select(0, buckets.nodes)
    outs = [
        func(NodeBatch(g, ids, g.dsttypes[0], frame.subframe(rows), {name: next(x) for name, x in mailboxes.items()}))
        for rows, ids in zip(buckets.nodes.split_with_sizes(counts), shown.split_with_sizes(counts), strict=True)
    ]
    result = frame_like(frame, {}, frame.num_rows)
    result.update_row(buckets.nodes, {name: torch.cat([out[name] for out in outs]) for name in outs[0]})
    return result


@replaces(FAST_PATH, "dgl.core:invoke_udf_reduce")
def reduce_by_function(stock: Any, g: Any, func: Any, msgdata: Any, *, orig_nid: Tensor | None) -> Any:
    """Calls a user's reducer once for all nodes. One that could tell is called by degree, with two waits in all.

    DGL calls it for each degree, waits three times for each, and sorts the edges on the host.
    """
    if (graph := device_graph(g)) is None or not (relation := graph.relations[0]).num_edges:
        return stock(g, func, msgdata, orig_nid=orig_nid)
    for name, shape in [(name, values.shape) for name, values in msgdata.items()]:
        if shape[:1] != (relation.num_edges,):
            raise InputError(f"message {name!r} must have {relation.num_edges} rows, but has shape {tuple(shape)}")
    call = g, relation, g._node_frames[graph.endpoints[0][DST]], func, msgdata, orig_nid
    return _reduce_by_degree(*call) if (result := _reduce_all(*call)) is None else result
