"""The fields of a GraphBolt graph, and how they are stored: in pickles, in stock's files and in shared memory."""

import contextlib
import mmap
import os
import tempfile
import urllib.parse
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

FIELDS = (
    "csc_indptr",
    "indices",
    "node_type_offset",
    "type_per_edge",
    "node_type_to_id",
    "edge_type_to_id",
    "node_attributes",
    "edge_attributes",
)
VERSION = 1
_STOCK_VERSION = 6199
_SHARED_MEMORY = Path("/dev/shm")

Fields = dict[str, Any]


def checked_fields(values: Sequence[Any]) -> Fields:
    """A graph's fields, from a value for each of FIELDS. As in stock, only shapes are checked, and dicts are copied."""
    fields: Fields = {
        name: dict(value) if isinstance(value, dict) else value for name, value in zip(FIELDS, values, strict=True)
    }
    for name in FIELDS[:4]:
        value = fields[name]
        if not (isinstance(value, torch.Tensor) and value.dim() == 1) and (value is not None or name in FIELDS[:2]):
            found = f"has shape {list(value.shape)}" if isinstance(value, torch.Tensor) else f"is {type(value)}"
            raise RuntimeError(f"{name} must be a one-dimensional tensor, but {found}")
    indptr, indices, offsets, types, node_types, edge_types, node_attributes, edge_attributes = fields.values()
    if indptr.device != indices.device:
        raise RuntimeError(f"csc_indptr is on {indptr.device}, but indices is on {indices.device}")
    if offsets is not None and (node_types is None or len(offsets) != len(node_types) + 1):
        raise RuntimeError("node_type_offset needs node_type_to_id, and one value more than that has types")
    if types is not None and (edge_types is None or len(types) != len(indices)):
        raise RuntimeError(f"type_per_edge needs edge_type_to_id, and a value for each of {len(indices)} edges")
    for domain, attributes, count in (
        ("node", node_attributes, len(indptr) - 1),
        ("edge", edge_attributes, len(indices)),
    ):
        for name, values_of_name in (attributes or {}).items():
            if len(values_of_name) != count:
                raise RuntimeError(
                    f"Expected {domain}_attribute.size(0) and num_{domain}s to be equal, "
                    f"but {domain}_attribute.size(0) was {len(values_of_name)}, and num_{domain}s was {count}. "
                    f"The attribute is {name!r}."
                )
    return fields


def state_of(fields: Fields) -> dict[str, Any]:
    """The fields as versioned state to store: nothing but dicts, strings, integers and tensors."""
    return {"version": VERSION, **fields}


def fields_of(stored: Any) -> Fields:
    """A graph's checked fields, from what `state_of` returned or from the state that stock's library pickled."""
    if isinstance(stored, dict):
        if stored["version"] != VERSION:
            raise RuntimeError(
                f"this graph has format version {stored['version']}, and this dgl_hip_ops reads {VERSION}: upgrade it"
            )
        return checked_fields([stored[name] for name in FIELDS])
    parts, class_name = stored
    if not class_name.endswith(".graphbolt.FusedCSCSamplingGraph"):
        raise RuntimeError(f"the file holds a {class_name}, which is not a GraphBolt graph")
    tensors = parts["independent_tensors"]
    if (version := int(tensors["version_number"])) != _STOCK_VERSION:
        raise RuntimeError(f"this graph has GraphBolt's format version {version}, and only {_STOCK_VERSION} is known")
    type_ids = [parts.get(name) and {key: int(value) for key, value in parts[name].items()} for name in FIELDS[4:6]]
    return checked_fields([tensors["indptr"], *map(tensors.get, FIELDS[1:4]), *type_ids, *map(parts.get, FIELDS[6:])])


def _shared_path(name: str) -> Path:
    return _SHARED_MEMORY / f"graphbolt_{urllib.parse.quote(name, safe='')}"


def _remove(path: Path, inode: int, process: int) -> None:
    """Unlinks a graph's shared file, except in a forked child or if the name has gone to another graph since."""
    with contextlib.suppress(FileNotFoundError):
        if os.getpid() == process and path.stat().st_ino == inode:
            path.unlink()


def share(fields: Fields, name: str, owner: object) -> Fields:
    """Copies the fields to shared memory, where they keep that name until `owner` is collected."""
    path = _shared_path(name)
    # Writing in place would pull the pages from under processes that have an older graph of this name open.
    with tempfile.TemporaryDirectory(dir=_SHARED_MEMORY) as scratch:
        written = Path(scratch, "graph")
        written.touch(0o600)
        torch.save(state_of(fields), written)
        weakref.finalize(owner, _remove, path, written.stat().st_ino, os.getpid())
        written.replace(path)
    return open_shared(name)


def open_shared(name: str) -> Fields:
    """The fields that `share` stored, mapped so that every process sees the same memory."""
    if not (path := _shared_path(name)).exists():
        raise RuntimeError(f"there is no graph named {name!r} in shared memory: keep the copy that made it alive")
    with torch.serialization.set_default_mmap_options(mmap.MAP_SHARED):
        return fields_of(torch.load(path, map_location="cpu", weights_only=True, mmap=True))
