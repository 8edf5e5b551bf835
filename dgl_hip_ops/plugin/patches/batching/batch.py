"""Joining GPU graphs into a batch."""

from collections.abc import Sequence
from typing import Any

import dgl
import numpy as np
import torch
from dgl.base import is_all
from dgl.batch import _batch_feat_dicts
from torch import Tensor

from dgl_hip_ops.graph import batching
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.patching import FAST_PATH, replaces
from dgl_hip_ops.plugin.bridge.arguments import device_graph
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.plugin.bridge.router import handles
from dgl_hip_ops.primitives.segment_reduce import known_totals
from dgl_hip_ops.runtime.streams import to_device


def _uploaded(graph: Graph, counts: list[int]) -> Tensor:
    sizes = to_device(torch.from_numpy(np.array(counts, np.int64)), graph.device, graph.id_dtype)
    known_totals.put(sizes, sum(counts))
    return sizes


def _cat_sizes(parts: list[Tensor]) -> Tensor:
    sizes, totals = torch.cat(parts), [total for total in map(known_totals.get, parts) if total is not None]
    if len(totals) == len(parts):
        known_totals.put(sizes, sum(totals))
    return sizes


def _join(frames: Sequence[Any], keys: Any, name: str, into: Any) -> None:
    """Concatenates the frames' features into `into`. As in DGL, a graph without rows need not have them."""
    if keys is None or not any([frame._columns for frame in frames]):
        return
    frames = [frame for frame in frames if frame._num_rows] or frames
    columns = {key: [frame._columns.get(key) for frame in frames] for key in frames[0]._columns}
    is_alike = {len(frame._columns) for frame in frames} == {len(columns)} and all(
        [column is not None and column.scheme == parts[0].scheme for parts in columns.values() for column in parts]
    )
    if is_all(keys) and is_alike:
        into.update({key: torch.cat([column.data for column in parts]) for key, parts in columns.items()})
    else:  # DGL makes a dict of schemes for each graph, and has the errors
        into.update(_batch_feat_dicts(frames, keys, name))


def _are_alike(graphs: Sequence[Any]) -> bool:
    kind, nodes, edges = type(graphs[0]), graphs[0]._ntypes, graphs[0]._canonical_etypes
    return not graphs[0].is_block and all(
        [
            type(g) is kind and type(g._graph) is DeviceIndex and g._ntypes == nodes and g._canonical_etypes == edges
            for g in graphs
        ]
    )


@replaces(FAST_PATH, "dgl.batch:batch")
def batch(stock: Any, graphs: Any, ndata: Any, edata: Any) -> Any:
    """Joins GPU graphs in one launch. DGL asks each graph for its sizes, and launches once for each."""
    has_keys = all(keys is None or is_all(keys) or isinstance(keys, list) for keys in (ndata, edata))
    if not (len(graphs) and device_graph(graphs[0]) and has_keys and _are_alike(graphs)):
        return stock(graphs, ndata, edata)
    union = batching.disjoint_union([g._graph.graph for g in graphs])
    made = dgl.DGLGraph(DeviceIndex(union), list(graphs[0].ntypes), list(graphs[0].etypes))
    node_frames = dict(zip(made.ntypes, zip(*[g._node_frames for g in graphs], strict=True), strict=True))
    edge_frames = dict(zip(made.canonical_etypes, zip(*[g._edge_frames for g in graphs], strict=True), strict=True))
    first = made.ntypes[0]
    if all([g._batch_num_nodes is None or g._batch_num_nodes[first].numel() == 1 for g in graphs]):
        made._batch_num_nodes, made._batch_num_edges = (
            {name: _uploaded(union, [frame._num_rows for frame in frames]) for name, frames in by_type.items()}
            for by_type in (node_frames, edge_frames)
        )
    else:
        made._batch_num_nodes = {name: _cat_sizes([g.batch_num_nodes(name) for g in graphs]) for name in node_frames}
        made._batch_num_edges = {name: _cat_sizes([g.batch_num_edges(name) for g in graphs]) for name in edge_frames}
    for (name, frames), joined in zip(node_frames.items(), made._node_frames, strict=True):
        _join(frames, ndata, f'nodes["{name}"].data', joined)
    for (name, frames), joined in zip(edge_frames.items(), made._edge_frames, strict=True):
        _join(frames, edata, f"edges[{name}].data", joined)
    return made


@handles("DGLHeteroDisjointUnion_v2")
def join_structures(meta: Any, graphs: list[Graph]) -> Graph:
    """Joins the graphs' structures into one."""
    return batching.disjoint_union(graphs)
