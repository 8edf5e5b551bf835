"""Takes a model's arguments or results apart into tensors, graphs and a hashable structure, and puts them together."""

import dataclasses
import enum
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.primitives.common.sparse import DST
from dgl_hip_ops.replay.causes import cause
from dgl_hip_ops.replay.formulas import Formula, Questionnaire
from dgl_hip_ops.replay.libraries import Count, GraphLibrary, Usage, library_of
from dgl_hip_ops.replay.sizes import Size

CONSTANTS = (type(None), bool, int, float, str, bytes, enum.Enum, torch.dtype, torch.device)


class GraphSpec(NamedTuple):
    """All of a library's graph but its sizes and values."""

    library: GraphLibrary
    schema: Hashable
    graph: int | None  # the index of its Graph in the batch, if it has one
    layout: Hashable  # of that Graph
    features: tuple[Any, ...]  # a nest for each


@dataclasses.dataclass(frozen=True)
class HeldGraph:
    """A graph that the model holds too. It equals only itself."""

    identity: int
    graph: Any = dataclasses.field(compare=False)


def is_edge_list(x: Tensor) -> bool:
    """Whether the tensor is (2, n) integers, as PyG's `edge_index` is. Then n may vary, and else only the rows."""
    return x.ndim == 2 and x.shape[0] == 2 and x.dtype in (torch.int64, torch.int32)


def refuse_wrappers(tensors: Sequence[Tensor]) -> None:
    """Raises for a tensor that keeps its values in others, as PyG's EdgeIndex does. No rule would see those."""
    for kind in set(map(type, tensors)):
        if hasattr(kind, "__tensor_flatten__"):
            raise cause(f"uses a tensor of class {kind.__name__}", "Use a plain tensor")


