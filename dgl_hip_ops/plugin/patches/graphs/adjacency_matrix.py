"""Makes `g.adj()` without sorting the edges anew for each matrix."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import dgl_import_repair
from dgl_hip_ops.graph.formats.adjacency import Adjacency, is_recording
from dgl_hip_ops.graph.formats.checked import checked_coo
from dgl_hip_ops.graph.formats.lending import lent_arrays
from dgl_hip_ops.graph.formats.named import FORMATS, copy_formats, has_format
from dgl_hip_ops.graph.formats.watching import are_equal, copies_of
from dgl_hip_ops.patching import FAST_PATH, replaces
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.primitives.common.library import build_to_keep
from dgl_hip_ops.primitives.common.sparse import DST, SRC

_STANDS_IN = not dgl_import_repair.has_library("dgl.sparse")  # or the library keeps the matrices on the CPU


def _copy_of(relation: Adjacency) -> Adjacency:
    """Copies a relation with all its formats, or with only its COO if a write may have made them disagree."""
    is_lent = any([lent_arrays(relation, name) for name in FORMATS])
    names = ["coo"] if is_lent else [name for name in FORMATS if has_format(relation, name)]
    return copy_formats(relation, names, Tensor.clone)


def _ends(index: Any, etype: int) -> Sequence[Tensor]:
    """The relation's sources and destinations, by edge id, in the graph's own memory."""
    if type(index) is DeviceIndex:
        return index.graph.arrays(etype, "coo")
    relation = index.get_relation_graph(etype)
    has_coo = any("coo" in names for names in relation.formats().values())
    ends: Sequence[Tensor] = (relation if has_coo else relation.formats(["coo"])).edges(0, "eid")[:2]
    return ends


def _pattern(index: Any, etype: int, shape: tuple[int, int]) -> Any:
    """A copy of that relation, which the graph keeps for its next matrix as long as the two have the same edges."""
    from dgl_hip_ops.plugin.sparse.pattern import Pattern

    if type(index) is DeviceIndex:
        relation, kept = index.graph.relations[etype], index.graph.derived
        if is_recording(relation.device):  # a recording is of one fixed graph, and what it makes cannot be kept
            return kept.get(("pattern", etype)) or Pattern(relation)
        ends = lent_arrays(relation, "coo")
    else:
        relation, kept, ends = None, vars(index).setdefault("_derived", {}), list(_ends(index, etype))
    pattern = kept.get(("pattern", etype))
    if pattern is None or (ends and not are_equal(ends, [pattern.edges.ids(SRC), pattern.edges.ids(DST)])):
        if relation is None:
            rows, columns = copies_of(ends)
            edges = checked_coo(rows, columns, shape, is_private=True)
        else:
            edges = build_to_keep(_copy_of, relation)
        pattern = kept["pattern", etype] = Pattern(edges)
    return pattern


@replaces(FAST_PATH, "dgl.heterograph:DGLGraph.adj")
def adj(stock: Any, g: Any, etype: Any, eweight_name: str | None) -> Any:
    """Gives the adjacency matrix, from one copy of the relation for all calls.

    DGL copies it each time, and fails on `eweight_name` in a graph of one type.
    """
    from dgl.sparse import SparseMatrix, from_coo  # loaded on first use

    from dgl_hip_ops.plugin.sparse.matrix import Matrix

    index, relation = g._graph, g.get_etype_id(etype)
    source, _, destination = g.canonical_etypes[relation]
    # For a block this makes a square matrix, as in DGL: a type's name stands for its source nodes first.
    shape = (g.num_nodes(source), g.num_nodes(destination))
    if eweight_name is None:
        values = torch.ones(index.num_edges(relation), device=g.device)
    else:
        values = g._edge_frames[relation][eweight_name]
    is_ours = _STANDS_IN or type(index) is DeviceIndex
    if is_ours and shape[DST] == g.num_dst_nodes(destination) and values.dim() <= 2:
        return SparseMatrix(Matrix(_pattern(index, relation, shape), values))
    return from_coo(*_ends(index, relation), values, shape)
