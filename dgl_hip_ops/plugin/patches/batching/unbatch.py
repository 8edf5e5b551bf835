"""Taking a batch of GPU graphs apart."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import dgl
import numpy as np
import torch
from dgl.frame import Frame
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph import batching
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.patching import FAST_PATH, replaces
from dgl_hip_ops.plugin.bridge.arguments import device_graph, has_sorted_types
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.plugin.bridge.router import handles
from dgl_hip_ops.primitives.common.checks import ID_DTYPES
from dgl_hip_ops.runtime.streams import Shared

Starts = list[list[int]]  # where each graph of a batch starts and the last ends, by node type and then by edge type


def _with_starts(g: Any, take: Callable[[Starts, Tensor | None], Any]) -> Any:
    """Calls `take` with where a batch's graphs start. None leaves the call to DGL, as when the sizes do not add up.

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


@replaces(FAST_PATH, "dgl.batch:unbatch")
def unbatch(stock: Any, g: Any, node_split: Any, edge_split: Any) -> Any:
    """Splits a batch with one wait. DGL builds and checks each graph on its own, with two waits."""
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


@replaces(FAST_PATH, "dgl.batch:slice_batch")
def slice_batch(stock: Any, g: Any, gid: Any, store_ids: bool) -> Any:
    """Cuts one graph out of a batch with one wait. DGL waits twice for each type."""
    part = _with_starts(g, functools.partial(_one_graph, g, gid, store_ids)) if type(gid) is int else None
    return stock(g, gid, store_ids) if part is None else part


@handles("DGLHeteroSlice")
def slice_structure(graph: Graph, *bounds: Tensor) -> Graph:
    """Cuts one graph's structure out of a batch."""
    counts, first_nodes, sizes, first_edges = (values.tolist() for values in bounds)
    return batching.part(graph, counts, first_nodes, sizes, first_edges)
