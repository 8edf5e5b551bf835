"""Operations within each graph of a batch. `lengths` is (graphs,), and must sum to the rows."""

import math

import torch
from torch import Tensor

from dgl_hip_ops.operators.binary_reduce import binary_reduce, check_sizes
from dgl_hip_ops.operators.common.checks import check_features
from dgl_hip_ops.operators.common.library import is_traced
from dgl_hip_ops.operators.common.memo import TensorMemo
from dgl_hip_ops.operators.common.message import Message
from dgl_hip_ops.operators.common.sparse import DST, EDGE, Csr, Formats
from dgl_hip_ops.operators.coo_to_csr import expand_rows
from dgl_hip_ops.operators.edge_softmax import check_logits, edge_softmax
from dgl_hip_ops.operators.segment_reduce import segment_offsets
from dgl_hip_ops.runtime.streams import is_capturing

_BROADCAST = Message("copy", DST, EDGE, EDGE)

# The largest of some lengths. A batch's is noted while its sizes are on the host.
known_longest = TensorMemo[int]()


def _segments(lengths: Tensor, rows: int) -> Csr:
    """The rows as edges into their graphs. They have no sources, so the indices are never read."""
    indptr = segment_offsets(lengths, rows)
    return Csr(indptr, indptr, None, rows)


def softmax(values: Tensor, lengths: Tensor) -> Tensor:
    """(rows, *F) to the same, over the rows of each graph."""
    sizes = (0, lengths.shape[0], values.shape[0])
    check_logits(values, sizes, lengths.device)
    csc = _segments(lengths, sizes[EDGE])
    owners = expand_rows(csc.indptr, csc.nnz)
    return edge_softmax(values, Formats(*sizes, None, csc, owners, owners))


def broadcast(values: Tensor, lengths: Tensor, rows: int) -> Tensor:
    """(graphs, *F) to (rows, *F). Unlike repeat_interleave it does not wait, and its gradient is deterministic."""
    sizes = (0, lengths.shape[0], rows)
    check_features("graph_feat", values, sizes[DST], lengths.device)
    check_sizes(sizes)
    return binary_reduce(values, None, Formats(*sizes, None, _segments(lengths, rows)), _BROADCAST)


def top_rows(values: Tensor, lengths: Tensor, k: int, descending: bool, column: int | None) -> tuple[Tensor, Tensor]:
    """Of (rows, F), each graph's first k as (graphs, k, F), and their positions in it.

    They are ranked by one column, or each column by itself. A graph with fewer rows is padded with an infinity.
    It waits only to learn the longest length.
    """
    rows, starts = values.shape[0], segment_offsets(lengths, values.shape[0]).unsqueeze(1)
    # A trace or a recording is replayed with other lengths, so it must not be given a remembered number.
    if is_traced() or is_capturing(lengths.device) or (longest := known_longest.get(lengths)) is None:
        known_longest.put(lengths, longest := int(lengths.max()))
    at = starts[:-1] + torch.arange(max(longest, k), device=values.device)
    padded = torch.nn.functional.pad(values, (0, 0, 0, 1), value=-math.inf if descending else math.inf)
    padded = padded.index_select(0, at.masked_fill_(at >= starts[1:], rows).view(-1)).unflatten(0, at.shape)
    if column is None:
        positions = padded.argsort(1, descending)[:, :k]
        return padded.gather(1, positions), positions
    positions = padded[..., column].topk(k, -1, descending).indices
    return padded.gather(1, positions.unsqueeze(2).expand(-1, -1, values.shape[1])), positions
