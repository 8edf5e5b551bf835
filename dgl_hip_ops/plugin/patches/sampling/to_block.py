"""Runs dgl.to_block on a GPU graph."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.patching import FAST_PATH, replaces
from dgl_hip_ops.plugin.bridge import arguments, results
from dgl_hip_ops.plugin.bridge.arrays import handed_out
from dgl_hip_ops.plugin.bridge.router import handles
from dgl_hip_ops.primitives.common.sparse import DST
from dgl_hip_ops.sampling import blocks


def _nodes_of_each_type(g: Any, graph: Graph, name: str, nodes: Any) -> list[Tensor]:
    def moved(ids: Any) -> Any:
        return ids.to(graph.device) if isinstance(ids, Tensor) else ids

    nodes = {key: moved(ids) for key, ids in nodes.items()} if isinstance(nodes, Mapping) else moved(nodes)
    return [graph.no_ids() if ids is None else ids for ids in arguments.by_node_type(g, graph, name, nodes)]


def _destinations(graph: Graph, node_type: int) -> Tensor:
    ends = [
        relation.ids(DST)
        for relation, pair in zip(graph.relations, graph.endpoints, strict=True)
        if pair[DST] == node_type
    ]
    found: Tensor = torch.unique(graph.cat(ends)).clone()  # unique leaves room for every edge
    return found


@replaces(FAST_PATH, "dgl.transforms.to_block:to_block")
def to_block(stock: Any, g: Any, dst_nodes: Any, include_dst_in_src: bool, src_nodes: Any) -> Any:
    """Renumbers a graph into a block. DGL works out the block's types and copies its frames anew in each call."""
    if (graph := arguments.device_graph(g)) is None:
        return stock(g, dst_nodes, include_dst_in_src, src_nodes)
    if g.is_block:
        raise InputError("the graph is a block already")
    if dst_nodes is None:
        seeds = [_destinations(graph, node_type) for node_type in range(len(graph.num_nodes))]
    else:
        seeds = _nodes_of_each_type(g, graph, "dst_nodes", dst_nodes)
    sources = None if src_nodes is None else _nodes_of_each_type(g, graph, "src_nodes", src_nodes)
    part = blocks.to_block(graph, seeds, include_dst_in_src, sources)
    return results.block(
        g, part.graph, *([*map(handed_out, ids)] for ids in (part.induced_nodes, seeds, part.induced_edges))
    )


@handles("DGLToBlock")
def block_from_arrays(
    graph: Graph, dst_nodes: list[Tensor], include_dst_in_src: bool, src_nodes: list[Tensor]
) -> tuple[Any, ...]:
    """Makes a block, for a program that imported `to_block` before the plugin was on."""
    sources = [ids.contiguous() for ids in src_nodes] or None
    return tuple(blocks.to_block(graph, [ids.contiguous() for ids in dst_nodes], include_dst_in_src, sources))
