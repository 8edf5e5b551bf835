"""What a replay needs to know of PyG's Data, HeteroData and Batch.

PyG's own code is watched and shown sizes as a user's is, so no layer needs to be known here.
"""

import copy
import sys
import types
from collections import UserDict
from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data.data import BaseData

from dgl_hip_ops.replay.causes import cause
from dgl_hip_ops.replay.libraries import Count

Feature = tuple[int, str]  # a store, and a name in it

_COUNTS = {"num_nodes", "_num_graphs", "batch_size"}
_FRAME = {"_mapping", "_parent", "_key", "_cached_attr"}  # what a store has besides its attributes
_DATA_FRAME = {"_store", "_global_store", "_node_store_dict", "_edge_store_dict", "_tensor_attr_cls", "_edge_attr_cls"}
_COUNTING = (
    *(f"torch_geometric.utils.{name}" for name in ("_scatter", "num_nodes", "_one_hot")),
    *(f"torch_geometric.nn.aggr.{name}" for name in ("base", "fused")),
    *(f"torch_geometric.nn.norm.{name}_norm" for name in ("graph", "layer", "instance")),
    *("torch_scatter.scatter", "dgl_hip_ops.extensions.torch_scatter.utils"),
)
_UNREAD = object()


class _Attributes(UserDict[str, Any]):
    """A store's attributes, of which only some are at hand. A sampled batch has several that no model reads."""

    def __init__(self, at: int, given: dict[str, Any], unread_private: list[str], read: set[Hashable]) -> None:
        self.data, self._at, self._unread_private, self._read = given, at, unread_private, read

    def __getitem__(self, name: str) -> Any:
        # A store looks here for a private attribute too, if it lacks that.
        if name not in self._unread_private and self.data[name] is not _UNREAD:
            return self.data[name]
        self._read.add((self._at, name))
        raise cause(f"reads the attribute {name!r} only in some batches", "Pass it as an argument")


def _private(store: Any) -> list[str]:
    return [name for name in vars(store) if name not in _FRAME]


class PygGraphs:
    """Takes PyG's data objects apart and puts them together for a replay. GraphLibrary describes the methods."""

    graph_class = BaseData
    has_bare_edges = True

    def size_methods(self) -> list[tuple[type, str]]:
        return []

    def counting_modules(self) -> list[types.ModuleType]:
        return [sys.modules[name] for name in _COUNTING if name in sys.modules]

    def devices(self, g: Any) -> Iterator[torch.device]:
        return (x.device for store in g.stores for x in store._mapping.values() if isinstance(x, Tensor))

    def split(self, g: Any, read: set[Hashable]) -> tuple[Any, None, list[Tensor], list[Any]]:
        layouts, copied, features = [], [], []
        for at, store in enumerate(g.stores):
            entries = vars(store)
            layouts.append((entries.get("_key"), tuple(entries["_mapping"]), tuple(private := _private(store))))
            for names, values in ((entries["_mapping"], entries["_mapping"]), (private, entries)):
                for name in names:
                    if (at, name) in read:
                        copied.append((at, name))
                        features.append(Count(x) if type(x := values[name]) is int and name in _COUNTS else x)
        return (type(g), len(vars(g)), tuple(layouts), tuple(copied)), None, [], features

    def feature_names(self, schema: Any) -> list[str]:
        return [name for _, name in schema[-1]]

    def attributes(self, g: Any) -> tuple[Any, ...]:
        private = [(name, vars(store)[name]) for store in g.stores for name in _private(store)]
        return *vars(g).items(), *g.stores, *private

    def shell(self, g: Any) -> Any:
        if foreign := vars(g).keys() - _DATA_FRAME:
            raise cause(f"is given a graph with the attribute {min(foreign)}", "Pass that as an argument", "")
        shell = copy.copy(g)
        for store in shell.stores:
            store._mapping.clear()
            for name in _private(store):
                delattr(store, name)
        return shell

    def join(
        self, shell: Any, schema: Any, graph: None, lengths: list[Tensor], features: list[Any], read: set[Hashable]
    ) -> Any:
        (*_, layouts, copied), g = schema, copy.copy(shell)
        given = dict(zip(copied, features, strict=True))
        for at, (store, (_, public, private)) in enumerate(zip(g.stores, layouts, strict=True)):
            vars(store).update({name: given[at, name] for name in private if (at, name) in given})
            unread = [name for name in private if (at, name) not in given]
            store._mapping = _Attributes(at, {name: given.get((at, name), _UNREAD) for name in public}, unread, read)
        return g

    def features(self, g: Any) -> dict[Hashable, Any]:
        return {(at, name): x for at, store in enumerate(g.stores) for name, x in store._mapping.data.items()}

    def write(self, g: Any, feature: Feature, values: Tensor | None) -> None:
        g.stores[feature[0]][feature[1]] = values


LIBRARY = PygGraphs()
