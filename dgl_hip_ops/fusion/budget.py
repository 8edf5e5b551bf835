"""Bounds the memory that expressions hold: copies of operands, hoisted products, and steps that were stored.

Unfused, a program holds its widest step, both ends of an edge, and any other gather that it still has.
An expression may hold about as much in their place. Once it holds more, the program goes on with real tensors, which
are freed in turn.
"""

import math

from dgl_hip_ops.fusion import scope
from dgl_hip_ops.fusion.value import Rows, Value, copy_lent, walk

ALLOWANCE = 1.25  # leaves room for narrow features beside a wide one
_FEW = 3  # the node tables of an attention


def spend(value: Value, size: float) -> None:
    """Charges bytes to the node tables that the value reads."""
    for rows in (gathered := value.gathered):
        rows.spent += size / len(gathered)


def is_overdrawn() -> bool:
    """Whether built-in messages are to be real until the next reduction. In a long sum, each would keep its copies."""
    return (current := scope.innermost()) is not None and current is scope.this_thread.overdrawn


def _row_bytes(rows: Rows) -> int:
    return rows.nbytes // rows.shape[0]


def _has_room(value: Value) -> bool:
    gathered, a_byte_an_edge = value.gathered, ALLOWANCE * value.relation.num_edges
    shown = [(rows, rows.handle()) for rows in gathered if rows.handle is not None]
    spared = sum([_row_bytes(rows) for at, (rows, held) in enumerate(shown) if at < 2 or held is not None])
    # A dot product stores next to nothing, but what follows it may.
    few_copies = [min(_FEW * rows.nbytes, a_byte_an_edge * _row_bytes(rows)) for rows in gathered]
    allowed = max([a_byte_an_edge * max(value.widest, spared), *few_copies])
    return sum([rows.spent + rows.nbytes for rows in gathered]) <= allowed


def _is_stored_anyway(value: Value, lent: list[Rows]) -> bool:
    """Whether a step that reads real tensors of edges is better computed at once than kept with copies of them.

    A wide copy takes as long as the step. Outside a message function the step is mostly the edges' next state, which
    each kernel that skipped it would compute again. After a dense step that stays on the edges, little is left to skip.
    """
    if value.op != "pointwise" or not lent:
        return False
    if any([x.op == "dense" and not x.detail.hoist for x in value.args]):
        is_held = any([x.is_held for x in walk(value, Value.inputs) if x not in value.args])
        return not (is_held and scope.mode() is scope.Mode.ONE_CALL)
    is_wide = any([math.prod(rows.shape[1:]) > 1 and _row_bytes(rows) >= value.widest for rows in lent])
    return is_wide and scope.mode() is scope.Mode.EVERYWHERE


def affords(value: Value, size: float = 0) -> bool:
    """Whether a new value may stay an expression that holds `size` bytes more. If so, it copies what it was lent."""
    if scope.this_thread.trusted or scope.mode() is scope.Mode.LAYER:  # which copy nothing
        return True
    lent = [rows for rows in value.tables if rows.is_lent]
    if _is_stored_anyway(value, lent):
        return False
    size += sum([rows.nbytes for rows in lent])
    if value.op == "dense" and value.detail.hoist:
        # For each node, its product in float32, and the operand that is saved for that.
        size += sum([x.shape[0] * math.prod(value.shape) * 4 + x.nbytes for x in value.gathered])
    if size:
        spend(value, size)
    if has_room := _has_room(value):
        copy_lent(lent)
    else:
        scope.this_thread.overdrawn = scope.innermost()
    return has_room
