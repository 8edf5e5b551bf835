"""Reads and checks a data set's metadata.yaml."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import pydantic
import yaml  # type: ignore[import-untyped]
from dgl.graphbolt.impl.ondisk_metadata import OnDiskMetaData

from dgl_hip_ops.plugin.data_files import check_unique, naming

NAME = "metadata.yaml"
_SETS = ("train_set", "validation_set", "test_set")
_LISTS = ("feature_data", "tasks", *_SETS)

Entry = dict[str, Any]


class _Nodes(pydantic.BaseModel):
    type: str | None = None
    num: pydantic.StrictInt = pydantic.Field(ge=0)


class _Edges(pydantic.BaseModel):
    type: str | None = None
    format: Literal["csv", "numpy"]
    path: str


class _Graph(pydantic.BaseModel):
    nodes: list[_Nodes]
    edges: list[_Edges]


def _unshared(value: Any) -> Any:
    """A deep copy that shares no entry, as YAML's aliases do, and leaves out the lists that were left blank."""
    if isinstance(value, dict):
        return {key: _unshared(item) for key, item in value.items() if item is not None or key not in _LISTS}
    return [_unshared(item) for item in value] if isinstance(value, list) else value


def load(path: Path) -> Entry:
    """The fields of a YAML file, unchecked."""
    with naming(path), path.open("rb") as file:
        return dict(_unshared(yaml.safe_load(file) or {}))


def features(config: Entry) -> list[Entry]:
    """The features of a data set, or the attributes of its graph."""
    return config.get("feature_data", [])


def has_edge_features(config: Entry) -> bool:
    return any(entry["domain"] == "edge" for entry in features(config))


def _splits(config: Entry) -> Iterator[list[Entry]]:
    return (task.get(name, []) for task in config.get("tasks", []) for name in _SETS)


def item_sets(config: Entry) -> list[Entry]:
    """The sets of every task, split and type."""
    return [items for split in _splits(config) for items in split]


def paths(config: Entry) -> list[str]:
    """Every file that is named, before or after preprocessing."""
    graph = config.get("graph", {})
    entries = [*graph.get("edges", []), *features(graph), *features(config), config.get("graph_topology")]
    entries += [entry for items in item_sets(config) for entry in items["data"]]
    return [entry["path"] for entry in entries if entry]


def read(folder: Path) -> Entry:
    """The checked fields of a data set that is yet to be preprocessed."""
    if not (path := folder / NAME).exists():
        raise RuntimeError(f"{path} does not exist.")
    config = load(path)
    with naming(path):
        if not isinstance(graph := config.get("graph"), dict):
            raise ValueError("it does not contain graph field")
        _Graph(**graph)
        for part in (config, graph):
            OnDiskMetaData(**_unshared(part))  # it moves fields about
            check_unique("feature", ((entry["domain"], entry.get("type"), entry["name"]) for entry in features(part)))
        nodes, edges = ([entry.get("type") for entry in graph[part]] for part in ("nodes", "edges"))
        for what, types in (("node type", nodes), ("edge type", edges)):
            check_unique(what, types)
        if (nodes, edges) != ([None], [None]):
            if None in nodes + edges or not edges:
                raise ValueError("nodes and edges need one entry each without a type, or a type in every entry")
            for name in edges:
                if len(parts := name.split(":")) != 3 or not {parts[0], parts[2]} <= set(nodes):
                    raise ValueError(f"the edge type {name!r} is not source:relation:destination, with ends in {nodes}")
        for split in _splits(config):
            check_unique("set of type", (items.get("type") for items in split))
            for items in split:
                check_unique("item name", filter(None, (entry.get("name") for entry in items["data"])))
    return config
