"""Putting features on a GPU graph and reading them, which each layer does at every step."""

import contextlib
from collections.abc import Iterator
from typing import Any

from dgl.base import ALL
from dgl.frame import Column, LazyFeature, Scheme
from torch import Tensor

from dgl_hip_ops.features.rows import is_quicker_than_torch
from dgl_hip_ops.patching import FAST_PATH, replaces
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.plugin.bridge.results import frame_like
from dgl_hip_ops.primitives.gather_rows import ON_DEVICE, gather_rows


def _clone(frame: Any) -> Any:
    columns = {name: kept if isinstance(kept, LazyFeature) else kept.clone() for name, kept in frame._columns.items()}
    return frame_like(frame, columns, frame._num_rows)


@contextlib.contextmanager
def _scope(g: Any) -> Iterator[None]:
    outer = g._node_frames, g._edge_frames
    g._node_frames, g._edge_frames = list(map(_clone, g._node_frames)), list(map(_clone, g._edge_frames))
    try:
        yield
    finally:
        g._node_frames, g._edge_frames = outer


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.local_scope", traceable=True)
def local_scope(stock: Any, g: Any) -> Any:
    """Gives a graph copies of its frames within a `with` block. DGL checks every column again."""
    return _scope(g) if type(g._graph) is DeviceIndex else stock(g)


def _was_stored(index: Any, frame: Any, ids: Any, data: Any) -> bool:
    """Stores one whole feature that fits, and returns whether it did. DGL does the rest, and has the errors."""
    if type(index) is not DeviceIndex or ids is not ALL or type(data) is not dict or len(data) != 1:
        return False
    ((name, values),) = data.items()
    if not isinstance(values, Tensor) or values.device != index.graph.device:
        return False
    shape = tuple(values.shape)
    if shape[:1] != (frame._num_rows,):
        return False
    frame._columns[name] = Column(values, Scheme(shape[1:], values.dtype))
    return True


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph._set_n_repr", traceable=True)
def set_node_features(stock: Any, g: Any, ntid: int, u: Any, data: Any) -> None:
    """Stores a node feature. DGL checks the feature's device and length twice, through several calls."""
    if not _was_stored(g._graph, g._node_frames[ntid], u, data):
        stock(g, ntid, u, data)


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph._set_e_repr", traceable=True)
def set_edge_features(stock: Any, g: Any, etid: int, edges: Any, data: Any) -> None:
    """Stores an edge feature. DGL checks the feature's device and length twice, through several calls."""
    if not _was_stored(g._graph, g._edge_frames[etid], edges, data):
        stock(g, etid, edges, data)


@replaces(FAST_PATH, "dgl.backend:gather_row", traceable=True)
def gather_feature(stock: Any, table: Any, ids: Any) -> Any:
    """Gathers a block's feature from its parent's. With 100 features a row, torch's kernel takes twice as long."""
    return gather_rows(table, ids, ON_DEVICE) if is_quicker_than_torch(table, ids) else stock(table, ids)


@replaces(FAST_PATH, "dgl.storages.pytorch_tensor:_fetch_cuda")
def fetch_feature(stock: Any, ids: Any, table: Any, device: Any, **options: Any) -> Any:
    """Gathers a feature that a loader prefetches. With 100 features a row, torch's kernel takes twice as long."""
    if is_quicker_than_torch(table, ids):
        return gather_rows(table, ids, ON_DEVICE).to(device, **options)
    return stock(ids, table, device, **options)
