"""Joining GPU graphs into a batch, and taking one apart."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import dgl
import numpy as np
import torch
from dgl.base import is_all
from dgl.batch import _batch_feat_dicts
from dgl.frame import Frame
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph import batching
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.operators.common.checks import ID_DTYPES
from dgl_hip_ops.operators.segment_reduce import known_totals
from dgl_hip_ops.plugin.arguments import device_graph, has_sorted_types
from dgl_hip_ops.plugin.index import DeviceIndex
from dgl_hip_ops.plugin.registry import overrides
from dgl_hip_ops.runtime.streams import Shared, to_device

Starts = list[list[int]]  # where each graph of a batch starts and the last ends, by node type and then by edge type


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


def _with_starts(g: Any, take: Callable[[Starts, Tensor | None], Any]) -> Any:
    """What `take` makes of a batch's starts. None leaves the call to DGL, as if the sizes do not add up.

    A batch is sliced many times, so they are remembered. `take` then gets how far the sizes have drifted since, and
    refuses any drift in the wait that it makes anyway.
    """
    if (graph := device_graph(g)) is None or g.is_block:
        return None
    by_type = [*map(g.batch_num_nodes, g.ntypes), *map(g.batch_num_edges, g.canonical_etypes)]
    if len({(sizes.shape, sizes.device) for sizes in by_type}) > 1 or by_type[0].dim() != 1:
        return None
    sizes = torch.stack(by_type)
    if sizes.dtype not in ID_DTYPES or not sizes.numel():
        return None
    known, starts = graph.derived.get("starts", (None, None))
    if known is not None and sizes.device == graph.device and (before := known.get()).shape == sizes.shape:
        with contextlib.suppress(InputError):  # the sizes as they are now decide whether that is an error
            if (taken := take(starts, (sizes - before).view(-1))) is not None:
                return taken
    counts = sizes.tolist()
    starts = [list(itertools.accumulate(row, initial=0)) for row in counts]
    totals = [frame._num_rows for frame in g._node_frames + g._edge_frames]
    if min(map(min, counts)) < 0 or [row[-1] for row in starts] != totals:
        return None
    if sizes.device == graph.device:
        graph.derived["starts"] = Shared(sizes, graph.device), starts
    return take(starts, None)


def _with_frames(g: Any, graph: Graph, frames: Sequence[Any]) -> Any:
    types = len(graph.num_nodes)
    return dgl.DGLGraph(DeviceIndex(graph), g.ntypes, g.etypes, frames[:types], frames[types:])


def _split(frame: Any, counts: list[int]) -> list[Any]:
    parts = {name: values.split_with_sizes(counts) for name, values in frame.items()}
    return [Frame({name: views[at] for name, views in parts.items()}, count) for at, count in enumerate(counts)]


def _all_graphs(g: Any, starts: Starts, drift: Tensor | None) -> list[Any]:
    counts, types = np.diff(starts).tolist(), len(g.ntypes)
    parts = batching.split(g._graph.graph, counts[:types], counts[types:], drift)
    frames = map(_split, g._node_frames + g._edge_frames, counts)
    return [_with_frames(g, part, of_part) for part, *of_part in zip(parts, *frames, strict=True)]


@overrides("dgl.batch:unbatch")
def unbatch(stock: Any, g: Any, node_split: Any, edge_split: Any) -> Any:
    """DGL's builds and checks each graph on its own, with two waits."""
    is_usual = node_split is None and edge_split is None and device_graph(g) is not None and has_sorted_types(g)
    graphs = _with_starts(g, functools.partial(_all_graphs, g)) if is_usual else None
    return stock(g, node_split, edge_split) if graphs is None else graphs


def _one_graph(g: Any, gid: int, store_ids: bool, rows: Starts, drift: Tensor | None) -> Any:
    if not 0 <= gid < len(rows[0]) - 1:
        return None
    starts, counts, types = [row[gid] for row in rows], [row[gid + 1] - row[gid] for row in rows], len(g.ntypes)
    part = batching.part(g._graph.graph, counts[:types], starts[:types], counts[types:], starts[types:], drift)
    frames: list[Any] = []
    for frame, start, count in zip(g._node_frames + g._edge_frames, starts, counts, strict=True):
        columns = {name: values[start : start + count] for name, values in frame.items()}
        if store_ids:
            columns[dgl.NID if len(frames) < types else dgl.EID] = part.arange(count).add_(start)
        frames.append(Frame(columns, count))
    return _with_frames(g, part, frames)


@overrides("dgl.batch:slice_batch")
def slice_batch(stock: Any, g: Any, gid: Any, store_ids: bool) -> Any:
    """DGL's waits twice for each type, in every call."""
    part = _with_starts(g, functools.partial(_one_graph, g, gid, store_ids)) if type(gid) is int else None
    return stock(g, gid, store_ids) if part is None else part
