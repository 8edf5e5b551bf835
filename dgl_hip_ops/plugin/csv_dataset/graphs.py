"""Joins the files that meta.yaml names into graphs. Nodes are numbered in the order of their ids, as in DGL."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import dgl
import numpy as np
import pandas as pd  # type: ignore[import-untyped]
import torch
from torch import Tensor

from dgl_hip_ops.plugin.csv_dataset.table import GROUPED, Table, as_id
from dgl_hip_ops.plugin.data_files import FileError, naming


class _Ids:
    """The distinct ids of a column, in ascending order: as numbers if all are numbers, or else as text."""

    def __init__(self, column: pd.Series, path: Path | None = None) -> None:
        codes, texts = pd.factorize(column)
        ids = list(map(as_id, texts.tolist()))
        if words := [found for found in ids if isinstance(found, str)]:
            ids = texts.tolist()
        self.path, self.is_numeric = path, not words
        self.places = {found: place for place, found in enumerate(sorted(set(ids)))}
        self.own_places = np.array([self.places[found] for found in ids], np.int64)[codes]
        # A few words in a column of numbers are rows of totals, unless another file refers to one.
        self.strays = words if 2 * len(words) <= len(ids) else []
        if words and all([re.fullmatch(GROUPED, word) for word in words]):
            raise ValueError(f"the id {words[0]!r} has its digits in groups. Write it without commas")

    def find(self, column: pd.Series) -> np.ndarray:
        """The place of each cell's id in that order, or -1."""
        codes, texts = pd.factorize(column)
        if texts.isin(self.strays).any():
            self.strays = []
        ids = map(as_id, texts.tolist()) if self.is_numeric else texts.tolist()
        return np.array([self.places.get(found, -1) for found in ids], np.int64)[codes]


class _Rows(NamedTuple):
    """The nodes or edges of one type, sorted by graph."""

    starts: np.ndarray  # (graphs + 1,)
    order: Tensor  # the file's row for each
    features: dict[str, Tensor]

    def of(self, graph: int) -> Tensor:
        return self.order[self.starts[graph] : self.starts[graph + 1]]


