"""Softmax, broadcasts and top-k within each graph of a batch."""

from typing import Any

import torch
from dgl import backend
from torch import Tensor

from dgl_hip_ops.graph import readouts
from dgl_hip_ops.operators.common.checks import FEATURE_DTYPES, as_ids
from dgl_hip_ops.plugin.arguments import device_graph
from dgl_hip_ops.plugin.registry import overrides, traceable


@overrides("dgl.ops.segment:segment_softmax")
@traceable
def segment_softmax(stock: Any, seglen: Any, value: Tensor) -> Any:
    """DGL's takes a dozen steps, and waits in each of its two repeats."""
    if value.is_cpu or not isinstance(seglen, Tensor):
        return stock(seglen, value)
    if torch.is_autocast_enabled("cuda") and value.dtype in (torch.float16, torch.bfloat16):
        value = value.float()  # as autocast does for DGL's exp
    return readouts.softmax(value, as_ids("seglen", seglen))


def _can_broadcast(g: Any, values: Tensor) -> bool:
    return device_graph(g) is not None and values.dtype in FEATURE_DTYPES and values.shape[:1] == (g.batch_size,)


@overrides("dgl.readout:broadcast_nodes")
@traceable
def broadcast_nodes(stock: Any, g: Any, graph_feat: Tensor, *, ntype: Any) -> Any:
    """DGL's waits for the number of nodes, which the graph knows."""
    if not _can_broadcast(g, graph_feat):
        return stock(g, graph_feat, ntype=ntype)
    return readouts.broadcast(graph_feat, g.batch_num_nodes(ntype).contiguous(), g.num_nodes(ntype))


@overrides("dgl.readout:broadcast_edges")
@traceable
def broadcast_edges(stock: Any, g: Any, graph_feat: Tensor, *, etype: Any) -> Any:
    """DGL's waits for the number of edges, which the graph knows."""
    if not _can_broadcast(g, graph_feat):
        return stock(g, graph_feat, etype=etype)
    return readouts.broadcast(graph_feat, g.batch_num_edges(etype).contiguous(), g.num_edges(etype))


@overrides("dgl.readout:_topk_on")
def top_rows(stock: Any, g: Any, kind: str, feat: str, k: int, descending: bool, sortby: Any, of_type: Any) -> Any:
    """DGL's waits twice for the largest graph, and pads wrongly after a graph without rows."""
    values = None if device_graph(g) is None else getattr(g, kind)[of_type].data[feat]
    if values is None or values.dim() != 2 or not values.is_floating_point():
        return stock(g, kind, feat, k, descending, sortby, of_type)
    lengths = getattr(g, f"batch_num_{kind}")(of_type).contiguous()
    best, positions = readouts.top_rows(values, lengths, k, descending, sortby)
    return backend.replace_inf_with_zero(best), positions
