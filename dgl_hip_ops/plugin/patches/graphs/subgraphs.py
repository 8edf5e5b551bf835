"""Subgraphs of a GPU graph. DGL's functions upload an empty array for each type, and build each frame twice."""

from collections.abc import Mapping, Sequence
from typing import Any

import dgl
import torch
from torch import Tensor

from dgl_hip_ops.graph import subgraphs
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.graph.subgraphs import Subgraph
from dgl_hip_ops.patching import FAST_PATH, replaces
from dgl_hip_ops.plugin.bridge import results
from dgl_hip_ops.plugin.bridge.arguments import device_graph
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.plugin.bridge.router import handles
from dgl_hip_ops.primitives.common.sparse import DST, SRC


def _graph_for(g: Any, given: Any, types: Sequence[Any]) -> Graph | None:
    """The GPU graph, or None to leave the call to DGL, which has the errors for a block and for ids of no type."""
    graph = device_graph(g)
    return graph if graph is not None and not g.is_block and (len(types) == 1 or isinstance(given, Mapping)) else None


def _by_type(graph: Graph, name: str, given: Any, types: Sequence[Any]) -> list[Tensor]:
    """(n,) ids for each type, from ids or a mask, or from a dict of those."""

    def as_ids(value: Any) -> Tensor:
        if isinstance(value, Tensor) and value.dtype is torch.bool:
            value = value.to(graph.device).nonzero().squeeze(1).to(graph.id_dtype)
        return graph.as_ids(name, value)

    if isinstance(given, Tensor) or not isinstance(given, Mapping):
        return [as_ids(given)]
    return [as_ids(given[key]) if key in given else graph.no_ids() for key in types]


@replaces(FAST_PATH, "dgl.subgraph:node_subgraph")
def node_subgraph(stock: Any, g: Any, nodes: Any, **options: Any) -> Any:
    """Keeps the edges among some nodes. DGL spends its time in Python, on all but the largest graphs."""
    if (graph := _graph_for(g, nodes, g.ntypes)) is None:
        return stock(g, nodes, **options)
    part = subgraphs.node_subgraph(graph, _by_type(graph, "nodes", nodes, g.ntypes))
    if not options["relabel_nodes"]:
        part = subgraphs.edge_subgraph(graph, part.induced_edges, False)
    return results.subgraph(g, part, options["store_ids"]).to(options["output_device"])


@replaces(FAST_PATH, "dgl.subgraph:edge_subgraph")
def edge_subgraph(stock: Any, g: Any, edges: Any, **options: Any) -> Any:
    """Keeps some edges. DGL spends its time in Python, on all but the largest graphs."""
    if (graph := _graph_for(g, edges, g.etypes)) is None:
        return stock(g, edges, **options)
    if isinstance(edges, Mapping):
        edges = {g.to_canonical_etype(etype): ids for etype, ids in edges.items()}
    part = subgraphs.edge_subgraph(graph, _by_type(graph, "edges", edges, g.canonical_etypes), options["relabel_nodes"])
    return results.subgraph(g, part, options["store_ids"]).to(options["output_device"])


def _side_of(function: Any) -> int:
    return DST if function.__name__.endswith("in_subgraph") else SRC


@replaces(FAST_PATH, "dgl.subgraph:in_subgraph", "dgl.subgraph:out_subgraph")
def incident_subgraph(stock: Any, g: Any, nodes: Any, **options: Any) -> Any:
    """Keeps the edges into or out of some nodes. DGL spends its time in Python, on all but the largest graphs."""
    if (graph := _graph_for(g, nodes, g.ntypes)) is None:
        return stock(g, nodes, **options)
    given = _by_type(graph, "nodes", nodes, g.ntypes)
    part = subgraphs.incident_subgraph(graph, given, _side_of(stock), options["relabel_nodes"])
    return results.subgraph(g, part, options["store_ids"]).to(options["output_device"])


