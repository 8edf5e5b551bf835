"""Bounds the memory that expressions hold: copies of edge features, hoisted products, and steps that were stored.

Unfused, a program has a tensor of edges x features for each node table that it gathers. The expressions of a table
may hold that much in its place. Once they hold more, the program goes on with real tensors, which are freed in turn.
"""

import math

from dgl_hip_ops.fusion import scope
from dgl_hip_ops.fusion.value import Value
from dgl_hip_ops.primitives.common.sparse import EDGE

_ALLOWANCE = 1.25  # of the widest step, which leaves room for narrow features beside a wide one
_NARROW = 0.2  # of the widest step: a narrower gather spares next to nothing
_MAX_GATHERS = 3  # the most that add to the allowance, since a built-in function would have made none


def spend(value: Value, size: float) -> None:
    """Charges bytes to the node tables that the value reads."""
    for rows in (gathered := value.gathered):
        rows.spent += size / len(gathered)


def affords(value: Value, size: float = 0) -> bool:
    """Charges what a new value holds, with `size` bytes more, and returns whether it may stay an expression."""
    if scope.mode() is scope.Mode.LAYER:  # which copies nothing
        return True
    gathered = value.gathered
    size += sum([x.detail.tensor.nbytes for x in value.args if x.op == "table" and x.detail.target == EDGE])
    if value.op == "dense" and value.detail.hoist:
        # For each node, its product in float32, and the operand that is saved for that.
        size += sum([len(x.tensor) * math.prod(value.shape) * 4 + x.tensor.nbytes for x in gathered])
    spend(value, size)
    wide = sum([x.tensor.nbytes >= len(x.tensor) * value.widest * _NARROW for x in gathered])
    allowed = _ALLOWANCE * min(max(wide, 1), _MAX_GATHERS) * value.widest * value.relation.num_edges
    further_copies = sum([rows.tensor.nbytes for rows in gathered[_MAX_GATHERS:]])
    return sum([rows.spent for rows in gathered]) + further_copies <= allowed
