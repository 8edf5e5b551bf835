"""The operations that may run on padded rows, each with the masks that make it right. Any other is refused."""

from dgl_hip_ops.replay.rules import graphs, indexing, reductions, rowwise, segments, shapes  # noqa: F401 (for the table)
from dgl_hip_ops.replay.rules.table import Operation, rule_for

__all__ = ["Operation", "rule_for"]
