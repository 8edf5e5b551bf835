"""Builds the DGLGraphs that GPU operators return, with their parent's features attached lazily."""

from collections.abc import Sequence
from typing import Any

import dgl
import torch
from dgl.frame import Column, Frame, Scheme
from dgl.heterograph import DGLBlock
from torch import Tensor

from dgl_hip_ops.features.rows import LIMITS
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.graph.subgraphs import Subgraph
from dgl_hip_ops.plugin.bridge.arrays import handed_out
from dgl_hip_ops.plugin.bridge.index import DeviceIndex

_ID_SCHEMES = {dtype: Scheme((), dtype) for dtype in (torch.int32, torch.int64)}
_MAX_SCHEMAS = 256
_block_attributes: dict[object, dict[str, Any]] = {}


def frame_like(frame: Any, columns: dict[str, Any], rows: int) -> Any:
    """A frame with the initializers of `frame`, and these columns, which are not checked."""
    made = Frame.__new__(Frame)
    made._columns, made._num_rows = columns, rows
    made._initializers, made._default_initializer = frame._initializers, frame._default_initializer
    return made


def subframes(g: Any, frames: Sequence[Any], ids: Sequence[Tensor], key: str) -> list[Any]:
    """The rows `ids` of each frame, fetched lazily, with the ids as column `key`. DGL also copies and checks."""
    found, is_pinned = [], type(g._graph) is not DeviceIndex
    for frame, rows in zip(frames, ids, strict=True):
        columns = {}
        if frame._columns:
            LIMITS.put(rows, frame._num_rows)  # so our kernels may read its features, with no wait for a check
        for name, column in frame._columns.items():
            columns[name] = column.subcolumn(rows).to(rows.device) if is_pinned else column.subcolumn(rows)
        columns[key] = Column(rows, _ID_SCHEMES[rows.dtype])
        found.append(frame_like(frame, columns, rows.numel()))
    return found


def subgraph(g: Any, part: Subgraph, store_ids: bool) -> Any:
    """The DGLGraph of a part of a GPU graph, with the features of its nodes and edges."""

    def rows(frames: Sequence[Any], ids: Sequence[Tensor], key: str) -> list[Any]:
        return subframes(g, frames, ids, key) if store_ids else list(map(Frame.subframe, frames, ids))

    nodes = part.induced_nodes
    node_frames = rows(g._node_frames, nodes, dgl.NID) if nodes else [frame.clone() for frame in g._node_frames]
    edge_frames = rows(g._edge_frames, part.induced_edges, dgl.EID)
    return dgl.DGLGraph(DeviceIndex(part.graph), g.ntypes, g.etypes, node_frames, edge_frames)


def block(
    g: Any, graph: Graph, src_nodes: Sequence[Tensor], dst_nodes: Sequence[Tensor], edge_ids: Sequence[Tensor]
) -> Any:
    """The DGLBlock of `graph`, whose nodes and edges have these ids in g, one tensor for each type."""
    # The names and maps of a block depend on its types alone, so they are worked out once.
    index, schema = DeviceIndex(graph), (tuple(g._ntypes), tuple(g._etypes), graph.endpoints)
    if (attributes := _block_attributes.get(schema)) is None:
        if len(_block_attributes) >= _MAX_SCHEMAS:
            _block_attributes.clear()
        attributes = _block_attributes[schema] = vars(DGLBlock(index, (g.ntypes, g.ntypes), g.etypes)) | {
            "_graph": None
        }
    result = DGLBlock.__new__(DGLBlock)
    vars(result).update(
        attributes,
        _graph=index,
        _node_frames=subframes(g, g._node_frames * 2, [*src_nodes, *dst_nodes], dgl.NID),
        _edge_frames=subframes(g, g._edge_frames, edge_ids, dgl.EID),
    )
    return result


def frontier(g: Any, part: Subgraph, copy_ndata: bool, copy_edata: bool, only_ids: bool, output_device: Any) -> Any:
    """The sampled edges with all of g's nodes. With `only_ids`, as DistDGL asks, the edge ids are its only feature."""
    node_frames = edge_frames = None
    if copy_ndata and not only_ids:
        is_pinned = type(g._graph) is not DeviceIndex
        node_frames = [frame.to(part.graph.device) if is_pinned else frame.clone() for frame in g._node_frames]
    edge_ids = list(map(handed_out, part.induced_edges))
    if only_ids:
        edge_frames = [Frame({dgl.EID: ids}) for ids in edge_ids]
    elif copy_edata:
        edge_frames = subframes(g, g._edge_frames, edge_ids, dgl.EID)
    return dgl.DGLGraph(DeviceIndex(part.graph), g.ntypes, g.etypes, node_frames, edge_frames).to(output_device)
