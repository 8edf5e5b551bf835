"""Joining GPU graphs into a batch, and taking one apart."""

import itertools
from collections.abc import Sequence
from typing import Any

import dgl
import numpy as np
import torch
from dgl.base import is_all
from dgl.batch import _batch_feat_dicts
from dgl.frame import Frame
from torch import Tensor

from dgl_hip_ops.graph import batching
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.operators.common.memo import TensorMemo
from dgl_hip_ops.operators.segment_reduce import known_totals
from dgl_hip_ops.plugin.arguments import device_graph, has_sorted_types
from dgl_hip_ops.plugin.index import DeviceIndex
from dgl_hip_ops.plugin.registry import overrides

_known_starts = TensorMemo[list[int]]()  # of a batch's sizes


def _uploaded(graph: Graph, counts: list[int]) -> Tensor:
    sizes = torch.from_numpy(np.array(counts, np.int64)).to(graph.device, graph.id_dtype, non_blocking=True)
    known_totals.put(sizes, sum(counts))
    return sizes


def _cat_sizes(parts: list[Tensor]) -> Tensor:
    sizes, totals = torch.cat(parts), [total for total in map(known_totals.get, parts) if total is not None]
    if len(totals) == len(parts):
        known_totals.put(sizes, sum(totals))
    return sizes


def _join(frames: Sequence[Any], keys: Any, name: str, into: Any) -> None:
    """As in DGL, a graph without rows need not have the features."""
    if keys is None or not any([frame._columns for frame in frames]):
        return
    frames = [frame for frame in frames if frame._num_rows] or frames
    columns = {key: [frame._columns.get(key) for frame in frames] for key in frames[0]._columns}
    is_alike = {len(frame._columns) for frame in frames} == {len(columns)} and all(
        [column is not None and column.scheme == parts[0].scheme for parts in columns.values() for column in parts]
    )
    if is_all(keys) and is_alike:
        into.update({key: torch.cat([column.data for column in parts]) for key, parts in columns.items()})
    else:  # DGL's makes a dict of schemes for each graph, and has the errors
        into.update(_batch_feat_dicts(frames, keys, name))


def _are_alike(graphs: Sequence[Any]) -> bool:
    kind, nodes, edges = type(graphs[0]), graphs[0]._ntypes, graphs[0]._canonical_etypes
    return not graphs[0].is_block and all(
        [
            type(g) is kind and type(g._graph) is DeviceIndex and g._ntypes == nodes and g._canonical_etypes == edges
            for g in graphs
        ]
    )


@overrides("dgl.batch:batch")
def batch(stock: Any, graphs: Any, ndata: Any, edata: Any) -> Any:
    """DGL's asks each graph for its sizes, and launches for each."""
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


def _starts(g: Any) -> list[list[int]] | None:
    """Where each graph of a batch starts and the last ends, by node type and then by edge type.

    A batch is sliced many times, so they are remembered. None leaves the call to DGL, as if the sizes do not add up.
    """
    if device_graph(g) is None or g.is_block:
        return None
    rows = []
    for sizes in (*map(g.batch_num_nodes, g.ntypes), *map(g.batch_num_edges, g.canonical_etypes)):
        if (starts := _known_starts.get(sizes)) is None:
            if min(counts := sizes.tolist(), default=-1) < 0:
                return None
            _known_starts.put(sizes, starts := list(itertools.accumulate(counts, initial=0)))
        rows.append(starts)
    totals = [(len(rows[0]), frame._num_rows) for frame in g._node_frames + g._edge_frames]
    return rows if [(len(starts), starts[-1]) for starts in rows] == totals else None


def _with_frames(g: Any, graph: Graph, frames: Sequence[Any]) -> Any:
    types = len(graph.num_nodes)
    return dgl.DGLGraph(DeviceIndex(graph), g.ntypes, g.etypes, frames[:types], frames[types:])


def _split(frame: Any, counts: list[int]) -> list[Any]:
    parts = {name: values.split_with_sizes(counts) for name, values in frame.items()}
    return [Frame({name: views[at] for name, views in parts.items()}, count) for at, count in enumerate(counts)]


@overrides("dgl.batch:unbatch")
def unbatch(stock: Any, g: Any, node_split: Any, edge_split: Any) -> Any:
    """DGL's builds and checks each graph on its own, with two waits."""
    if node_split is not None or edge_split is not None or (starts := _starts(g)) is None or not has_sorted_types(g):
        return stock(g, node_split, edge_split)
    counts, types = np.diff(starts).tolist(), len(g.ntypes)
    parts = batching.split(g._graph.graph, counts[:types], counts[types:])
    frames = map(_split, g._node_frames + g._edge_frames, counts)
    return [_with_frames(g, part, of_part) for part, *of_part in zip(parts, *frames, strict=True)]


@overrides("dgl.batch:slice_batch")
def slice_batch(stock: Any, g: Any, gid: Any, store_ids: bool) -> Any:
    """DGL's waits twice for each type, in every call."""
    if type(gid) is not int or (rows := _starts(g)) is None or not 0 <= gid < len(rows[0]) - 1:
        return stock(g, gid, store_ids)
    starts, counts, types = [row[gid] for row in rows], [row[gid + 1] - row[gid] for row in rows], len(g.ntypes)
    part = batching.part(g._graph.graph, counts[:types], starts[:types], counts[types:], starts[types:])
    frames: list[Any] = []
    for frame, start, count in zip(g._node_frames + g._edge_frames, starts, counts, strict=True):
        columns = {name: values[start : start + count] for name, values in frame.items()}
        if store_ids:
            columns[dgl.NID if len(frames) < types else dgl.EID] = part.arange(count).add_(start)
        frames.append(Frame(columns, count))
    return _with_frames(g, part, frames)
