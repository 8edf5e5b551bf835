"""The plain values that operators hand to back ends. All tensors are contiguous and checked."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

# Message passing counts edges and nodes in 32 bits. A winner is the low bits of an edge id in an
# int32, or -1, since the backward pass reads one for every value of every edge.
MAX_COUNT = 2**32 - 2
VECTOR_BYTES = 16  # the widest load


class Compressed(NamedTuple):
    """A CSR. Without `edge_ids`, an entry's edge id is its position."""

    indptr: Tensor
    indices: Tensor
    edge_ids: Tensor | None
    entries: int
    longest: int | None = None  # no row has more entries


class Operand(NamedTuple):
    """Features, and which of their rows an entry reads: index[entry], its row's, or its own."""

    data: Tensor
    row_index: Tensor | None = None
    by_row: bool = False


# A message for each edge, from the left operand, the right one and the winners. They must be like those
# that it was prepared for: in shape, in type, and in their addresses modulo VECTOR_BYTES.
PreparedMap = Callable[[Tensor, Tensor | None, Tensor | None], Tensor]


class Findings(NamedTuple):
    """What a survey learns about an array of ids."""

    extreme: int  # a negative id if there is one, or else the largest, or else 0
    ascending: bool
    repeats: int | None = None  # no id occurs more often


class Picks(NamedTuple):
    """Entries picked from rows. Those of the i-th row asked for lie at offsets[i]:offsets[i + 1]."""

    offsets: Tensor
    rows: Tensor
    cols: Tensor
    edge_ids: Tensor


class Labels(NamedTuple):
    """Ids numbered by first appearance after some seeds; of repeated seeds the last counts."""

    nodes: Tensor
    ids: Tensor
    targets: Tensor  # positions among the seeds, or -1
    first_stray_target: int | None


class Link(NamedTuple):
    """A relation as a sampler follows it: from the node type of its rows to that of its columns."""

    matrix: Compressed
    row_type: int
    col_type: int


class HopEdges(NamedTuple):
    """What one hop picked from one relation, with nodes numbered as the sample numbers them."""

    rows: Tensor  # an indptr; or, if each node is expanded once, the row of each edge
    cols: Tensor
    edge_ids: Tensor


class Hops(NamedTuple):
    """A sample of several hops. Each hop's nodes are a prefix of the next one's."""

    nodes: list[Tensor]  # [type]
    node_counts: list[list[int]]  # [hop][type], the seeds first
    edges: list[list[HopEdges]]  # [hop][relation]


class WalkStep(NamedTuple):
    matrix: Compressed
    shares: Tensor | None  # see reference.shares
    stop: float
