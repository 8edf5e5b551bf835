"""Calls a user's reduce function on the nodes of each degree in turn."""

from collections.abc import Iterator
from typing import Any

import torch
from dgl.udf import NodeBatch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph import queries
from dgl_hip_ops.patching import FAST_PATH, replaces
from dgl_hip_ops.plugin.bridge.arguments import device_graph
from dgl_hip_ops.plugin.bridge.results import frame_like
from dgl_hip_ops.primitives.common.sparse import DST


def _mailboxes(values: Tensor, buckets: queries.Buckets) -> Iterator[Tensor]:
    """Each bucket's (nodes, degree, *F) messages. Training gathers once, as a gather's gradient spans all edges."""
    sizes = [degree * count for degree, count in buckets.counts.items()]
    if values.requires_grad and torch.is_grad_enabled():
        parts = iter(values.index_select(0, buckets.edge_ids).unsafe_split_with_sizes(sizes))  # may be changed in place
    else:
        parts = (values.index_select(0, ids) for ids in buckets.edge_ids.split_with_sizes(sizes))
    return (part.unflatten(0, shape[::-1]) for part, shape in zip(parts, buckets.counts.items(), strict=True))


@replaces(FAST_PATH, "dgl.core:invoke_udf_reduce")
def reduce_by_degree(stock: Any, g: Any, func: Any, msgdata: Any, *, orig_nid: Tensor | None) -> Any:
    """Calls a user's reducer on the nodes of each degree, with two waits in all.

    DGL waits three times for each degree, and sorts the edges on the host.
    """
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
