"""Takes a model's arguments or results apart into tensors, graphs and a hashable structure, and puts them together."""

import enum
from collections import OrderedDict
from collections.abc import Hashable, MutableSet, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.primitives.common.sparse import DST
from dgl_hip_ops.replay.causes import cause
from dgl_hip_ops.replay.sizes import Size

CONSTANTS = (type(None), bool, int, float, str, bytes, enum.Enum, torch.dtype, torch.device)


class GraphLibrary(Protocol):
    """What has to be known of the class that wraps a Graph with its features."""

    graph_class: type
    read: set[Hashable]  # the features that the model has been seen to read. No others are copied.
    held: MutableSet[Any]  # the graphs that the model holds too. It may tell them by identity, so they are its state.

    def size_methods(self) -> list[tuple[type, str]]:
        """The methods and properties that tell a graph's sizes."""

    def split(self, g: Any) -> tuple[Hashable, Graph, list[Tensor], list[Tensor]]:
        """Splits g into schema, Graph, a batch's sizes by node type and relation, and features.

        The last two hold only what is in `read`.
        """

    def attributes(self, g: Any) -> tuple[Any, ...]:
        """All that g holds but its features, to tell whether a model has changed that."""

    def shell(self, g: Any) -> Any:
        """What `join` needs of g besides the schema. It keeps no tensor alive."""

    def join(self, shell: Any, schema: Any, graph: Graph, lengths: list[Tensor], features: list[Tensor]) -> Any:
        """Rebuilds a graph from the parts of `split`. Reading any other feature adds it to `read`, and raises."""

    def features(self, g: Any) -> dict[Hashable, Any]:
        """Each feature of a graph that `join` made: a tensor, or a placeholder."""

    def write(self, g: Any, feature: Any, values: Tensor | None) -> None:
        """Sets that feature, or given None removes it."""


class GraphSpec(NamedTuple):
    """All of a graph but its sizes and values. Tensors are given by their index in the batch."""

    schema: Hashable
    layout: Hashable
    formats: tuple[tuple[bool, bool], ...]  # for each relation: whether it came as a CSC, and one without edge ids
    lengths: tuple[int, ...]
    features: tuple[int, ...]


class Batch:
    """The tensors and graphs in a nest of tuples, lists and dicts. One that occurs twice is listed once."""

    def __init__(self, value: Any, library: GraphLibrary) -> None:
        self.tensors: list[Tensor] = []
        self.graphs: list[Graph] = []
        self.wrappers: list[Any] = []  # the graphs as they were given
        self.sizes: list[int] = []  # each tensor's rows; then each graph's nodes by type and edges by relation
        self.specs: list[GraphSpec] = []
        self.library = library
        self._indices: dict[int, int] = {}
        self._kinds: list[Hashable] = []
        self.nest = self._flatten(value)
        for graph in self.graphs:
            self.sizes += graph.num_nodes
            self.sizes += [relation.num_edges for relation in graph.relations]
        self.structure = (self.nest, tuple(self._kinds), tuple(self.specs))

    def _flatten(self, value: Any) -> tuple[Any, ...]:
        kind = type(value)
        if isinstance(value, Tensor):
            return Tensor, self._add_tensor(value)
        if kind is tuple or kind is list or (isinstance(value, tuple) and hasattr(kind, "_make")):
            return kind, tuple(map(self._flatten, value))
        if kind is dict or kind is OrderedDict:
            return kind, tuple(map(self._flatten, value.values())), tuple(value)
        if isinstance(value, self.library.graph_class):
            return (None, value, kind) if value in self.library.held else (Graph, self._add_graph(value))
        if isinstance(value, CONSTANTS) and not isinstance(value, Size):
            return None, value, kind
        what = "returns a size" if isinstance(value, Size) else f"takes or returns a {kind.__name__}"
        raise cause(what, "Use tensors, graphs, numbers, strings, and tuples, lists and dicts of them", "")

    def _add_tensor(self, tensor: Tensor) -> int:
        index = self._indices.setdefault(id(tensor), len(self.tensors))
        if index == len(self.tensors):
            shape = tuple(tensor.shape)
            self.tensors.append(tensor)
            self.sizes.append(shape[0] if shape else -1)
            self._kinds.append((shape[1:], tensor.dtype, tensor.device, tensor.layout, tensor.requires_grad))
        return index

    def _add_graph(self, g: Any) -> int:
        index = self._indices.setdefault(id(g), len(self.graphs))
        if index == len(self.graphs):
            schema, graph, lengths, features = self.library.split(g)
            layout = (graph.endpoints, graph.id_dtype, graph.device, graph.allowed)
            formats = tuple(
                [(is_csc := x.was_given(DST), is_csc and x.csr(DST).edge_ids is None) for x in graph.relations]
            )
            indices = tuple(map(self._add_tensor, lengths)), tuple(map(self._add_tensor, features))
            self.specs.append(GraphSpec(schema, layout, formats, *indices))
            self.graphs.append(graph)
            self.wrappers.append(g)
        return index

    def positions(self) -> list[tuple[range, range]]:
        """Where each graph's numbers of nodes and of edges are in `sizes`."""
        found, end = [], len(self.tensors)
        for graph in self.graphs:
            nodes = range(end, end + len(graph.num_nodes))
            end = nodes.stop + len(graph.relations)
            found.append((nodes, range(nodes.stop, end)))
        return found

    def totals(self) -> dict[int, int]:
        """Maps each tensor that holds the sizes of a batch's graphs to the position of their sum."""
        pairs = zip(self.specs, self.positions(), strict=True)
        return {
            at: total
            for spec, (nodes, edges) in pairs
            for at, total in zip(spec.lengths, (*nodes, *edges), strict=False)
        }


def unflatten(nest: Any, tensors: Sequence[Tensor], wrappers: Sequence[Any] = ()) -> Any:
    """A batch's nest, with these tensors and graphs in it."""
    kind, content = nest[:2]
    if kind is Tensor or kind is Graph:
        return (tensors if kind is Tensor else wrappers)[content]
    if kind is None:
        return content
    items = [unflatten(item, tensors, wrappers) for item in content]
    if issubclass(kind, dict):
        return kind(zip(nest[2], items, strict=True))
    return getattr(kind, "_make", kind)(items)
