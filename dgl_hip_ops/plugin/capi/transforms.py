"""dgl.to_block, for a program that imported it by name before the plugin was on."""

from typing import Any

from torch import Tensor

from dgl_hip_ops.graph import blocks
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.plugin.registry import handles


@handles("DGLToBlock")
def block_from_arrays(
    graph: Graph, dst_nodes: list[Tensor], include_dst_in_src: bool, src_nodes: list[Tensor]
) -> tuple[Any, ...]:
    sources = [ids.contiguous() for ids in src_nodes] or None
    return tuple(blocks.to_block(graph, [ids.contiguous() for ids in dst_nodes], include_dst_in_src, sources))
