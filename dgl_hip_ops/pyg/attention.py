"""What `GATConv` and `GATv2Conv` gain on a large graph, beyond their `edge_updater` and `propagate`."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import GATConv, GATv2Conv

from dgl_hip_ops.fusion import scope
from dgl_hip_ops.fusion.head_scores import head_scores
from dgl_hip_ops.primitives.common.library import is_dense, is_plain_eager
from dgl_hip_ops.pyg.message_passing import runs_only_pygs_code
from dgl_hip_ops.pyg.reductions import has_features
from dgl_hip_ops.pyg.relations import may_fuse


def node_scores(layer: Any, edge_index: Any, x_src: Any, x_dst: Any) -> Any:
    """GATConv's score of each source and each destination, from their (n, heads, depth) features."""
    vectors = layer.att_src, layer.att_dst
    if may_fuse(edge_index) and _are_plain(edge_index.device, x_src, x_dst, *vectors):
        if x_src is x_dst:
            return head_scores(x_src, *vectors)
        return *head_scores(x_src, vectors[0]), *head_scores(x_dst, vectors[1])
    return (x_src * vectors[0]).sum(-1), None if x_dst is None else (x_dst * vectors[1]).sum(-1)


def _are_plain(device: torch.device, *tensors: Any) -> bool:
    """Whether these are floats of one shape a row, and autocast would not widen their sum."""
    if not is_plain_eager() or not all([is_dense(x) and has_features(x, 0, device) for x in tensors]):
        return False
    is_widened = torch.is_autocast_enabled(device.type) and any([x.itemsize < 4 for x in tensors[2:]])
    return not is_widened and all([x.shape == (1, *tensors[0].shape[1:]) for x in tensors[2:]])


def is_one_step(layer: Any, edge_index: Any, returns_weights: Any) -> bool:
    """Whether the weights go straight from `edge_updater` to `propagate`, and no user's code runs meanwhile."""
    if returns_weights is not None or not may_fuse(edge_index) or not is_plain_eager():
        return False
    has_pygs_calls = type(layer) in (GATConv, GATv2Conv) and not vars(layer).keys() & {"edge_updater", "propagate"}
    return has_pygs_calls and runs_only_pygs_code(layer)


def attend(layer: Any, edge_index: Tensor, for_weights: dict[str, Any], **for_messages: Any) -> Any:
    """Calls `edge_updater` and `propagate` as one, so the ids are compared once, and weights need not be stored."""
    with scope.Scope(scope.Mode.EVERYWHERE), scope.trusting(True):
        return layer.propagate(edge_index, alpha=layer.edge_updater(edge_index, **for_weights), **for_messages)
