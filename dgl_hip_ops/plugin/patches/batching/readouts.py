"""Broadcasts and top-k within each graph of a batch."""

from typing import Any

from dgl import backend
from torch import Tensor

from dgl_hip_ops.graph import readouts
from dgl_hip_ops.patching import FAST_PATH, replaces
from dgl_hip_ops.plugin.bridge.arguments import device_graph
from dgl_hip_ops.primitives.common.checks import FEATURE_DTYPES


def _can_broadcast(g: Any, values: Tensor) -> bool:
    return device_graph(g) is not None and values.dtype in FEATURE_DTYPES and values.shape[:1] == (g.batch_size,)


@replaces(FAST_PATH, "dgl.readout:broadcast_nodes", traceable=True)
def broadcast_nodes(stock: Any, g: Any, graph_feat: Tensor, *, ntype: Any) -> Any:
    """Repeats each graph's row for its nodes. DGL waits for the number of nodes, which the graph knows."""
    if not _can_broadcast(g, graph_feat):
        return stock(g, graph_feat, ntype=ntype)
    return readouts.broadcast(graph_feat, g.batch_num_nodes(ntype).contiguous(), g.num_nodes(ntype))


@replaces(FAST_PATH, "dgl.readout:broadcast_edges", traceable=True)
def broadcast_edges(stock: Any, g: Any, graph_feat: Tensor, *, etype: Any) -> Any:
    """Repeats each graph's row for its edges. DGL waits for the number of edges, which the graph knows."""
    if not _can_broadcast(g, graph_feat):
        return stock(g, graph_feat, etype=etype)
    return readouts.broadcast(graph_feat, g.batch_num_edges(etype).contiguous(), g.num_edges(etype))


@replaces(FAST_PATH, "dgl.readout:_topk_on")
def top_rows(stock: Any, g: Any, kind: str, feat: str, k: int, descending: bool, sortby: Any, of_type: Any) -> Any:
    """Picks each graph's k best rows. DGL waits twice for the largest graph, and pads wrongly after an empty one."""
    values = None if device_graph(g) is None else getattr(g, kind)[of_type].data[feat]
    if values is None or values.dim() != 2 or not values.is_floating_point():
        return stock(g, kind, feat, k, descending, sortby, of_type)
    lengths = getattr(g, f"batch_num_{kind}")(of_type).contiguous()
    best, positions = readouts.top_rows(values, lengths, k, descending, sortby)
    return backend.replace_inf_with_zero(best), positions
