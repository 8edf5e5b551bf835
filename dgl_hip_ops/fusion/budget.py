"""Bounds the memory that expressions hold: copies of edge features, hoisted products, and steps that were stored.

Unfused, a program has a tensor of edges x features for each node table that it gathers. The expressions of a table
may hold that much in its place. Once they hold more, the program goes on with real tensors, which are freed in turn.
"""

import math

from dgl_hip_ops.fusion import scope
from dgl_hip_ops.fusion.value import Value
from dgl_hip_ops.operators.common.sparse import EDGE

_ALLOWANCE = 1.25  # of the widest step, which leaves room for narrow features beside a wide one


def spend(value: Value, size: float) -> None:
    """Charges bytes to the node tables that the value reads."""
    for rows in (gathered := value.gathered):
        rows.spent += size / len(gathered)


def affords(value: Value) -> bool:
    """Charges what a new value holds, and returns whether it may stay an expression."""
    if scope.mode() is scope.Mode.LAYER:  # which copies nothing
        return True
    gathered = value.gathered
    size = sum([x.detail.tensor.nbytes for x in value.args if x.op == "table" and x.detail.target == EDGE])
    if value.op == "dense" and value.detail.hoist:
        # For each node, its product in float32, and the operand that is saved for that.
        size += sum([len(x.tensor) * math.prod(value.shape) * 4 + x.tensor.nbytes for x in gathered])
    spend(value, size)
    allowed = _ALLOWANCE * len(gathered) * value.widest * value.relation.num_edges
    return sum([rows.spent for rows in gathered]) <= allowed
