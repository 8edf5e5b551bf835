"""Maps a bare `edge_index` to its relation, so that a graph is sorted once however many layers and steps use it.

A tensor's identity only says where to look. What is found there is used only if a private copy of the ids equals the
tensor, so no write is missed. Edges that come grouped by destination, as a sampler's do, need no mark: the pass that
checks their range sees that, and they are then not sorted by that side.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric import EdgeIndex

from dgl_hip_ops.fusion import scope
from dgl_hip_ops.graph.formats.adjacency import Adjacency, is_recording
from dgl_hip_ops.graph.formats.checked import checked_coo
from dgl_hip_ops.graph.formats.promised import Promised
from dgl_hip_ops.primitives.common.checks import ID_DTYPES
from dgl_hip_ops.primitives.common.library import build_to_keep, is_traced, must_do_without_a_wait
from dgl_hip_ops.primitives.validate import id_stats
from dgl_hip_ops.runtime.streams import Shared

_MAX_RELATIONS = 4  # of one list of edges, which may be used with several node counts
_GENERATIONS = 4  # a layer removes loops and adds them, and so may its model. A longer chain would never be freed.
_MAX_GROWTH = 8  # by self loops, which may still make a smaller graph large enough to be fused


def _id_dtype(*counts: int) -> torch.dtype:
    return torch.int32 if max(counts) < 2**31 else torch.int64


class _Edges:
    """A private copy of (2, nnz) ids, and the relations that were made of it."""

    def __init__(self, ids: Tensor) -> None:
        self.stats = id_stats(list(ids), True)
        dtype = _id_dtype(ids.shape[1], *[abs(found.extreme) + 1 for found in self.stats])
        self.ids = Shared(ids.to(dtype, memory_format=torch.contiguous_format, copy=True), ids.device)
        self.relations: dict[tuple[int, int], tuple[Adjacency, Adjacency]] = {}

    def relation(self, shape: tuple[int, int], is_reversed: bool) -> Adjacency | None:
        """What `relation_of` gives. Both directions share their formats."""
        if not all([0 <= found.extreme < count for found, count in zip(self.stats, shape, strict=True)]):
            return None
        if (both := self.relations.get(shape)) is None:
            if len(self.relations) >= _MAX_RELATIONS:
                self.relations.clear()
            src, dst = self.ids.get().to(torch.promote_types(self.ids.get().dtype, _id_dtype(*shape)))
            relation = checked_coo(src, dst, shape, stats=self.stats, is_private=True)
            both = self.relations[shape] = relation, relation.reverse()
        return both[is_reversed]


class _Slot:
    """The edges that a tensor last held."""

    edges: _Edges | None = None

    def relation(self, ids: Tensor, shape: tuple[int, int], is_reversed: bool) -> Adjacency | None:
        """Compares the ids with those that it has, and takes them if they differ. Returns what `relation_of` does."""
        if (edges := self.edges) is None or not torch.equal(ids, edges.ids.get()):
            edges = self.edges = None  # frees the old formats first
            edges = self.edges = build_to_keep(_Edges, ids)
        return build_to_keep(edges.relation, shape, is_reversed)


_Descendants = dict[tuple[str, ...], _Slot]  # by the functions that led to each


class _Family(NamedTuple):
    """A tensor's slot, those of the tensors that were last made of it, and its place among each near ancestor's."""

    slot: _Slot
    descendants: _Descendants
    places: list[tuple[_Descendants, tuple[str, ...]]]


_families: Any = WeakIdKeyDictionary()  # by tensor, so that a graph's formats are freed with it


def _family_of(edge_index: Tensor) -> _Family:
    family: _Family = _families.get(edge_index) or _families.setdefault(edge_index, _Family(_Slot(), {}, []))
    return family


def made_of(result: Any, edge_index: Any, function: str) -> Any:
    """Notes that `function` made `result` of `edge_index`, and returns it. An equal result is not sorted again."""
    if is_traced() or not (isinstance(result, Tensor) and isinstance(edge_index, Tensor)):  # torch.fx has proxies
        return result
    if not scope.is_worthwhile(scope.Extent((0, 0, result.shape[-1] * _MAX_GROWTH), result.device)):
        return result
    parent = _family_of(edge_index)
    ancestors = [(kept, path) for kept, path in (*parent.places, (parent.descendants, ())) if len(path) < _GENERATIONS]
    places = [(kept, (*path, function)) for kept, path in ancestors]
    slot = next((kept[path] for kept, path in places if path in kept), None) or _Slot()
    for kept, path in places:
        kept[path] = slot
    _families[result] = _Family(slot, {}, places)
    return result


def _recorded(ids: Tensor, shape: tuple[int, int]) -> Adjacency:
    """A relation that each replay sorts anew. Looking its ids up checks them on the device, as PyG's gather does."""
    nodes = torch.arange(max(shape), dtype=_id_dtype(ids.shape[1], *shape), device=ids.device)
    src, dst = (nodes[:count].index_select(0, row) for count, row in zip(shape, ids, strict=True))
    return Adjacency.from_coo(src, dst, *shape)


