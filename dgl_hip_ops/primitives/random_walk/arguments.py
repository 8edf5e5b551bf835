"""What the walks take and give."""

from typing import NamedTuple

from torch import Tensor


class Relations(NamedTuple):
    """Each relation that the walks use, once: its CSR, and its (nnz,) weights by edge id or None."""

    indptr: list[Tensor]
    indices: list[Tensor]
    edge_ids: list[Tensor | None]
    weights: list[Tensor | None]


class Walks(NamedTuple):
    starts: Tensor  # (n,), not yet checked
    length: int
    with_edges: bool
    key: int


class Traces(NamedTuple):
    """The nodes and edges that walks visit. A walk that has ended is filled with -1."""

    nodes: Tensor  # (n, length + 1)
    edges: Tensor  # (n, length), or (n, 0) if they were not asked for
    failed: Tensor  # (1,): not zero if a start, a chance of stopping or the weights of a visited row are bad


def new_traces(walks: Walks, *_: object) -> Traces:
    """Allocates the traces of these walks. Only `failed` is initialised."""
    starts, length, count = walks.starts, walks.length, walks.starts.shape[0]
    return Traces(
        starts.new_empty((count, length + 1)), starts.new_empty((count, length * walks.with_edges)), starts.new_zeros(1)
    )
