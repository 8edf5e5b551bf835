"""Mends, in memory, a graph from stock's preprocessing, which dgl_hip_ops 0.1 used too.

That sorted the edges by destination, but left their attributes in the order of the files.
"""

import contextlib
import warnings
from pathlib import Path
from typing import Any

import dgl.graphbolt as gb
import torch
from torch import Tensor

from dgl_hip_ops.plugin.graphbolt.ondisk import metadata
from dgl_hip_ops.plugin.graphbolt.ondisk.graph import build


def _ids_from_sources(folder: Path, graph: Any) -> Tensor | None:
    """Each edge's row in its file, if the edge files are there and still give this graph."""
    with contextlib.suppress(OSError, RuntimeError):
        fresh, _ = build(folder, metadata.read(folder)["graph"] | {"feature_data": []}, True, True)
        pairs = [(getattr(fresh, name), getattr(graph, name)) for name in ("csc_indptr", "indices", "type_per_edge")]
        if all(a is b if a is None or b is None else torch.equal(a, b) for a, b in pairs):
            return fresh.edge_attributes[gb.ORIGINAL_EDGE_ID]
    return None


def mend(folder: Path, graph: Any, has_edge_features: bool) -> None:
    """Puts the attributes on their edges, and gives the graph the ids that edge features are read by."""
    attributes = dict(graph.edge_attributes or {})
    stored_ids = attributes.pop(gb.ORIGINAL_EDGE_ID, None)
    if not attributes and not has_edge_features:
        return
    ids = _ids_from_sources(folder, graph) if stored_ids is None else stored_ids
    if ids is None:
        warnings.warn(
            f"{folder} was preprocessed by an earlier release, and its edge files are gone or have changed. Unless "
            "they were sorted by destination, its edge attributes and features are on the wrong edges. Restore them, "
            "and pass force_preprocess=True.",
            RuntimeWarning,
            stacklevel=2,
        )
        return
    order = ids.long()
    if graph.type_per_edge is not None:  # the ids count within each type
        counts = graph.type_per_edge.bincount()
        order = order + (counts.cumsum(0) - counts)[graph.type_per_edge.long()]
    attributes = {name: values[order] for name, values in attributes.items()}
    if has_edge_features or stored_ids is not None:
        attributes[gb.ORIGINAL_EDGE_ID] = ids
    graph.edge_attributes = attributes
