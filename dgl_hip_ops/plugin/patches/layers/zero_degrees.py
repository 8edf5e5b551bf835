"""Answers once for each GPU graph whether it has a node without in-edges.

DGL's convolutions look at every call, which waits for the GPU and breaks a compiled graph.
"""

from typing import Any

import torch
from dgl.base import DGLError
from torch import Tensor

from dgl_hip_ops.patching import FAST_PATH, edits
from dgl_hip_ops.plugin.bridge.arguments import device_graph
from dgl_hip_ops.primitives.common.sparse import DST


@torch.library.custom_op("dgl_hip_ops::check_in_degrees", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _check_in_degrees(degrees: Tensor) -> None:
    if not degrees.all():
        raise DGLError(
            "There are 0-in-degree nodes in the graph, and this layer's output for them would be invalid. "
            "Add self-loops with `g = dgl.add_self_loop(g)`, or build the layer with `allow_zero_in_degree=True`."
        )


_check_in_degrees.register_fake(lambda degrees: None)
torch.fx.has_side_effect(torch.ops.dgl_hip_ops.check_in_degrees.default)  # or it would be dropped as unused


def has_zero_in_degree(g: Any) -> Any:
    """Whether some node has no in-edges. Compiled code cannot branch on that, so there it raises by itself."""
    graph = device_graph(g)
    if graph is None or len(graph.relations) > 1 or graph.allowed == ("csr",):
        return (g.in_degrees() == 0).any()
    (relation,) = graph.relations
    if torch.compiler.is_dynamo_compiling() and not relation.was_full(DST):
        _check_in_degrees(relation.degrees(DST))
        return False
    return relation.has_zero_degree(DST)


for _layer in ("AGNN", "DotGat", "Edge", "EdgeGAT", "EGAT", "GAT", "GATv2", "GCN2", "GMM", "Graph", "SG"):
    _graph = "g" if _layer == "Edge" else "graph"
    edits(
        FAST_PATH,
        f"dgl.nn.pytorch.conv.{_layer.lower()}conv:{_layer}Conv.forward",
        "Looks for a node without in-edges once for each graph. DGL waits for the GPU at every call.",
        {f"({_graph}.in_degrees() == 0).any()": f"_has_zero_in_degree({_graph})"},
        _has_zero_in_degree=has_zero_in_degree,
    )
