"""Reads a data set's edges, features and seeds, and checks them against the numbers of nodes and edges."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd  # type: ignore[import-untyped]
import torch
from torch import Tensor

from dgl_hip_ops.plugin.data_files import naming
from dgl_hip_ops.plugin.graphbolt.ondisk.metadata import Entry

Counts = dict[str | None, int]  # of nodes or of edges, by type

_EDGE_LINE = "a line must be two node ids with a comma between them, and there is no header"


def read_array(folder: Path, entry: Entry, counts: Counts | None = None) -> Tensor:
    """The array of an entry, which must not be written to. With `counts`, it has a row for each of the entry's type.

    A NumPy file is mapped, so this reads only its header.
    """
    with naming(path := folder / entry["path"]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        if entry["format"] == "numpy":
            array = torch.from_numpy(np.lib.format.open_memmap(path, "r"))
        else:
            array = torch.load(path, map_location="cpu", weights_only=True)
        if not isinstance(array, Tensor) or array.dim() == 0:
            raise ValueError("it must hold one array of at least one dimension")
        if counts is not None and len(array) != (count := _count(counts, entry.get("type"))):
            raise ValueError(f"it has {len(array)} rows for {count} {entry['domain']}s")
        return array.detach()


def _count(counts: Counts, name: str | None) -> int:
    """The count of nodes or edges of a type. No name means all, as does any name in a graph without types."""
    if name is None or None in counts:
        return sum(counts.values())
    if name not in counts:
        raise ValueError(f"its type {name!r} is none of the graph's: {list(counts)}")
    return counts[name]


def _end_counts(nodes: Counts, name: str | None) -> list[int]:
    """The numbers of nodes at the two ends of an edge type. A node type is both ends."""
    parts = name.split(":") if name else [None]
    return [_count(nodes, parts[0]), _count(nodes, parts[-1])]


def _check_ids(ids: np.ndarray, count: int) -> None:
    """Raises unless every id is that of one of `count` nodes. Whole floats will do where they are exact."""
    if ids.dtype.kind not in "iuf":
        raise ValueError(f"it holds {ids.dtype} values, not node ids. For a mask, save mask.nonzero()[0]")
    bad = (ids < 0) | (ids >= count)
    if ids.dtype.kind == "f":
        bad |= ids != np.floor(ids)
        if count > (exact := 2 ** (np.finfo(ids.dtype).nmant + 1)) and (ids >= exact).any():
            raise ValueError(f"{ids.dtype} is too narrow for these node ids: save them as integers")
    if bad.any():
        place = np.unravel_index(bad.argmax(), bad.shape)
        raise ValueError(f"row {place[0] + 1} has {ids[place]}, but the node ids are 0 to {count - 1}")


def _csv_edges(path: Path) -> list[np.ndarray]:
    """The two columns of a CSV file. Rows and columns that are wholly empty do not count."""
    try:
        table = pd.read_csv(
            path, header=None, skipinitialspace=True, keep_default_na=False, na_values=[""], encoding="utf-8-sig"
        )
    except pd.errors.EmptyDataError:
        table = pd.DataFrame()
    table = table.dropna(how="all").dropna(how="all", axis="columns")
    if table.empty:
        return [np.empty(0, np.int64)] * 2
    numbers = table.apply(pd.to_numeric, errors="coerce")
    bad = numbers.isna().any(axis="columns").to_numpy() | (table.shape[1] != 2)
    if bad.any():
        row = table.iloc[[bad.argmax()]]
        raise ValueError(
            f"row {row.index[0] + 1} is {row.to_csv(header=False, index=False).strip()!r}, but {_EDGE_LINE}"
        )
    return [numbers[column].to_numpy() for column in numbers]


def read_edges(folder: Path, entry: Entry, nodes: Counts) -> list[np.ndarray]:
    """The sources and the destinations of one type of edge, as the file numbers them."""
    with naming(path := folder / entry["path"]):
        if entry["format"] == "csv":
            ends = _csv_edges(path)
            if None in nodes and not len(ends[0]):  # one type of several may have no edges
                raise ValueError("it is empty. For a graph without edges, give a NumPy file of the shape (2, 0)")
        elif (array := read_array(folder, entry)).dim() == 2 and len(array) == 2:
            ends = list(array.numpy())
        else:
            raise ValueError(f"the shape of edges should be (2, N), but is {tuple(array.shape)}")
        for ids, count in zip(ends, _end_counts(nodes, entry.get("type")), strict=True):
            _check_ids(ids, count)
        return ends


def _types_of_ends(links: np.ndarray, type_name: str | None) -> Sequence[str | None]:
    """The node type of each end of (N, ends) hyperlinks. None are given for what may be transposed nodes or pairs."""
    count, ends = links.shape
    if type_name is None:
        return [None] * ends if min(count, ends) > 2 else []
    parts = type_name.split(":")
    return next((types for types in (parts, parts[::2]) if len(types) == ends > 2), [])


def check_seeds(seeds: np.ndarray, name: str, type_name: str | None, nodes: Counts) -> None:
    """Raises unless `seeds` are valid as the items of that name, in a set of that type."""
    sources, destinations = _end_counts(nodes, type_name)
    if name.startswith("negative"):
        _check_ids(seeds, sources if name == "negative_srcs" else destinations)
    elif name != "seed_nodes" and seeds.shape[1:] == (2,):
        _check_ids(seeds[:, 0], sources)
        _check_ids(seeds[:, 1], destinations)
    elif name == "seeds" and seeds.ndim == 2 and (types := _types_of_ends(seeds, type_name)):
        for ids, of_end in zip(seeds.T, types, strict=True):
            _check_ids(ids, _count(nodes, of_end))
    elif name != "node_pairs" and seeds.ndim == 1:
        _check_ids(seeds, _count(nodes, type_name))
        if len(seeds) == sources > 2 and seeds.max() <= 1:
            raise ValueError("it is a mask, with 0 or 1 for each node. Save the node ids: mask.nonzero()[0]")
    else:
        raise ValueError(f"{name} has the shape {seeds.shape}, but nodes need (N,) and links (N, ends)")