class _Reader:
    """Reads the file of graphs, then those of nodes, then those of edges. Each refers to the ones before."""

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.meta = dataset, dataset.meta_yaml
        # Without a file of graphs there is one, whose id is 0.
        self.graph_ids, self.graph_rows = _Ids(pd.Series(["0"])), np.zeros(1, np.int64)
        self.nodes: dict[str, _Rows] = {}
        self.node_keys: dict[str, tuple[_Ids, pd.Index]] = {}
        self.edges: dict[tuple[str, ...], _Rows] = {}
        self.ends: dict[tuple[str, ...], list[Tensor]] = {}

    def _parser(self, given: Any, type_name: Any = None) -> Any:
        return given if callable(given) else (given or {}).get(type_name, self.dataset.default_data_parser)

    def _graphs_of(self, table: Table, entry: Any) -> np.ndarray:
        """The graph of each row. With one graph, the column may be left out."""
        if len(self.graph_rows) == 1 and entry.graph_id_field not in table.cells:
            return np.zeros(len(table), np.int64)
        places = self.graph_ids.find(column := table.pop_ids(entry.graph_id_field))
        file = self.meta.graph_data.file_name if self.meta.graph_data else "meta.yaml, which lacks graph_data"
        table.refuse(column, places < 0, f"is no graph of {file}")
        return self.graph_rows[places]

    def _rows(self, graphs: np.ndarray, order: np.ndarray, features: dict[str, Tensor]) -> _Rows:
        starts = np.searchsorted(graphs[order], np.arange(len(self.graph_rows) + 1))
        return _Rows(starts, torch.from_numpy(order), features)

    def read_graphs(self, table: Table, entry: Any) -> dict[str, Tensor]:
        """Reads the file of graphs, and returns their features, each (graphs, values)."""
        if not len(table):
            raise ValueError("it lists no graphs")
        self.graph_ids = _Ids(column := table.pop_ids(entry.graph_id_field), table.path)
        places = self.graph_ids.own_places
        table.refuse(column, pd.Index(places).duplicated(), "is a duplicate id")
        self.graph_rows = places.argsort()
        features = table.features(self._parser(self.dataset.gdata_parser))
        return {name: values.reshape(len(table), -1) for name, values in features.items()}

    def read_nodes(self, table: Table, entry: Any) -> None:
        ids = _Ids(column := table.pop_ids(entry.node_id_field), table.path)
        graphs = self._graphs_of(table, entry)
        keys = graphs * len(ids.places) + ids.own_places
        table.refuse(column, pd.Index(keys).duplicated(), "is a duplicate id")
        features = table.features(self._parser(self.dataset.ndata_parser, entry.ntype))
        self.nodes[entry.ntype] = self._rows(graphs, order := keys.argsort(), features)
        self.node_keys[entry.ntype] = ids, pd.Index(keys[order])

    def read_edges(self, table: Table, entry: Any) -> None:
        etype = tuple(entry.etype)
        if len(etype) != 3 or not {etype[0], etype[2]} <= self.nodes.keys():
            raise ValueError(f"its etype {entry.etype} needs three names, with its ends in {list(self.nodes)}")
        columns = [table.pop_ids(entry.src_id_field), table.pop_ids(entry.dst_id_field)]
        graphs = self._graphs_of(table, entry)
        self.ends[etype] = []
        for column, ntype in zip(columns, etype[::2], strict=True):
            ids, keys = self.node_keys[ntype]
            places = ids.find(column)
            nodes = keys.get_indexer(graphs * len(ids.places) + places)
            file = next(other.file_name for other in self.meta.node_data if other.ntype == ntype)
            table.refuse(column, (places < 0) | (nodes < 0), f"is no node of its graph in {file}")
            self.ends[etype].append(torch.from_numpy(nodes - self.nodes[ntype].starts[graphs]))
        features = table.features(self._parser(self.dataset.edata_parser, etype))
        self.edges[etype] = self._rows(graphs, graphs.argsort(kind="stable"), features)

    def graph(self, number: int) -> dgl.DGLGraph:
        """One graph. It has every type and feature, even without rows of them, so that all graphs can be batched."""
        ends: dict[Any, Any] = {
            etype: tuple(end[rows.of(number)] for end in self.ends[etype]) for etype, rows in self.edges.items()
        }
        counts = {ntype: len(rows.of(number)) for ntype, rows in self.nodes.items()}
        first = next(iter(counts), "_V")
        g = dgl.heterograph(ends or {(first, "_E", first): ([], [])}, counts or None)
        for view, typed in ((g.nodes, self.nodes), (g.edges, self.edges)):
            for name, rows in typed.items():
                view[name].data.update({key: values[rows.of(number)] for key, values in rows.features.items()})
        return g


def read(dataset: Any) -> tuple[list[dgl.DGLGraph], dict[str, Tensor]]:
    """The graphs of a CSVDataset, and their own features."""
    reader, meta, data = _Reader(dataset), dataset.meta_yaml, {}
    if meta.graph_data:
        with naming(path := Path(dataset.raw_dir, meta.graph_data.file_name)):
            data = reader.read_graphs(Table(path, meta.separator), meta.graph_data)
    for entries, read_one in ((meta.node_data, reader.read_nodes), (meta.edge_data, reader.read_edges)):
        for entry in entries:
            with naming(path := Path(dataset.raw_dir, entry.file_name)):
                read_one(Table(path, meta.separator), entry)
    for ids in (reader.graph_ids, *(ids for ids, _ in reader.node_keys.values())):
        if ids.strays:
            raise FileError(
                f"{ids.path}: the id {ids.strays[0]!r} is no number, as most others are, and nothing refers to it. "
                "Remove rows of totals and notes"
            )
    return [reader.graph(number) for number in range(len(reader.graph_rows))], data