@replaces(FAST_PATH, "dgl.subgraph:khop_in_subgraph", "dgl.subgraph:khop_out_subgraph")
def khop_subgraph(stock: Any, g: Any, nodes: Any, k: int, **options: Any) -> Any:
    """Keeps what lies within k hops of some nodes.

    DGL sorts every hop, and expands a node again at each hop that reaches it.
    """
    if (graph := _graph_for(g, nodes, g.ntypes)) is None:
        return stock(g, nodes, k, **options)
    seeds = dict(zip(g.ntypes, _by_type(graph, "nodes", nodes, g.ntypes), strict=True))
    reached = subgraphs.within_hops(graph, list(seeds.values()), _side_of(stock), k)
    kept = {name: ids.unique().clone() for name, ids in zip(g.ntypes, reached, strict=True)}  # unique leaves room
    part = node_subgraph(None, g, kept, **options)
    if not options["relabel_nodes"]:
        return part
    positions = {name: torch.searchsorted(kept[name], ids).to(options["output_device"]) for name, ids in seeds.items()}
    return part, {name: positions[name] for name in nodes} if isinstance(nodes, Mapping) else positions[g.ntypes[0]]


@replaces(FAST_PATH, "dgl.transforms.functional:compact_graphs")
def compact_graphs(stock: Any, graphs: Any, always_preserve: Any, copy_ndata: bool, copy_edata: bool) -> Any:
    """Drops the nodes that are isolated in all the graphs. DGL spends its time in Python, on all but the largest."""
    given = graphs if isinstance(graphs, list | tuple) else [graphs]
    kinds = {(graph := device_graph(g)) and not g.is_block and (graph.device, graph.id_dtype, *g.ntypes) for g in given}
    if len(kinds) != 1 or not all(kinds) or always_preserve is not None:
        return stock(graphs, always_preserve, copy_ndata, copy_edata)
    parts, nodes = subgraphs.compact([g._graph.graph for g in given], [None] * len(given[0].ntypes))
    made = []
    for g, part in zip(given, parts, strict=True):
        node_frames = results.subframes(g, g._node_frames, nodes, dgl.NID) if copy_ndata else None
        edge_frames = [frame.clone() for frame in g._edge_frames] if copy_edata else None
        made.append(dgl.DGLGraph(DeviceIndex(part), g.ntypes, g.etypes, node_frames, edge_frames))
    return made if given is graphs else made[0]


def _each_as_ids(name: str, arrays: list[Tensor], graph: Graph) -> list[Tensor]:
    return [graph.as_ids(name, ids) for ids in arrays]


@handles("DGLHeteroVertexSubgraph")
def node_structure(graph: Graph, nodes: list[Tensor]) -> Subgraph:
    """Keeps the edges among some nodes."""
    return subgraphs.node_subgraph(graph, _each_as_ids("nodes", nodes, graph))


@handles("DGLHeteroEdgeSubgraph")
def edge_structure(graph: Graph, edges: list[Tensor], preserve_nodes: bool) -> Subgraph:
    """Keeps some edges."""
    return subgraphs.edge_subgraph(graph, _each_as_ids("edges", edges, graph), not preserve_nodes)


@handles("DGLCompactGraphs")
def compact(graphs: list[Graph], always_keep: list[Tensor]) -> tuple[list[Graph], list[Tensor]]:
    """Drops the nodes that are isolated in all the graphs."""
    kept = _each_as_ids("always_preserve", always_keep, graphs[0])
    return subgraphs.compact(graphs, [ids if ids.shape[0] else None for ids in kept])


@handles("DGLInSubgraph", first=DST)
@handles("DGLOutSubgraph", first=SRC)
def incident_structure(side: int, graph: Graph, nodes: list[Tensor], relabel_nodes: bool) -> Subgraph:
    """Keeps the edges into or out of some nodes."""
    return subgraphs.incident_subgraph(graph, _each_as_ids("nodes", nodes, graph), side, relabel_nodes)
