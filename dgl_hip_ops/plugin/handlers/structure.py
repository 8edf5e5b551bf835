"""DGL's subgraphs, batches and structural transforms."""

import functools
from types import SimpleNamespace
from typing import Any

import dgl
import torch
from dgl.frame import Frame
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph import batching, subgraphs, transforms
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.graph.subgraphs import Subgraph
from dgl_hip_ops.ops.adjacency import DST, SRC, Adjacency
from dgl_hip_ops.ops.checks import as_ids, check_choice
from dgl_hip_ops.ops.delivery import EDGE, Message
from dgl_hip_ops.ops.messages import check_and_send
from dgl_hip_ops.plugin.arguments import device_graph
from dgl_hip_ops.plugin.arrays import DeviceArray
from dgl_hip_ops.plugin.index import DeviceIndex
from dgl_hip_ops.plugin.registry import handles, overrides
from dgl_hip_ops.plugin.results import subframes


def _each_as_ids(name: str, arrays: list[Tensor], graph: Graph) -> list[Tensor]:
    return [as_ids(name, ids, graph.like) for ids in arrays]


handles("DGLHeteroReverse")(Graph.reverse)


@handles("DGLHeteroVertexSubgraph")
def node_subgraph(graph: Graph, nodes: list[Tensor]) -> Subgraph:
    return subgraphs.node_subgraph(graph, _each_as_ids("nodes", nodes, graph))


@handles("DGLHeteroEdgeSubgraph")
def edge_subgraph(graph: Graph, edges: list[Tensor], preserve_nodes: bool) -> Subgraph:
    return subgraphs.edge_subgraph(graph, _each_as_ids("edges", edges, graph), not preserve_nodes)


def _incident_subgraph(side: int, graph: Graph, nodes: list[Tensor], relabel_nodes: bool) -> Subgraph:
    return subgraphs.incident_subgraph(graph, _each_as_ids("nodes", nodes, graph), side, relabel_nodes)


handles("DGLInSubgraph")(functools.partial(_incident_subgraph, DST))
handles("DGLOutSubgraph")(functools.partial(_incident_subgraph, SRC))


@handles("DGLCompactGraphs")
def compact(graphs: list[Graph], always_keep: list[Tensor]) -> tuple[list[Graph], list[Tensor]]:
    return subgraphs.compact(graphs, _each_as_ids("always_preserve", always_keep, graphs[0]))


@handles("DGLHeteroDisjointUnion_v2")
def batch(meta: Any, graphs: list[Graph]) -> Graph:
    return batching.disjoint_union(graphs)


@handles("DGLHeteroSlice")
def slice_batch(graph: Graph, *bounds: Tensor) -> Graph:
    return batching.part(graph, *(values.tolist() for values in bounds))


@handles("DGLHeteroGetFlattenedGraph")
def flatten(graph: Graph, etypes: list[int]) -> SimpleNamespace:
    flat, *origins = transforms.flatten(graph, etypes)
    fields: dict[str, Any] = {"graph": DeviceIndex(flat)}
    for name, found in zip(("src", "dst", "e"), origins, strict=True):
        fields[f"induced_{name}type_set"] = dgl.ndarray.array(found.types)
        dtype = graph.like.dtype if name == "e" else torch.int64  # as in DGL
        fields[f"induced_{name}type"] = DeviceArray(found.type_of_each.to(dtype))
        fields[f"induced_{name}id"] = DeviceArray(found.id_of_each.to(dtype))
    return SimpleNamespace(**fields)


@overrides("dgl.transforms.functional:line_graph")
def line_graph(stock: Any, g: Any, backtracking: bool = True, shared: bool = False) -> Any:
    """DGL's goes through the CPU."""
    if (graph := device_graph(g)) is None or not g.is_homogeneous:
        return stock(g, backtracking, shared)
    index = DeviceIndex(transforms.line_graph(graph, backtracking))
    return dgl.DGLGraph(index, node_frames=[g._edge_frames[0].clone()] if shared else None)


def _merged_edge_frames(g: Any, simple: transforms.Simplified, aggregator: str) -> list[Any]:
    check_choice("aggregator", aggregator, ("arbitrary", "sum", "mean"))
    merges = [
        Adjacency.grouping(ids, len(sizes)) for ids, sizes in zip(simple.new_ids, simple.multiplicities, strict=True)
    ]
    if aggregator == "arbitrary":
        matrices = [merge.matrix(DST) for merge in merges]
        firsts = [simple.graph.edge_ids_of(matrix)[matrix.indptr[:-1]].long() for matrix in matrices]
        return subframes(g, g._edge_frames, firsts, dgl.EID)
    message = Message("copy", EDGE, reducer=aggregator)
    return [
        Frame({name: check_and_send(merge, message, values, None) for name, values in frame.items()}, merge.count(DST))
        for frame, merge in zip(g._edge_frames, merges, strict=True)
    ]


@overrides("dgl.transforms.functional:to_simple")
def to_simple(
    stock: Any,
    g: Any,
    return_counts: str | None = "count",
    writeback_mapping: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = False,
    aggregator: str = "arbitrary",
) -> Any:
    """DGL's refuses a GPU graph."""
    if (graph := device_graph(g)) is None:
        return stock(g, return_counts, writeback_mapping, copy_ndata, copy_edata, aggregator)
    if g.is_block:
        raise InputError("a block cannot be made a simple graph")
    simple = transforms.to_simple(graph)
    node_frames = [frame.clone() for frame in g._node_frames] if copy_ndata else None
    edge_frames = _merged_edge_frames(g, simple, aggregator) if copy_edata else None
    result = dgl.DGLGraph(DeviceIndex(simple.graph), g.ntypes, g.etypes, node_frames, edge_frames)
    if return_counts is not None:
        for frame, sizes in zip(result._edge_frames, simple.multiplicities, strict=True):
            frame[return_counts] = sizes
    if not writeback_mapping:
        return result
    return result, simple.new_ids[0] if len(g.etypes) == 1 else dict(
        zip(g.canonical_etypes, simple.new_ids, strict=True)
    )


@overrides("dgl.data.graph_serialize:save_graphs")
def save_graphs(stock: Any, filename: str, g_list: Any, *args: Any, **options: Any) -> Any:
    """Writing a file needs the graph on the host, so this is no fallback."""

    def on_host(g: Any) -> Any:
        return g if device_graph(g) is None else g.cpu()

    return stock(
        filename, list(map(on_host, g_list)) if isinstance(g_list, list) else on_host(g_list), *args, **options
    )


@handles("DGLFilterCreateFromSet")
def make_filter(ids: Tensor) -> Tensor:
    return ids


def _filter(invert: bool, ids: Tensor, test: Tensor) -> Tensor:
    return torch.isin(test, ids, invert=invert).nonzero().flatten().to(test.dtype)


handles("DGLFilterFindIncludedIndices")(functools.partial(_filter, False))
handles("DGLFilterFindExcludedIndices")(functools.partial(_filter, True))
