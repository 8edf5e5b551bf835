"""Joining GPU graphs into a batch, and taking one apart."""

from collections.abc import Sequence
from typing import Any

import dgl
import torch
from dgl.base import is_all
from dgl.batch import _batch_feat_dicts
from dgl.frame import Frame
from torch import Tensor

from dgl_hip_ops.graph import batching
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.operators.segment_reduce import known_totals
from dgl_hip_ops.plugin.arguments import device_graph, has_sorted_types
from dgl_hip_ops.plugin.index import DeviceIndex
from dgl_hip_ops.plugin.registry import overrides


def _uploaded(graph: Graph, counts: list[int]) -> Tensor:
    sizes = torch.tensor(counts, dtype=graph.id_dtype, device="cpu").to(graph.device, non_blocking=True)
    known_totals.put(sizes, sum(counts))
    return sizes


def _cat_sizes(parts: list[Tensor]) -> Tensor:
    sizes, totals = torch.cat(parts), [total for total in map(known_totals.get, parts) if total is not None]
    if len(totals) == len(parts):
        known_totals.put(sizes, sum(totals))
    return sizes


def _join(frames: Sequence[Any], keys: Any, name: str, into: Any) -> None:
    """As in DGL, a graph without rows need not have the features."""
    if keys is not None:
        into.update(_batch_feat_dicts([frame for frame in frames if frame._num_rows] or frames, keys, name))


def _are_alike(graphs: Sequence[Any]) -> bool:
    types = (graphs[0]._ntypes, graphs[0]._canonical_etypes)
    return all([device_graph(g) and not g.is_block and (g._ntypes, g._canonical_etypes) == types for g in graphs])


@overrides("dgl.batch:batch")
def batch(stock: Any, graphs: Any, ndata: Any, edata: Any) -> Any:
    """DGL's uploads the sizes of each graph on their own."""
    has_keys = all(keys is None or is_all(keys) or isinstance(keys, list) for keys in (ndata, edata))
    if not (len(graphs) and device_graph(graphs[0]) and has_keys and _are_alike(graphs)):
        return stock(graphs, ndata, edata)
    union = batching.disjoint_union([g._graph.graph for g in graphs])
    made = dgl.DGLGraph(DeviceIndex(union), list(graphs[0].ntypes), list(graphs[0].etypes))
    node_frames = dict(zip(made.ntypes, zip(*[g._node_frames for g in graphs], strict=True), strict=True))
    edge_frames = dict(zip(made.canonical_etypes, zip(*[g._edge_frames for g in graphs], strict=True), strict=True))
    if all([g._batch_num_nodes is None and g._batch_num_edges is None for g in graphs]):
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


def _sizes(g: Any) -> Tensor | None:
    """(node types + edge types, graphs). None leaves the call to DGL."""
    if device_graph(g) is None or g.is_block:
        return None
    rows = [*map(g.batch_num_nodes, g.ntypes), *map(g.batch_num_edges, g.canonical_etypes)]
    return torch.stack(rows) if len({row.shape for row in rows}) == 1 else None


def _with_frames(g: Any, graph: Graph, frames: Sequence[Any]) -> Any:
    types = len(graph.num_nodes)
    return dgl.DGLGraph(DeviceIndex(graph), g.ntypes, g.etypes, frames[:types], frames[types:])


def _split(frame: Any, counts: list[int]) -> list[Any]:
    parts = {name: values.split_with_sizes(counts) for name, values in frame.items()}
    return [Frame({name: views[at] for name, views in parts.items()}, count) for at, count in enumerate(counts)]


@overrides("dgl.batch:unbatch")
def unbatch(stock: Any, g: Any, node_split: Any, edge_split: Any) -> Any:
    """DGL's builds and checks each graph on its own, with two waits."""
    if node_split is None and edge_split is None and (sizes := _sizes(g)) is not None and has_sorted_types(g):
        counts, frames, types = sizes.tolist(), g._node_frames + g._edge_frames, len(g.ntypes)
        if list(map(sum, counts)) == [frame.num_rows for frame in frames] and counts[0] and min(map(min, counts)) >= 0:
            parts = batching.split(g._graph.graph, counts[:types], counts[types:])
            return [_with_frames(g, part, of) for part, *of in zip(parts, *map(_split, frames, counts), strict=True)]
    return stock(g, node_split, edge_split)


@overrides("dgl.batch:slice_batch")
def slice_batch(stock: Any, g: Any, gid: Any, store_ids: bool) -> Any:
    """DGL's waits twice for each type."""
    if type(gid) is not int or (sizes := _sizes(g)) is None or not 0 <= gid < sizes.shape[1]:
        return stock(g, gid, store_ids)
    sums, types = sizes.cumsum(1)[:, max(gid - 1, 0) : gid + 1].tolist(), len(g.ntypes)
    starts = [row[0] if gid else 0 for row in sums]
    counts = [row[-1] - start for row, start in zip(sums, starts, strict=True)]
    part = batching.part(g._graph.graph, counts[:types], starts[:types], counts[types:], starts[types:])
    frames: list[Any] = []
    for frame, start, count in zip(g._node_frames + g._edge_frames, starts, counts, strict=True):
        columns = {name: values[start : start + count] for name, values in frame.items()}
        if store_ids:
            columns[dgl.NID if len(frames) < types else dgl.EID] = part.arange(count).add_(start)
        frames.append(Frame(columns, count))
    return _with_frames(g, part, frames)
