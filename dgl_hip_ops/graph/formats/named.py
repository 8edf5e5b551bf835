"""A relation's formats by DGL's names: "coo", "csr" and "csc"."""

from collections.abc import Callable, Iterable, Sequence

from torch import Tensor

from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.formats.checked import checked_coo, checked_csr
from dgl_hip_ops.primitives.common.checks import as_ids, check_choice
from dgl_hip_ops.primitives.common.sparse import DST, SRC

FORMATS = ("coo", "csr", "csc")
FORMAT_SIDES = {"csr": SRC, "csc": DST}


def allowed_formats(formats: Iterable[str]) -> tuple[str, ...]:
    """Checks the names of formats, and returns them in DGL's order."""
    names = list(formats)
    for name in names or [""]:
        check_choice("a format", name, FORMATS)
    return tuple(name for name in FORMATS if name in names)


def has_format(relation: Adjacency, name: str) -> bool:
    """Whether the relation has built that format already."""
    return relation.has_coo() if name == "coo" else relation.has_csr(FORMAT_SIDES[name])


def create_format(relation: Adjacency, name: str) -> None:
    """Builds that format of the relation, unless it is there."""
    if name == "coo":
        relation.ids(SRC), relation.ids(DST)
    else:
        relation.csr(FORMAT_SIDES[name])


def checked_relation(
    name: str, arrays: Sequence[Tensor], shape: tuple[int, int], is_private: bool = False
) -> Adjacency:
    """Makes a relation from a user's (src, dst) or (indptr, indices, edge ids). Empty edge ids stand for 0, 1, 2..."""
    first = as_ids("the first id array", arrays[0])
    second = as_ids("the second id array", arrays[1], first.dtype, first.device)
    if name == "coo":
        return checked_coo(first, second, shape, is_private=is_private)
    edge_ids = as_ids("the edge id array", arrays[2], first.dtype, first.device) if len(arrays[2]) else None
    relation = checked_csr(FORMAT_SIDES[name], first, second, edge_ids, shape)
    known = relation.sides[FORMAT_SIDES[name]]
    known.omits_edge_ids, known.lends_csr = edge_ids is None, not is_private
    return relation


def merged(relations: Sequence[Adjacency]) -> Adjacency:
    """Gives the first relation the formats that the others have of the same edges, and returns it."""
    for other in relations[1:]:
        for side, more in zip(relations[0].sides, other.sides, strict=True):
            side.ids, side.csr = side.ids or more.ids, side.csr or more.csr
            side.omits_edge_ids |= more.omits_edge_ids
    return relations[0]


def copy_formats(
    relation: Adjacency, names: Sequence[str], convert: Callable[[Tensor], Tensor] = lambda ids: ids
) -> Adjacency:
    """A relation with caches of its own, which hold just those formats, with every array converted."""
    shape, parts = relation.sizes[:2], []
    for name in names:
        if name == "coo":
            parts.append(Adjacency.from_coo(convert(relation.ids(SRC)), convert(relation.ids(DST)), *shape))
        else:
            old = relation.csr(FORMAT_SIDES[name])
            edge_ids = None if old.edge_ids is None else convert(old.edge_ids)
            new = old._replace(indptr=convert(old.indptr), indices=convert(old.indices), edge_ids=edge_ids)
            parts.append(Adjacency.from_csr(FORMAT_SIDES[name], new, *shape))
    copy = merged(parts)
    for new_side, old_side in zip(copy.sides, relation.sides, strict=True):
        new_side.is_sorted, new_side.max_degree = old_side.is_sorted, old_side.max_degree
    return copy
