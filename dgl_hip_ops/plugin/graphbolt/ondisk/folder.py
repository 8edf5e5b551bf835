"""Writes a data set's folder `preprocessed`, and decides when it must be written again.

The folder counts as whole once it has a metadata.yaml, so that file is removed first and put in place last.
"""

import contextlib
import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml  # type: ignore[import-untyped]
from dgl.graphbolt.impl.ondisk_dataset import NAMES_INDICATING_NODE_IDS
from torch import Tensor

from dgl_hip_ops.plugin.data_files import FileError, digests, naming, read_record, write_record
from dgl_hip_ops.plugin.graphbolt.ondisk import metadata
from dgl_hip_ops.plugin.graphbolt.ondisk.arrays import check_seeds, read_array
from dgl_hip_ops.plugin.graphbolt.ondisk.graph import build
from dgl_hip_ops.plugin.graphbolt.ondisk.metadata import Entry

_OUTPUT = Path("preprocessed")
METADATA = _OUTPUT / metadata.NAME
_RECORD = _OUTPUT / "made_from.json"
_STOCK_RECORD = _OUTPUT / "dataset_hash_value.txt"
_MARK = "# Edge attributes follow their edges.\n"  # a comment, so that the fields stay those of stock's metadata


class _Output:
    """New files for the folder. They wait in `scratch` until all are made, and none takes the place of a source."""

    def __init__(self, folder: Path, scratch: Path, sources: list[str]) -> None:
        self.folder, self.scratch = folder, scratch
        self.sources = {(folder / name).resolve() for name in sources}
        self.files: dict[Path, Path] = {}  # its name in the data set: where it waits
        self.arrays: dict[tuple[Any, ...], str] = {}

    def _is_ours(self, name: Path) -> bool:
        path = (self.folder / name).resolve()
        return path.is_relative_to((self.folder / _OUTPUT).resolve()) and path not in self.sources

    def add(self, name: Path) -> Path:
        """Returns where to write the file that is to have this name."""
        if not self._is_ours(name):
            raise FileError(f"{self.folder / name}: preprocessing must write this file, but it is or leads to a source")
        return self.files.setdefault(name, self.scratch / f"{len(self.files)}{name.suffix}")

    def add_array(self, entry: Entry, array: Tensor, is_unchanged: bool) -> None:
        """Stores what was read for `entry` in NumPy's format, and points the entry at that."""
        source = Path(entry["path"])
        if (key := (source, array.shape, array.dtype)) not in self.arrays:
            name, number = _OUTPUT / source.with_suffix(".npy"), 0
            while name in self.files or ".." in name.parts or name.is_absolute() or not self._is_ours(name):
                name = _OUTPUT / f"{(number := number + 1)}-{source.stem}.npy"
            with naming(self.folder / source):
                if is_unchanged and entry["format"] == "numpy":
                    shutil.copyfile(self.folder / source, self.add(name))
                else:
                    np.save(self.add(name), array.contiguous().numpy())
            self.arrays[key] = str(name)
        entry.update(format="numpy", path=self.arrays[key])

    def commit(self) -> None:
        """Removes the files of the last preprocessing, and moves the new ones in, in the order they were added."""
        old = [METADATA, _STOCK_RECORD]
        with contextlib.suppress(FileNotFoundError, FileError):
            old += map(Path, metadata.paths(metadata.load(self.folder / METADATA)))
        for name in filter(self._is_ours, old):
            (self.folder / name).unlink(missing_ok=True)
        for name, waiting in self.files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            waiting.replace(self.folder / name)


