"""Keeps a CSVDataset's graphs in DGL's own file, beside a record of the files and parsers that made them."""

import contextlib
import functools
import inspect
import io
import os
import secrets
import tempfile
import zlib
from pathlib import Path
from typing import Any

import dgl
import torch

from dgl_hip_ops.plugin.data_files import digests, read_record, write_record


def _paths(dataset: Any) -> tuple[Path, Path]:
    """The file of graphs, and the record."""
    return Path(dataset.save_path, f"{dataset.name}.bin"), Path(dataset.save_path, "made_from.json")


def _sources(dataset: Any) -> set[str]:
    meta = dataset.meta_yaml
    entries = filter(None, (*meta.node_data, *meta.edge_data, meta.graph_data))
    return {dataset.META_YAML_NAME, *(entry.file_name for entry in entries)}


def _fingerprint(parser: Any) -> Any:
    """Tells parsers apart by their source and what they hold. One that cannot be read so equals no other."""
    if not callable(parser):
        return {str(name): _fingerprint(typed) for name, typed in (parser or {}).items()}
    held: list[Any]
    try:
        if isinstance(parser, functools.partial):
            code, held = _fingerprint(parser.func), [parser.args, parser.keywords]
        elif inspect.isfunction(parser):
            code, held = inspect.getsource(parser), [parser.__defaults__, inspect.getclosurevars(parser).nonlocals]
        else:
            owner = getattr(parser, "__self__", parser)
            code, held = inspect.getsource(type(owner)), [getattr(parser, "__name__", None), vars(owner)]
        torch.save([code, held], saved := io.BytesIO())  # pickle alone writes each tensor's address
        return zlib.crc32(saved.getbuffer())
    except Exception:  # pickling runs any object's code
        return secrets.token_hex()


def _parsers(dataset: Any) -> list[Any]:
    return [_fingerprint(parser) for parser in (dataset.ndata_parser, dataset.edata_parser, dataset.gdata_parser)]


def _record(dataset: Any) -> dict[str, Any]:
    """The record, or nothing if the file of graphs was written by another program."""
    graphs, path = _paths(dataset)
    record = read_record(path)
    return record if record and record["outputs"] == digests(graphs.parent, [graphs.name]) else {}


def _frames(graph: dgl.DGLGraph) -> list[Any]:
    return [graph.nodes[name].data for name in graph.ntypes] + [
        graph.edges[name].data for name in graph.canonical_etypes
    ]


def is_current(dataset: Any) -> bool:
    """Whether to use the stored graphs. If some sources are gone they are used, unless the others have changed."""
    if not _paths(dataset)[0].exists():
        return False
    sources, record = digests(Path(dataset.raw_dir), names := _sources(dataset)), _record(dataset)
    if record and not sources.items() <= record["sources"].items():
        return False
    return len(sources) < len(names) or record.get("parsers") == _parsers(dataset)


def save(dataset: Any) -> None:
    """Stores the graphs whole or not at all. A folder that cannot be written goes without them."""
    graphs, path = _paths(dataset)
    with contextlib.suppress(OSError):
        os.makedirs(dataset.save_path, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=dataset.save_path) as scratch:
            dgl.save_graphs(os.path.join(scratch, graphs.name), dataset.graphs, dataset.data)
            frames = [dataset.data, *_frames(dataset.graphs[0])]
            write_record(
                Path(scratch, path.name),
                sources=digests(Path(dataset.raw_dir), _sources(dataset)),
                outputs=digests(Path(scratch), [graphs.name]),
                parsers=_parsers(dataset),
                booleans=[[name for name in frame if frame[name].dtype == torch.bool] for frame in frames],
            )
            for written in (path, graphs):
                Path(scratch, written.name).replace(written)


def restore_booleans(dataset: Any) -> None:
    """Restores the boolean features, which DGL's file holds as bytes. For those, `~mask` would be 254 or 255."""
    of_graphs, *of_types = _record(dataset).get("booleans", [[]])
    dataset.data.update({name: dataset.data[name].bool() for name in of_graphs})
    for graph in dataset.graphs if any(of_types) else ():
        for frame, names in zip(_frames(graph), of_types, strict=True):
            frame.update({name: frame[name].bool() for name in names})
