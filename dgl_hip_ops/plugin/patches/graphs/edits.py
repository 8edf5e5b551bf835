"""Adding and removing the nodes and edges of a GPU graph, with at most one wait."""

import copy
import operator
from typing import Any

import dgl
import torch
from torch import Tensor

from dgl_hip_ops.graph import subgraphs, transforms
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.patching import CORRECTION, FAST_PATH, edits, replaces
from dgl_hip_ops.plugin.bridge import results
from dgl_hip_ops.plugin.bridge.arguments import device_graph, has_sorted_types
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.primitives.common.sparse import DST
from dgl_hip_ops.primitives.segment_reduce import known_totals, segment_offsets
from dgl_hip_ops.primitives.select_edges import drop_edges
from dgl_hip_ops.primitives.validate import id_stats


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.clone")
def clone(stock: Any, g: Any) -> Any:
    """Copies a graph's frames, and shares its structure. DGL builds that anew, though nothing ever changes it."""
    if device_graph(g) is None:
        return stock(g)
    made = copy.copy(g)
    made._node_frames = [frame.clone() for frame in g._node_frames]
    made._edge_frames = [frame.clone() for frame in g._edge_frames]
    made._batch_num_nodes, made._batch_num_edges = copy.copy(g._batch_num_nodes), copy.copy(g._batch_num_edges)
    return made


def _grow(g: Any, graph: Graph, frame: Any, count: int, data: Any) -> None:
    if data is None:
        frame.add_rows(count)
    else:
        frame.append(data)
    g._graph = DeviceIndex(graph)
    g._reset_cached_info()


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.add_nodes")
def add_nodes(stock: Any, g: Any, num: Any, data: Any, ntype: Any) -> None:
    """Adds nodes without a wait. DGL builds the graph anew, which would check its edges again."""
    if (graph := device_graph(g)) is None or g.is_block or num <= 0:
        return stock(g, num, data, ntype)
    number, count = g.get_ntype_id(ntype), operator.index(num)
    return _grow(g, transforms.with_nodes(graph, number, count), g._node_frames[number], count, data)


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.add_edges")
def add_edges(stock: Any, g: Any, u: Any, v: Any, data: Any, etype: Any) -> None:
    """Adds edges with one wait. DGL waits for each side's largest id, and would check the old edges again."""
    if (graph := device_graph(g)) is None or g.is_block:
        return stock(g, u, v, data, etype)
    u, v, number = graph.as_ids("u", u), graph.as_ids("v", v), g.get_etype_id(etype)
    stats = id_stats([u, v], count_repeats=True)
    if not u.shape[0] == v.shape[0] > 0 or any(found.extreme < 0 for found in stats):
        return stock(g, u, v, data, etype)
    for name, found in zip(g.canonical_etypes[number][::2], stats, strict=True):
        if found.extreme >= g.num_nodes(name):
            g.add_nodes(found.extreme + 1 - g.num_nodes(name), ntype=name)
    graph = transforms.with_edges(g._graph.graph, number, u, v, [found.max_repeats for found in stats])
    return _grow(g, graph, g._edge_frames[number], u.shape[0], data)


@replaces(FAST_PATH, "dgl.transforms.functional:add_self_loop")
def add_self_loop(stock: Any, g: Any, edge_feat_names: Any, fill_data: Any, etype: Any) -> Any:
    """Adds a loop at each node, without a wait. DGL waits to check the ids of the loops, which it made itself."""
    if (graph := device_graph(g)) is not None:
        source, destination = graph.endpoints[number := g.get_etype_id(etype)]
        if source == destination and graph.num_nodes[source] and not (edge_feat_names or g._edge_frames[number]):
            made, nodes = g.clone(), graph.arange(graph.num_nodes[source])
            looped = transforms.with_edges(graph, number, nodes, nodes, (1, 1))
            looped.relations[number].learn(DST, has_zero_degree=False)
            _grow(made, looped, made._edge_frames[number], nodes.shape[0], None)
            return made
    return stock(g, edge_feat_names, fill_data, etype)


@replaces(FAST_PATH, "dgl.transforms.functional:add_reverse_edges")
def add_reverse_edges(
    stock: Any, g: Any, readonly: Any, copy_ndata: bool, copy_edata: bool, ignore_bipartite: bool, exclude_self: bool
) -> Any:
    """Adds the reverse of each edge. DGL makes the edge ids on the host, and waits five times."""
    graph = device_graph(g)
    if graph is None or readonly is not None or any(s != d for s, d in graph.endpoints) or not has_sorted_types(g):
        return stock(g, readonly, copy_ndata, copy_edata, ignore_bipartite, exclude_self)
    both, reversed_ids = transforms.with_reverse_edges(graph, exclude_self)
    node_frames, edge_frames = [frame.clone() for frame in g._node_frames] if copy_ndata else None, None
    if copy_edata:
        kept = [torch.arange(relation.num_edges, device=graph.device) for relation in graph.relations]
        ids = [torch.cat([old, old if new is None else new]) for old, new in zip(kept, reversed_ids, strict=True)]
        edge_frames = results.subframes(g, g._edge_frames, ids, dgl.EID)
    return dgl.DGLGraph(DeviceIndex(both), g.ntypes, g.etypes, node_frames, edge_frames)


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.remove_edges")
def remove_edges(stock: Any, g: Any, eids: Any, etype: Any, store_ids: bool) -> None:
    """Removes edges with one wait.

    DGL takes a dozen steps to list the edges that stay, and a negative id there is fatal to the GPU.
    """
    if (graph := device_graph(g)) is None or not (eids := graph.as_ids("eids", eids)).shape[0]:
        return stock(g, eids, etype, store_ids)
    part = subgraphs.without_edges(graph, number := g.get_etype_id(etype), eids)
    if g._batch_num_edges is not None:
        name, kept = g.canonical_etypes[number], part.induced_edges[number]
        starts = segment_offsets(g._batch_num_edges[name].contiguous(), graph.relations[number].num_edges)
        g._batch_num_edges[name] = torch.searchsorted(kept, starts.to(kept.dtype)).diff().to(kept.dtype)
        known_totals.put(g._batch_num_edges[name], kept.shape[0])
    left = results.subgraph(g, part, store_ids)
    g._graph, g._node_frames, g._edge_frames = left._graph, left._node_frames, left._edge_frames
    return None


@replaces(FAST_PATH, "dgl.utils.internal:compensate")
def other_ids(stock: Any, ids: Tensor, origin_ids: Tensor) -> Any:
    """Lists the nodes that `remove_nodes` keeps. DGL uploads two numbers, and does not check the ids."""
    return stock(ids, origin_ids) if ids.is_cpu else drop_edges(origin_ids, origin_ids, ids.contiguous(), "nids")[2]


edits(
    CORRECTION,
    "dgl.heterograph:DGLGraph.clone",
    "Clones a block. It has each type name on both sides, which DGL merges as it looks types up by name.",
    {
        "graph_index.from_edge_list(meta_edges, True)": "self._graph.metagraph",
        "self.num_nodes(c_ntype) for c_ntype in self.ntypes": "self._graph.num_nodes(ntid)"
        " for ntid in range(len(self.ntypes))",
    },
)
