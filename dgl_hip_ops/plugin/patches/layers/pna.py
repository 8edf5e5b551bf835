"""Spares PNAConv and DGNConv their loop over a batch's graphs. Their reduce functions run as any user's do."""

from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.fusion.mailbox.purity import PURE_MODULES
from dgl_hip_ops.fusion.mailbox.values import cast
from dgl_hip_ops.graph import readouts
from dgl_hip_ops.patching import FAST_PATH, edits
from dgl_hip_ops.plugin.bridge.arguments import device_graph

PURE_MODULES.update([f"dgl.nn.pytorch.conv.{name}conv" for name in ("pna", "dgn")])  # the aggregators and scalers


def graph_size_norms(g: Any, like: Tensor) -> Tensor:
    """For each node, 1 / sqrt(the size of its graph), as (nodes, 1) in the type of `like`."""
    sizes = g.batch_num_nodes().contiguous()
    norms = cast(sizes.to(torch.promote_types(like.dtype, torch.float32)).rsqrt_(), like.dtype)
    return readouts.broadcast(norms.unsqueeze(1), sizes, g.num_nodes())


edits(
    FAST_PATH,
    "dgl.nn.pytorch.conv.pnaconv:PNAConvTower.forward",
    "Normalises by the sizes of all graphs at once. DGL waits, uploads and launches for each graph of a batch.",
    {"snorm_n = torch.cat(": "snorm_n = _graph_size_norms(graph, node_feat) if _device_graph(graph) else torch.cat("},
    _graph_size_norms=graph_size_norms,
    _device_graph=device_graph,
)