def relation_of(
    edge_index: Tensor, shape: tuple[int, int], is_reversed: bool = False, may_wait_later: bool = False
) -> Adjacency | None:
    """The relation from row 0 of (2, nnz) ids to row 1, or its reverse. None if an id is out of its row's `shape`.

    It waits once, or twice if the ids have changed. While a GPU graph is recorded it neither waits nor remembers.
    With `may_wait_later`, a tensor that was seen before is compared when its edges are needed. A bad id then raises.
    """
    ids = edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index
    if must_do_without_a_wait():  # to sort in each replay would cost more than replays gain
        return None
    if is_recording(ids.device):
        relation = _recorded(ids, shape)
        return relation.reverse() if is_reversed else relation
    slot = _family_of(edge_index).slot
    known = slot.edges.relations.get(shape) if may_wait_later and slot.edges is not None else None
    if known is None or known[0].num_edges != ids.shape[1]:
        return slot.relation(ids, shape, is_reversed)
    ids = ids.clone()  # as they are now

    def find() -> Adjacency:
        if (relation := slot.relation(ids, shape, is_reversed)) is None:
            raise IndexError(f"edge_index has an id that is negative, or beyond its row's number of nodes {shape}")
        return relation

    return Promised(known[is_reversed], find)


def may_fuse(edge_index: Any) -> bool:
    """Whether this is a dense edge_index with enough edges for fusion, and that is on."""
    if is_dynamo_compiling() or not isinstance(edge_index, Tensor) or len(shape := edge_index.shape) != 2:
        return False
    # A tracer's sizes are not plain numbers, and comparing one would tie the trace to it.
    if not isinstance(shape[1], int) or not scope.is_worthwhile(scope.Extent((0, 0, shape[1]), edge_index.device)):
        return False
    is_dense = shape[0] == 2 and edge_index.dtype in ID_DTYPES and edge_index.layout is torch.strided
    return is_dense and scope.mode() not in (scope.Mode.OFF, scope.Mode.LAYER)


def relation_to_fuse(
    edge_index: Tensor, shape: tuple[int, int], is_reversed: bool, is_bounded: bool = True
) -> Adjacency | None:
    """As `relation_of`, for an edge_index that `may_fuse`. Also None if it has too many nodes for that.

    It `is_bounded` if an id beyond `shape` would be an error in PyG too.
    """
    if not scope.is_worthwhile(scope.Extent((*shape, edge_index.shape[1]), edge_index.device)):
        return None
    if scope.this_thread.trusted is None:
        # Under fuse() a value may go from one call into the next, so both must get the very same relation.
        return relation_of(edge_index, shape, is_reversed, is_bounded and scope.mode() is scope.Mode.DEFAULT)
    # Nothing is written between the calls of trusted code, so they share one comparison.
    if (key := (id(edge_index), shape, is_reversed)) not in (known := scope.this_thread.known):
        known[key] = relation_of(edge_index, shape, is_reversed, is_bounded)
    relation: Adjacency | None = known[key]
    return relation
