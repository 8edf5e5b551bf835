"""What a replay needs to know of a library's graphs, such as DGL's DGLGraph or PyG's Data."""

import dataclasses
import functools
import importlib
import types
import weakref
from collections.abc import Hashable, Iterable, MutableMapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from dgl_hip_ops.graph.graph import Graph

LIBRARY_MODULES: list[str] = []  # each has a GraphLibrary as LIBRARY


class Count(int):
    """A number on a graph that is one of a batch's sizes. Any other number is a constant."""


@dataclasses.dataclass
class Usage:
    """What one model has been seen to do with graphs."""

    read: set[Hashable] = dataclasses.field(default_factory=set)  # the features that it reads. No others are copied.
    # The graphs that it holds too, by id. It may tell them by identity, so they are its state.
    held: MutableMapping[int, Any] = dataclasses.field(default_factory=weakref.WeakValueDictionary)


class GraphLibrary(Protocol):
    """Takes a library's graphs apart, and puts them together."""

    graph_class: type
    has_bare_edges: bool  # whether its layers take a graph as a (2, n) tensor of ids

    def size_methods(self) -> Sequence[tuple[type, str]]:
        """The methods and properties that tell a graph's sizes, if its code is among `causes.LIBRARIES`."""

    def counting_modules(self) -> Sequence[types.ModuleType]:
        """The modules that find a size as `int(ids.max())`, and have no use for `int` but to call it."""

    def devices(self, g: Any) -> Iterable[torch.device]:
        """Where the parts of g are."""

    def split(self, g: Any, read: set[Hashable]) -> tuple[Hashable, Graph | None, list[Tensor], list[Any]]:
        """Splits g into schema, Graph, a batch's sizes by node type and relation, and features.

        The last two hold only what is in `read`. Without a Graph, the edges are among the features, which may then be
        anything that an argument may be.
        """

    def feature_names(self, schema: Any) -> list[str]:
        """The name of each feature that `split` gave with that schema."""

    def attributes(self, g: Any) -> tuple[Any, ...]:
        """All that g holds but its features, to tell whether a model has changed that."""

    def shell(self, g: Any) -> Any:
        """What `join` needs of g besides the schema. It keeps no tensor alive."""

    def join(self, shell: Any, schema: Any, graph: Any, lengths: list[Tensor], features: list[Any], read: Any) -> Any:
        """Rebuilds a graph from the parts of `split`. Reading any other feature adds it to `read`, and raises."""

    def features(self, g: Any) -> dict[Hashable, Any]:
        """Each feature of a graph that `join` made: its value, or a placeholder."""

    def write(self, g: Any, feature: Any, values: Tensor | None) -> None:
        """Sets that feature, or given None removes it."""


@functools.cache
def _loaded(count: int) -> list[GraphLibrary]:
    return [importlib.import_module(name).LIBRARY for name in LIBRARY_MODULES[:count]]


def libraries() -> list[GraphLibrary]:
    """Those of the libraries that have been imported."""
    return _loaded(len(LIBRARY_MODULES))


def library_of(value: object) -> GraphLibrary | None:
    """The library of which the value is a graph, if any. It runs none of the value's code."""
    for library in libraries():
        if issubclass(type(value), library.graph_class):
            return library
    return None
