"""Builds the gb.FusedCSCSamplingGraph that the `graph` field of metadata.yaml describes."""

import itertools
from pathlib import Path
from typing import Any

import dgl.graphbolt as gb
import numpy as np
import torch
from torch import Tensor

from dgl_hip_ops.plugin.data_files import naming
from dgl_hip_ops.plugin.graphbolt.ondisk import metadata
from dgl_hip_ops.plugin.graphbolt.ondisk.arrays import Counts, read_array, read_edges
from dgl_hip_ops.plugin.graphbolt.ondisk.metadata import Entry


def _by_type(entries: list[Entry]) -> dict[Any, Entry]:
    """The entries in the order of their type ids."""
    return {entry.get("type"): entry for entry in sorted(entries, key=lambda entry: entry.get("type") or "")}


def _starts(counts: Counts) -> list[int]:
    return [0, *itertools.accumulate(counts.values())]


def _narrowest(largest: int, *dtypes: torch.dtype) -> torch.dtype:
    return next((dtype for dtype in dtypes if largest <= torch.iinfo(dtype).max), torch.int64)


def _attributes(folder: Path, fields: Entry, domain: str, counts: Counts) -> dict[str, Tensor]:
    """The node or the edge attributes, each with the rows of all types, in the order of the files."""
    entries = [entry for entry in metadata.features(fields) if entry["domain"] == domain]
    attributes = {}
    for name in dict.fromkeys(entry["name"] for entry in entries):
        typed = _by_type([entry for entry in entries if entry["name"] == name])
        parts = [read_array(folder, entry, counts) for entry in typed.values()]
        with naming(folder / metadata.NAME):
            if len(typed) != len(counts) or (len(counts) > 1 and typed.keys() != counts.keys()):
                raise ValueError(f"the {domain} feature {name} does not cover all {domain} types: {list(counts)}")
            if len({part.shape[1:] for part in parts}) > 1:
                shapes = {entry["path"]: tuple(part.shape) for entry, part in zip(typed.values(), parts, strict=True)}
                raise ValueError(f"the {domain} feature {name} has rows of different shapes: {shapes}")
            if len({part.is_floating_point() for part in parts}) > 1:
                parts = [part.double() for part in parts]  # float32 would round large integers, such as times
            attributes[name] = torch.cat(parts)
    return attributes


def build(folder: Path, fields: Entry, keeps_ids: bool, narrows: bool) -> tuple[Any, dict[str, Counts]]:
    """Returns the graph, and the counts of the domains "node" and "edge".

    Edges are sorted by destination, and their attributes with them. `narrows` picks the smallest types for ids.
    """
    nodes = {name: entry["num"] for name, entry in _by_type(fields["nodes"]).items()}
    ends = {name: read_edges(folder, entry, nodes) for name, entry in _by_type(fields["edges"]).items()}
    edges = {name: len(src) for name, (src, _) in ends.items()}
    node_starts, edge_starts = _starts(nodes), _starts(edges)
    is_narrow = narrows or all(ids.dtype == np.int32 for pair in ends.values() for ids in pair)
    node_dtype, edge_dtype = (
        _narrowest(starts[-1], torch.int32) if is_narrow else torch.int64 for starts in (node_starts, edge_starts)
    )

    first_node = dict(zip(nodes, node_starts, strict=False))
    src, dst = (torch.empty(edge_starts[-1], dtype=node_dtype) for _ in range(2))
    for name, (start, stop) in zip(edges, itertools.pairwise(edge_starts), strict=True):
        for joined, end in ((dst, -1), (src, 0)):
            joined.numpy()[start:stop] = ends[name].pop()
            joined[start:stop] += first_node[name and name.split(":")[end]]
    indptr = torch.nn.functional.pad(dst.bincount(minlength=node_starts[-1]).cumsum(0), (1, 0)).to(edge_dtype)
    order = dst.argsort(stable=True)
    del dst

    types: dict[str, Any] = {}
    edge_attributes = {name: values[order] for name, values in _attributes(folder, fields, "edge", edges).items()}
    edge_ids = order
    if None not in nodes:
        type_ids = torch.repeat_interleave(torch.tensor(list(edges.values())))[order]
        type_dtype = _narrowest(len(edges) - 1, torch.uint8, torch.int16, torch.int32) if narrows else torch.int64
        types = {
            "node_type_offset": torch.tensor(node_starts, dtype=node_dtype),
            "type_per_edge": type_ids.to(type_dtype),
            "node_type_to_id": dict(zip(nodes, itertools.count())),
            "edge_type_to_id": dict(zip(edges, itertools.count())),
        }
        edge_ids = order - torch.tensor(edge_starts)[type_ids]
    if keeps_ids:
        edge_attributes[gb.ORIGINAL_EDGE_ID] = edge_ids.to(edge_dtype)
    node_attributes = _attributes(folder, fields, "node", nodes)
    graph = gb.fused_csc_sampling_graph(
        indptr, src[order], node_attributes=node_attributes or None, edge_attributes=edge_attributes or None, **types
    )
    return graph, {"node": nodes, "edge": edges}
