"""For each torch function that may meet the ragged mailbox, what it then computes. Any other needs buckets."""

from dgl_hip_ops.fusion.mailbox.rules import pointwise, products, reductions, shapes  # noqa: F401 (registers them)
from dgl_hip_ops.fusion.mailbox.rules.table import IN_PLACE, RULES, VIEWS, Call

__all__ = ["IN_PLACE", "RULES", "VIEWS", "Call"]
