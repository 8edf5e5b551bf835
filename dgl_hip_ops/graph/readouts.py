"""Operations within each graph of a batch. `lengths` is (graphs,), and must sum to the rows."""

import math

import torch
from torch import Tensor

from dgl_hip_ops.primitives.binary_reduce import binary_reduce, check_sizes
from dgl_hip_ops.primitives.common.checks import check_features
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, Csr, Formats
from dgl_hip_ops.primitives.coo_to_csr import expand_rows
from dgl_hip_ops.primitives.edge_softmax import check_logits, edge_softmax
from dgl_hip_ops.primitives.segment_reduce import segment_offsets

_BROADCAST = Message("copy", DST, EDGE, EDGE)


def _segments(lengths: Tensor, rows: int) -> Csr:
    """The rows as edges into their graphs. They have no sources, so the indices are never read."""
    indptr = segment_offsets(lengths, rows)
    return Csr(indptr, indptr, None, rows)


def softmax(values: Tensor, lengths: Tensor) -> Tensor:
    """The softmax of (rows, *F) values over the rows of each graph, in the same shape."""
    sizes = (0, lengths.shape[0], values.shape[0])
    check_logits(values, sizes, lengths.device)
    csc = _segments(lengths, sizes[EDGE])
    owners = expand_rows(csc.indptr, csc.nnz)
    return edge_softmax(values, Formats(*sizes, None, csc, owners, owners))


def broadcast(values: Tensor, lengths: Tensor, rows: int) -> Tensor:
    """Repeats (graphs, *F) to (rows, *F). Unlike repeat_interleave, it never waits and has a deterministic gradient."""
    sizes = (0, lengths.shape[0], rows)
    check_features("graph_feat", values, sizes[DST], lengths.device)
    check_sizes(sizes)
    return binary_reduce(values, None, Formats(*sizes, None, _segments(lengths, rows)), _BROADCAST)


def top_rows(values: Tensor, lengths: Tensor, k: int, descending: bool, column: int | None) -> tuple[Tensor, Tensor]:
    """Each graph's first k rows of (rows, F), as (graphs, k, F), and their positions in that graph.

    They are ranked by one column, or each column by itself, and the earlier of equals comes first. A graph with fewer
    rows is padded with an infinity. All rows are sorted together, since padding them would wait for the longest.
    """
    rows, indptr = values.shape[0], segment_offsets(lengths, values.shape[0])
    keys = values.detach() if column is None else values.detach()[:, column, None]
    by_key = keys.argsort(dim=0, descending=descending, stable=True)
    order = by_key.gather(0, expand_rows(indptr, rows)[by_key].argsort(dim=0, stable=True))
    starts, ranks = indptr[:-1, None], torch.arange(k, device=values.device)
    at = starts + ranks
    is_padding = (at >= indptr[1:, None]).unsqueeze(2)
    if not rows:  # nothing to gather from
        order, values = order.new_zeros(1, order.shape[1]), torch.nn.functional.pad(values, (0, 0, 0, 1))
    best = order[at.masked_fill_(is_padding[..., 0], 0)]
    found = values.gather(0, best.flatten(0, 1).expand(-1, values.shape[1])).unflatten(0, at.shape)
    found = found.masked_fill(is_padding, -math.inf if descending else math.inf)
    positions = torch.where(is_padding, ranks[:, None], best - starts[:, None])
    return found, positions if column is None else positions.squeeze(2)
