"""Message passing on one relation. It checks the operands, resolves the formats, and then calls the operator."""

from torch import Tensor

from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.primitives.binary_reduce import binary_reduce, check_operands, targets_written
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC, Formats
from dgl_hip_ops.primitives.edge_softmax import check_logits, edge_softmax


def pass_messages(relation: Adjacency, message: Message, lhs: Tensor, rhs: Tensor | None = None) -> Tensor:
    """Runs any SpMM or SDDMM. The operands and the result are (rows of their target, *F). A copy ignores rhs."""
    rhs = None if message.op == "copy" else rhs
    check_operands(lhs, rhs, relation.sizes, relation.device, message)
    return binary_reduce(lhs, rhs, relation.formats(targets_written(lhs, rhs, message)), message)


def softmax_by_destination(relation: Adjacency, logits: Tensor) -> Tensor:
    """The softmax of (nnz, *F) logits over each destination's edges, in the same shape."""
    check_logits(logits, relation.sizes, relation.device)
    return edge_softmax(logits, Formats(*relation.sizes, None, relation.csr(DST), relation.ids(SRC), relation.ids(DST)))


def gather(table: Tensor, rows: Tensor) -> Tensor:
    """table[rows], for (n,) rows that are in range. Unlike torch's, its gradient is deterministic."""
    return pass_messages(Adjacency.grouping(rows, table.shape[0]), Message("copy", DST, EDGE, EDGE), table)
