"""Shares a relation's arrays with users, who may write to them in ways that torch does not count.

As in DGL, a format reads the arrays as they are when it is built, and shares no memory with another format.
"""

from torch import Tensor

from dgl_hip_ops.graph.formats.adjacency import Adjacency, is_recording
from dgl_hip_ops.graph.formats.named import FORMAT_SIDES
from dgl_hip_ops.graph.formats.watching import copies_of
from dgl_hip_ops.primitives.common.library import build_to_keep
from dgl_hip_ops.primitives.common.sparse import DST, SRC
from dgl_hip_ops.runtime.streams import Shared
from dgl_hip_ops.torch_compat import base_of

_WATCHED = 8  # a write through an older tensor goes unseen, and may lose only the error for a node without edges


def lend(relation: Adjacency, name: str, is_only_format: bool = False) -> None:
    """Gives that format memory of its own, and forgets what a write to it would make untrue. It does not wait."""
    if is_recording(relation.device):
        return
    if name == "coo":
        _lend_coo(relation, is_only_format)
    else:
        _lend_csr(relation, FORMAT_SIDES[name])


def lent_arrays(relation: Adjacency, name: str) -> list[Tensor]:
    """The arrays of that format, if users can write to them and the relation was made from them. Otherwise none."""
    if name == "coo":
        return [relation.ids(SRC), relation.ids(DST)] if relation.sides[SRC].lends_ids else []
    if not relation.sides[side := FORMAT_SIDES[name]].lends_csr:
        return []
    return [ids for ids in relation.csr(side)[:3] if ids is not None]


def _lend_coo(relation: Adjacency, is_only_format: bool) -> None:
    if not relation.sides[SRC].lends_ids:
        for side, known in enumerate(relation.sides):
            _own_ids(relation, side)
            known.lends_ids, known.is_sorted = True, False
        if relation.sides[DST].stands_in:
            _drop_matrices(relation)
    if is_only_format and not relation.is_volatile():  # DGL reads such a graph anew in each call
        _drop_matrices(relation)
        for known in relation.sides:
            known.keeps_csr = False


def _lend_csr(relation: Adjacency, side: int) -> None:
    known, csr = relation.sides[side], relation.csr(side)
    if any([ids is not None and _is_unfit(ids) for ids in csr[:3]]):
        _retire(relation, known.csr)
        indptr, indices, *edge_ids = copies_of([ids for ids in csr[:3] if ids is not None])
        own = csr._replace(indptr=indptr, indices=indices, edge_ids=edge_ids[0] if edge_ids else None)
        known.csr = Shared(own, relation.device)
    elif relation.sides[1 - side].ids is not None:
        _own_ids(relation, 1 - side)
    known.lends_csr = known.is_original


def _is_unfit(ids: Tensor) -> bool:
    """Whether lending needs a copy: a view keeps a larger buffer alive, and autograd refuses inference tensors."""
    return base_of(ids) is not None or ids.is_inference()


def _own_ids(relation: Adjacency, side: int) -> None:
    known, ids = relation.sides[side], relation.ids(side)
    if _is_unfit(ids) or (relation.has_csr(1 - side) and relation.csr(1 - side).indices is ids):
        _retire(relation, known.ids)
        known.ids = Shared(build_to_keep(ids.clone), relation.device)


def _drop_matrices(relation: Adjacency) -> None:
    for known in relation.sides:
        _retire(relation, known.csr)
        known.csr, known.is_original, known.stands_in, known.lends_csr = None, False, False, False


def _retire(relation: Adjacency, old: object) -> None:
    """Keeps a replaced format alive, since a GPU graph may have recorded its address."""
    source, destination = relation.sides
    source.retired += (old,)
    source.complete = destination.complete = None


def watch_destinations(relation: Adjacency, destinations: Tensor) -> None:
    """Remembers a tensor that a user got, since a write to it may leave a node without edges."""
    known = relation.sides[DST]
    if known.lacks_zero_degree() and not destinations.is_inference():
        known.shown = (*known.shown[1 - _WATCHED :], destinations)
