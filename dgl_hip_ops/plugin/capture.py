"""What a replay needs to know of DGL's graphs."""

import sys
import types
from collections.abc import Hashable
from typing import Any

import dgl
import torch
from dgl.frame import Column, Frame
from dgl.udf import EdgeBatch, NodeBatch
from torch import Tensor

from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.plugin.bridge.edge_batch import AllEdges
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.replay.causes import cause

Feature = tuple[int, str]  # a frame, counting those of the nodes and then those of the edges, and a name in it

_BATCH_SIZES = (-1, "batch_num_nodes")  # they too are copied only once they have been read
_COUNTED = ("nodes", "src_nodes", "dst_nodes", "edges")
_CONTENT = {"_graph", "_node_frames", "_edge_frames", "_batch_num_nodes", "_batch_num_edges"}


class _Unread(Column):
    """Holds the place of a feature that the model has not been seen to read. A block has all of its parent's."""

    def __init__(self, feature: Feature, rows: int, read: set[Hashable]) -> None:
        self._feature, self._rows, self._read = feature, rows, read

    def __getattr__(self, name: str) -> Any:
        self._read.add(self._feature)
        raise cause(f"reads the feature {self._feature[1]!r} only in some batches", "Pass it as an argument")

    def __len__(self) -> int:
        return self._rows

    def clone(self) -> "_Unread":
        return self

    def subcolumn(self, rows: Tensor) -> "_Unread":
        return _Unread(self._feature, len(rows), self._read)


class DglGraphs:
    """Takes DGLGraphs apart and puts them together for a replay. GraphLibrary describes the methods."""

    graph_class = dgl.DGLGraph
    has_bare_edges = False

    def size_methods(self) -> list[tuple[type, str]]:
        found = [(dgl.DGLGraph, f"{start}_{what}") for start in ("num", "number_of") for what in _COUNTED]
        found += [(kind, "batch_size") for kind in (dgl.DGLGraph, NodeBatch, EdgeBatch, AllEdges)]
        sparse = sys.modules.get("dgl.sparse.sparse_matrix")
        return found + [(sparse.SparseMatrix, name) for name in ("shape", "nnz") if sparse]

    def counting_modules(self) -> list[types.ModuleType]:
        return []

    def devices(self, g: Any) -> list[torch.device]:
        return [g.device]

    def feature_names(self, schema: Any) -> list[str]:
        return [name for _, name in schema[-1]]

    def attributes(self, g: Any) -> tuple[Any, ...]:
        kept = [item for item in vars(g).items() if not item[0].endswith("_frames")]
        return g._graph.graph, *kept

    def split(self, g: Any, read: set[Hashable]) -> tuple[Any, Graph, list[Tensor], list[Tensor]]:
        if type(g._graph) is not DeviceIndex:
            raise cause("is given a graph on the CPU", "Move it to the GPU first", "")
        graph, frames = g._graph.graph, g._node_frames + g._edge_frames
        lengths: list[Tensor] = []
        names = tuple([tuple(frame._columns) for frame in frames])
        copied = tuple([(at, name) for at, row in enumerate(names) for name in row if (at, name) in read])
        if _BATCH_SIZES in read and not g.is_block:
            if not (g._batch_num_nodes and g._batch_num_edges):  # DGL then makes it a batch of one
                g.batch_num_nodes(g._ntypes[0])
                g.batch_num_edges(g._canonical_etypes[0])
            lengths += map(g._batch_num_nodes.get, g._ntypes)
            lengths += map(g._batch_num_edges.get, g._canonical_etypes)
        schema = (type(g), tuple(g._ntypes), tuple(g._etypes), len(vars(g)), names, copied)
        return schema, graph, lengths, [frames[at][name] for at, name in copied]

    def shell(self, g: Any) -> Any:
        if foreign := vars(g).keys() - vars(dgl.graph(([], []))).keys():
            raise cause(f"is given a graph with the attribute {min(foreign)}", "Pass that as an argument", "")
        initializers = [(frame._initializers, frame._default_initializer) for frame in g._node_frames + g._edge_frames]
        return {name: None if name in _CONTENT else value for name, value in vars(g).items()}, initializers

    def join(
        self, shell: Any, schema: Any, graph: Graph, lengths: list[Tensor], features: list[Tensor], read: set[Hashable]
    ) -> Any:
        (attributes, initializers), (kind, ntypes, *_, names, copied) = shell, schema
        given, frames = dict(zip(copied, features, strict=True)), []
        for at, rows in enumerate((*graph.num_nodes, *(relation.num_edges for relation in graph.relations))):
            frames.append(frame := Frame(num_rows=rows))
            frame._initializers, frame._default_initializer = initializers[at]
            frame._columns = {
                name: Column(given[at, name]) if (at, name) in given else _Unread((at, name), rows, read)
                for name in names[at]
            }
        g, count = kind.__new__(kind), len(ntypes)
        vars(g).update(attributes, _graph=DeviceIndex(graph), _node_frames=frames[:count], _edge_frames=frames[count:])
        unread = _Unread(_BATCH_SIZES, 1, read)
        g._batch_num_nodes = dict(zip(ntypes, lengths[:count], strict=False)) or unread
        g._batch_num_edges = dict(zip(g._canonical_etypes, lengths[count:], strict=False)) or unread
        return g

    def features(self, g: Any) -> dict[Hashable, Any]:
        return {
            (at, name): column if isinstance(column, _Unread) else column.data
            for at, frame in enumerate(g._node_frames + g._edge_frames)
            for name, column in frame._columns.items()
        }

    def write(self, g: Any, feature: Feature, values: Tensor | None) -> None:
        columns = (g._node_frames + g._edge_frames)[feature[0]]._columns
        if values is None:
            del columns[feature[1]]
        else:
            columns[feature[1]] = Column(values)


LIBRARY = DglGraphs()