def _convert(folder: Path, config: Entry, output: _Output, keeps_ids: bool, narrows: bool) -> Entry:
    """Checks every file and adds it to `output`. Returns the new metadata."""
    # Edge features stay in the order of the files, so only the ids lead from a sampled edge to its row.
    graph, counts = build(folder, config.pop("graph"), keeps_ids or metadata.has_edge_features(config), narrows)
    torch.save(graph, output.add(topology := _OUTPUT / "fused_csc_sampling_graph.pt"))
    id_dtype = graph.indices.dtype
    del graph
    for entry in metadata.features(config):
        table = read_array(folder, entry, counts.get(entry["domain"]))
        output.add_array(entry, table[:, None] if table.dim() == 1 else table, table.dim() > 1)
    for items in metadata.item_sets(config):
        arrays = [(entry, folder / entry["path"], read_array(folder, entry)) for entry in items["data"]]
        for entry, path, array in arrays:
            is_ids = entry.get("name") in NAMES_INDICATING_NODE_IDS
            with naming(path):
                if is_ids:
                    check_seeds(array.numpy(), entry["name"], items.get("type"), counts["node"])
                _, first_path, first = arrays[0]
                if len(array) != len(first):
                    raise ValueError(f"it has {len(array)} rows, but {first_path} of the same set has {len(first)}")
            output.add_array(entry, array.to(id_dtype) if is_ids else array, not is_ids)
    stored_graph = {"type": "FusedCSCSamplingGraph", "path": str(topology)}
    return config | {"graph_topology": stored_graph, "include_original_edge_id": keeps_ids}


def _write(folder: Path, keeps_ids: bool, narrows: bool) -> None:
    config = metadata.read(folder)
    names = [metadata.NAME, *metadata.paths(config)]
    sources = digests(folder, names)
    (folder / _OUTPUT).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=folder / _OUTPUT) as scratch:
        output = _Output(folder, Path(scratch), names)
        config = _convert(folder, config, output, keeps_ids, narrows)
        record = output.add(_RECORD)
        output.add(METADATA).write_text(_MARK + yaml.dump(config))
        made = {str(name): path.name for name, path in output.files.items() if name != _RECORD}
        found = digests(output.scratch, made.values())
        outputs = {name: found[waiting] for name, waiting in made.items()}
        write_record(record, options=[keeps_ids, narrows], sources=sources, outputs=outputs)
        output.commit()


def is_in_order(folder: Path) -> bool:
    """Whether `preprocess` wrote the folder, and not stock's, which leaves the edge attributes in the files' order."""
    return (folder / _RECORD).exists() or (folder / METADATA).read_bytes().startswith(_MARK.strip().encode())


def _is_stale(folder: Path, keeps_ids: bool, narrows: bool) -> bool:
    """Whether to preprocess again. A folder whose sources are gone is kept, unless it is known to be out of date."""
    stored = metadata.load(folder / METADATA) if keeps_ids else {}
    has_ids_anyway = metadata.has_edge_features(stored) and is_in_order(folder)
    if stored.get("include_original_edge_id") is False and not has_ids_anyway:
        return True
    if not (folder / metadata.NAME).exists():
        return False
    names = {metadata.NAME, *metadata.paths(metadata.read(folder))}
    sources = digests(folder, names)
    can_redo = len(sources) == len(names) and os.access(folder / _OUTPUT, os.W_OK)
    if record := read_record(folder / _RECORD):
        return not sources.items() <= record["sources"].items() or (
            can_redo
            and (record["options"] != [keeps_ids, narrows] or digests(folder, record["outputs"]) != record["outputs"])
        )
    if can_redo:  # stock's preprocessing checked nothing
        return True
    stock = folder / _STOCK_RECORD  # its keys depend on where the data set lay
    return stock.exists() and not set(sources.values()) <= set(json.loads(stock.read_text()).values())


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Makes the processes of one job take turns, where the file system can lock a folder."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def preprocess(folder: Path, keeps_ids: bool, force: bool | None, narrows: bool) -> None:
    """Writes the folder if it is missing, if `force` is true, or if that is None and the folder is stale."""
    with _locked(folder):
        if (folder / METADATA).exists():
            if not (_is_stale(folder, keeps_ids, narrows) if force is None else force):
                print("The dataset is already preprocessed.")
                return
            print("The on-disk dataset is re-preprocessing, so the existing preprocessed dataset has been removed.")
        print("Start to preprocess the on-disk dataset.")
        _write(folder, keeps_ids, narrows)
        print("Finish preprocessing the on-disk dataset.")
