"""Joining graphs into a batch.

Nothing is remembered of a graph, so every change to one is seen, and a worker's first epoch is as quick as any.
Most of the time goes to visiting each graph's Python objects, so the loops over graphs call no function.
"""

import itertools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, cast

import dgl
import numpy as np
import torch
from dgl import _api_internal, heterograph_index, utils
from dgl.base import is_all
from dgl.batch import _batch_feat_dicts
from dgl.frame import Column
from torch import Tensor

from dgl_hip_ops.graph import batching
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.patching import FAST_PATH, replaces
from dgl_hip_ops.plugin.bridge.arguments import device_graph
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.plugin.bridge.router import handles
from dgl_hip_ops.primitives.segment_reduce import known_totals
from dgl_hip_ops.runtime.streams import to_device
from dgl_hip_ops.runtime.tuning import JOIN_ON_ONE_THREAD_UP_TO
from dgl_hip_ops.runtime.workers import send_small_tensors_by_value


def _are_alike(graphs: Sequence[Any]) -> bool:
    """Whether all are plain DGLGraphs with the same types, and all or none are on a GPU."""
    if {*map(type, graphs)} != {dgl.DGLGraph}:
        return False
    index, nodes, edges = type(graphs[0]._graph), graphs[0]._ntypes, graphs[0]._canonical_etypes
    return all([type(g._graph) is index and g._ntypes == nodes and g._canonical_etypes == edges for g in graphs])


def _host_union(indexes: list[Any], num_edges: int) -> Any:
    """libdgl's union. It starts two teams of threads, which for a small batch takes longer than the work."""
    threads = utils.get_num_threads()
    utils.set_num_threads(1 if num_edges <= JOIN_ON_ONE_THREAD_UP_TO else threads)
    try:  # given a list of libdgl's own, neither the router nor DGL's Python looks at each item
        return heterograph_index.disjoint_union(indexes[0].metagraph, _api_internal._List(*indexes))
    finally:
        utils.set_num_threads(threads)


def _union(graphs: Sequence[Any], num_edges: int) -> Any:
    """The graphs' structures side by side, as a DGLGraph without features."""
    first, indexes = graphs[0], [g._graph for g in graphs]
    if type(first._graph) is DeviceIndex:
        index = DeviceIndex(batching.disjoint_union([index.graph for index in indexes]))
    else:
        index = _host_union(indexes, num_edges)
    return dgl.DGLGraph(index, list(first._ntypes), list(first._etypes))


def _frames_by_type(types: list[Any], by_graph: list[list[Any]]) -> dict[Any, list[Any]]:
    return {name: [frames[at] for frames in by_graph] for at, name in enumerate(types)}


def _rows(by_type: dict[Any, list[Any]]) -> dict[Any, list[int]]:
    """Each frame's number of rows. One without features need not know it, and then counts as empty."""
    return {name: [frame._num_rows or 0 for frame in frames] for name, frames in by_type.items()}


def _counted_sizes(made: Any, counts: list[int]) -> Tensor:
    sizes = torch.from_numpy(np.array(counts, made._graph.dtype))
    if (graph := device_graph(made)) is not None:
        known_totals.put(sizes := to_device(sizes, graph.device), sum(counts))
    return sizes


def _cat_sizes(made: Any, parts: list[Tensor], name: str) -> Tensor:
    if (sizes := torch.cat(parts)).is_cpu:
        return cast(Tensor, utils.prepare_tensor(made, sizes, name))
    if len(totals := [total for total in map(known_totals.get, parts) if total is not None]) == len(parts):
        known_totals.put(sizes, sum(totals))
    return sizes


def _sizes(made: Any, graphs: Sequence[Any], method: str, rows: dict[Any, list[int]]) -> dict[Any, Tensor]:
    """What `method` is to answer for the batch: the graphs' `rows` by type, unless some have sizes of their own."""
    given = [*map(attrgetter(f"_{method}"), graphs)]
    if not any(given):
        return {name: _counted_sizes(made, counts) for name, counts in rows.items()}
    sizes = {}
    for name in rows:
        parts = [own[name] if own else getattr(g, method)(name) for g, own in zip(graphs, given, strict=True)]
        sizes[name] = _cat_sizes(made, parts, f'{method}["{name}"]')
    return sizes


def _joined(frames: Sequence[Any], keys: Any) -> dict[str, Any] | None:
    """The frames' columns end to end, or None unless all frames have them, with one scheme for each."""
    by_frame, joined = [frame._columns for frame in frames], {}
    if is_all(keys) and sum(map(len, by_frame)) != len(keys := by_frame[0]) * len(frames):
        return None
    for key in keys:
        try:
            scheme = by_frame[0][key].scheme
            parts = [  # a column's `data` is a call, which only one with something pending needs
                column.storage if column.index is column.device is column.deferred_dtype is None else column.data
                for columns in by_frame
                if (column := columns[key]).scheme == scheme
            ]
        except KeyError:
            return None
        if len(parts) < len(frames):
            return None
        joined[key] = Column(torch.cat(parts))
    return joined


def _join(frames: Sequence[Any], rows: list[int], keys: Any, name: str, into: Any) -> None:
    """Concatenates the frames' features into `into`. As in DGL, a graph without rows need not have them."""
    if keys is None:
        return
    if any(rows) and not all(rows):
        frames = list(itertools.compress(frames, rows))
    joined = _joined(frames, keys)
    if joined is not None and all([column.storage.shape[0] == into._num_rows for column in joined.values()]):
        into._columns = joined
    else:  # DGL has the errors
        into.update(_batch_feat_dicts(frames, keys, name))


@replaces(FAST_PATH, "dgl.batch:batch")
def batch(stock: Any, graphs: Any, ndata: Any, edata: Any) -> Any:
    """Joins graphs, on the host or in one launch. DGL makes a dozen calls for each graph, and on a GPU a launch."""
    has_keys = all(keys is None or is_all(keys) or isinstance(keys, list) for keys in (ndata, edata))
    if not (len(graphs) and has_keys and _are_alike(graphs)):
        return stock(graphs, ndata, edata)
    nodes = _frames_by_type(graphs[0]._ntypes, [g._node_frames for g in graphs])
    edges = _frames_by_type(graphs[0]._canonical_etypes, [g._edge_frames for g in graphs])
    node_rows, edge_rows = _rows(nodes), _rows(edges)
    node_totals, edge_totals = [*map(sum, node_rows.values())], [*map(sum, edge_rows.values())]
    made = _union(graphs, sum(edge_totals))
    if node_totals + edge_totals != [frame._num_rows for frame in made._node_frames + made._edge_frames]:
        return stock(graphs, ndata, edata)
    made._batch_num_nodes = _sizes(made, graphs, "batch_num_nodes", node_rows)
    made._batch_num_edges = _sizes(made, graphs, "batch_num_edges", edge_rows)
    for name, into in zip(nodes, made._node_frames, strict=True):
        _join(nodes[name], node_rows[name], ndata, f'nodes["{name}"].data', into)
    for name, into in zip(edges, made._edge_frames, strict=True):
        _join(edges[name], edge_rows[name], edata, f"edges[{name}].data", into)
    send_small_tensors_by_value()
    return made


@handles("DGLHeteroDisjointUnion_v2")
def join_structures(meta: Any, graphs: list[Graph]) -> Graph:
    """Joins the graphs' structures into one."""
    return batching.disjoint_union(graphs)