class Batch:
    """The tensors and graphs in a nest of tuples, lists and dicts. One that occurs twice is listed once."""

    def __init__(self, value: Any, usage: Usage) -> None:
        self.tensors: list[Tensor] = []
        self.dims: list[int] = []  # for each tensor, the dimension that may vary
        self.graphs: list[Graph] = []
        self.lengths: list[tuple[int, ...]] = []  # for each Graph, the tensors that have the sizes of its members
        self.wrappers: list[Any] = []  # the graphs as they were given
        self.specs: list[GraphSpec] = []  # for each of those
        self.answers: dict[Formula, tuple[type, int]] = {}  # each is a nest of one tensor or count
        self.usage = usage
        self._rows: list[int] = []
        self._counts: list[int] = []
        self._indices: dict[int, int] = {}
        self._kinds: list[Hashable] = []
        self.nest = self._flatten(value)
        self.structure = (self.nest, tuple(self._kinds), tuple(self.specs))
        self._list_sizes()
        self.volume = sum(self.sizes)  # without any answers

    def _list_sizes(self) -> None:
        """Sets `sizes`: each tensor's length; each Graph's nodes by type and edges by relation; and the counts."""
        self.sizes = sizes = self._rows.copy()
        for graph in self.graphs:
            sizes += graph.num_nodes
            sizes += [relation.num_edges for relation in graph.relations]
        self.first_count = len(sizes)
        sizes += self._counts

    def answer(self, questionnaire: Questionnaire) -> bool:
        """Adds the answers to its tensors and sizes, which waits for the GPU. Returns whether each question has one."""
        if (found := questionnaire.answers(self.tensors)) is None:
            return False
        self.answers = dict(zip(found, map(self._flatten, found.values()), strict=True))
        self._list_sizes()
        return True

    def _flatten(self, value: Any) -> tuple[Any, ...]:
        kind = type(value)
        if isinstance(value, Tensor):
            return Tensor, self._add_tensor(value, int(is_edge_list(value)))
        if kind is tuple or kind is list or (isinstance(value, tuple) and hasattr(kind, "_make")):
            return kind, tuple(map(self._flatten, value))
        if kind is dict or kind is OrderedDict:
            return kind, tuple(map(self._flatten, value.values())), tuple(value)
        if kind is Count:
            self._counts.append(int(value))
            return Count, len(self._counts) - 1
        if isinstance(value, CONSTANTS) and not isinstance(value, Size):
            return None, value, kind
        if library := library_of(value):
            is_held = id(value) in self.usage.held
            return (HeldGraph, HeldGraph(id(value), value)) if is_held else (Graph, self._add_graph(value, library))
        what = "returns a size" if isinstance(value, Size) else f"takes or returns a {kind.__name__}"
        raise cause(what, "Use tensors, graphs, numbers, strings, and tuples, lists and dicts of them", "")

    def _add_tensor(self, tensor: Tensor, dim: int = 0) -> int:
        index = self._indices.setdefault(id(tensor), len(self.tensors))
        if index == len(self.tensors):
            shape = tuple(tensor.shape)
            self.tensors.append(tensor)
            self.dims.append(dim)
            self._rows.append(shape[dim] if shape else -1)
            self._kinds.append(
                (None if dim else shape[1:], tensor.dtype, tensor.device, tensor.layout, tensor.requires_grad)
            )
        return index

    def _add_graph(self, g: Any, library: GraphLibrary) -> int:
        if id(g) not in self._indices:
            schema, graph, lengths, features = library.split(g, self.usage.read)
            if graph is None:
                spec = GraphSpec(library, schema, None, None, tuple(map(self._flatten, features)))
            else:
                # For each relation: whether it came as a CSC, and as one without edge ids.
                formats = [
                    (is_csc := x.was_given(DST), is_csc and x.csr(DST).edge_ids is None) for x in graph.relations
                ]
                self.lengths.append(tuple(map(self._add_tensor, lengths)))
                layout = (graph.endpoints, graph.id_dtype, graph.device, graph.allowed, self.lengths[-1], *formats)
                nests = tuple([(Tensor, self._add_tensor(x)) for x in features])
                spec = GraphSpec(library, schema, len(self.graphs), layout, nests)
                self.graphs.append(graph)
            self._indices[id(g)] = len(self.wrappers)
            self.specs.append(spec)
            self.wrappers.append(g)
        return self._indices[id(g)]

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
        pairs = zip(self.lengths, self.positions(), strict=True)
        return {
            at: total for lengths, (nodes, edges) in pairs for at, total in zip(lengths, (*nodes, *edges), strict=False)
        }


def unflatten(nest: Any, tensors: Sequence[Tensor], wrappers: Sequence[Any] = (), counts: Sequence[Any] = ()) -> Any:
    """A batch's nest, with these tensors, graphs and counts in it."""
    kind, content = nest[:2]
    if kind is Tensor:
        return tensors[content]
    if kind is Graph or kind is Count:
        return (wrappers if kind is Graph else counts)[content]
    if kind is None or kind is HeldGraph:
        return content if kind is None else content.graph
    items = [unflatten(item, tensors, wrappers, counts) for item in content]
    if issubclass(kind, dict):
        return kind(zip(nest[2], items, strict=True))
    return getattr(kind, "_make", kind)(items)


def what_differs(old: Any, new: Any) -> str | None:
    """Names a part in which the structures of two calls' (args, kwargs) differ. None if it is in no constant."""

    def parts(structure: Any) -> dict[str, Any]:
        (_, ((_, args), (_, values, names))), _, specs = structure
        found = {
            f"a graph's {name}": nest
            for spec in specs
            for name, nest in zip(spec.library.feature_names(spec.schema), spec.features, strict=True)
        }
        found |= {f"argument {number}": nest for number, nest in enumerate(args, 1)}
        return found | {f"the argument {name}": nest for name, nest in zip(names, values, strict=True)}

    before = parts(old)
    return next((name for name, nest in parts(new).items() if before.get(name, nest) != nest), None)
