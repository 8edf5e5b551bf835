"""dgl_hip_ops.capture, and what a replay needs to know of DGL's graphs."""

import functools
import sys
import types
import weakref
from collections.abc import Callable, Hashable, MutableSet
from typing import Any, TypeVar

import dgl
import torch
from dgl.frame import Column, Frame
from dgl.udf import EdgeBatch, NodeBatch
from torch import Tensor

from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.plugin.bridge.edge_batch import AllEdges
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.replay.causes import cause
from dgl_hip_ops.replay.replayer import Replayer

Model = TypeVar("Model", bound=torch.nn.Module)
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

    def __init__(self) -> None:
        self.read: set[Hashable] = set()
        self.held: MutableSet[Any] = weakref.WeakSet()

    def size_methods(self) -> list[tuple[type, str]]:
        found = [(dgl.DGLGraph, f"{start}_{what}") for start in ("num", "number_of") for what in _COUNTED]
        found += [(kind, "batch_size") for kind in (dgl.DGLGraph, NodeBatch, EdgeBatch, AllEdges)]
        sparse = sys.modules.get("dgl.sparse.sparse_matrix")
        return found + [(sparse.SparseMatrix, name) for name in ("shape", "nnz") if sparse]

    def attributes(self, g: Any) -> tuple[Any, ...]:
        kept = [item for item in vars(g).items() if not item[0].endswith("_frames")]
        return g._graph.graph, *kept

    def split(self, g: Any) -> tuple[Any, Graph, list[Tensor], list[Tensor]]:
        if type(g._graph) is not DeviceIndex:
            raise cause("is given a graph on the CPU", "Move it to the GPU first", "")
        graph, frames = g._graph.graph, g._node_frames + g._edge_frames
        lengths: list[Tensor] = []
        names = tuple([tuple(frame._columns) for frame in frames])
        read = tuple([(at, name) for at, row in enumerate(names) for name in row if (at, name) in self.read])
        if _BATCH_SIZES in self.read and not g.is_block:
            if not (g._batch_num_nodes and g._batch_num_edges):  # DGL then makes it a batch of one
                g.batch_num_nodes(g._ntypes[0])
                g.batch_num_edges(g._canonical_etypes[0])
            lengths += map(g._batch_num_nodes.get, g._ntypes)
            lengths += map(g._batch_num_edges.get, g._canonical_etypes)
        schema = (type(g), tuple(g._ntypes), tuple(g._etypes), len(vars(g)), names, read)
        return schema, graph, lengths, [frames[at][name] for at, name in read]

    def shell(self, g: Any) -> Any:
        if foreign := vars(g).keys() - vars(dgl.graph(([], []))).keys():
            raise cause(f"is given a graph with the attribute {min(foreign)}", "Pass that as an argument", "")
        initializers = [(frame._initializers, frame._default_initializer) for frame in g._node_frames + g._edge_frames]
        return {name: None if name in _CONTENT else value for name, value in vars(g).items()}, initializers

    def join(self, shell: Any, schema: Any, graph: Graph, lengths: list[Tensor], features: list[Tensor]) -> Any:
        (attributes, initializers), (kind, ntypes, *_, names, read) = shell, schema
        given, frames = dict(zip(read, features, strict=True)), []
        for at, rows in enumerate((*graph.num_nodes, *(relation.num_edges for relation in graph.relations))):
            frames.append(frame := Frame(num_rows=rows))
            frame._initializers, frame._default_initializer = initializers[at]
            frame._columns = {
                name: Column(given[at, name]) if (at, name) in given else _Unread((at, name), rows, self.read)
                for name in names[at]
            }
        g, count = kind.__new__(kind), len(ntypes)
        vars(g).update(attributes, _graph=DeviceIndex(graph), _node_frames=frames[:count], _edge_frames=frames[count:])
        unread = _Unread(_BATCH_SIZES, 1, self.read)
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


@functools.cache
def _captured_class(kind: Any) -> type:
    """A subclass whose `forward` is kept apart from the attributes, which it shares with the plain model."""

    @functools.wraps(kind.forward)
    def replaying(captured: Any, /, *args: Any, **kwargs: Any) -> Any:
        return captured._replayer(*args, **kwargs)

    def forward(captured: Any) -> Callable[..., Any]:
        """The replaying method, or a wrapper that replaced it. A model made by the class, such as a slice, is plain."""
        if (wrapper := _slot(captured, "_forward")) is not None:
            return wrapper
        return types.MethodType(replaying if replayer_of(captured) else kind.forward, captured)

    def reduce(captured: Any, _: int) -> tuple[Any, ...]:
        plain = object.__new__(kind)
        object.__setattr__(plain, "__dict__", vars(captured))
        return capture, (replayer.model if (replayer := replayer_of(captured)) else plain,)

    members = {
        "__slots__": ("_replayer", "_forward"),
        "__module__": kind.__module__,
        "forward": property(forward, lambda captured, wrapper: object.__setattr__(captured, "_forward", wrapper)),
        "__reduce_ex__": reduce,
    }
    return type(kind)(kind.__name__, (kind,), members)


def _slot(captured: Any, name: str) -> Any:
    try:
        return object.__getattribute__(captured, name)
    except AttributeError:
        return None


def replayer_of(model: torch.nn.Module) -> Replayer | None:
    """The model's replayer, or None unless it came from `capture`."""
    return _slot(model, "_replayer")


def capture(model: Model) -> Model:
    """The same model, which on a GPU records its forward and backward passes and then replays them.

    It shares every attribute with `model`, which stays as it was. Where a replay would not give the model's own
    results it warns once and runs plainly. docs/capture.md says when.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"capture takes a torch.nn.Module, but got a {type(model).__name__}")
    if replayer_of(model) is not None:
        return model
    kind: Any = type(model)
    captured: Model = object.__new__(_captured_class(kind))
    object.__setattr__(captured, "__dict__", vars(model))
    object.__setattr__(
        captured, "_replayer", Replayer(model, lambda *args, **kwargs: model.forward(*args, **kwargs), DglGraphs())
    )
    object.__setattr__(captured, "_forward", None)
    return captured
