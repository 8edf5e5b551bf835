"""Runs dgl.ops.edge_softmax on our kernel."""

from typing import Any

from dgl.base import is_all
from torch import Tensor

from dgl_hip_ops.fusion.messages import softmax_by_destination
from dgl_hip_ops.graph import subgraphs, typed_messages
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.patching import FAST_PATH, replaces
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.plugin.patches.messages.operands import autocast, only_relation
from dgl_hip_ops.primitives.common.checks import check_choice


def _softmax_graph(graph: Graph, eids: Any, norm_by: str) -> Graph:
    check_choice("norm_by", norm_by, ("dst", "src"))
    if not is_all(eids):
        only_relation(graph)
        graph = subgraphs.edge_subgraph(graph, [graph.as_ids("eids", eids)], False).graph
    return graph if norm_by == "dst" else graph.reverse()


@replaces(FAST_PATH, "dgl.backend:edge_softmax", traceable=True)
def edge_softmax(stock: Any, gidx: Any, logits: Tensor, eids: Any, norm_by: str) -> Any:
    """Normalises the logits at each node. On a GPU, DGL takes five unfused steps and does not check their number."""
    if type(gidx) is not DeviceIndex:
        return stock(gidx, logits, eids, norm_by)
    return softmax_by_destination(only_relation(_softmax_graph(gidx.graph, eids, norm_by)), autocast(logits))


@replaces(FAST_PATH, "dgl.backend:edge_softmax_hetero")
def edge_softmax_hetero(stock: Any, gidx: Any, eids: Any, norm_by: str, *logits: Tensor) -> Any:
    """Normalises the logits at each node, over all relations.

    DGL takes five unfused steps, and does not check the number of logits.
    """
    if type(gidx) is not DeviceIndex:
        return stock(gidx, eids, norm_by, *logits)
    return tuple(typed_messages.softmax_all(_softmax_graph(gidx.graph, eids, norm_by), autocast(logits)))
