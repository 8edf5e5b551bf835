"""Sizes the table of id_table.cuh."""

from typing import NamedTuple

from dgl_hip_ops.runtime import Tuning

MAX_IDS = 2**30  # slots and claims must fit in 31 bits


class IdTable(NamedTuple):
    slots: int
    hashed: bool
    key_type: str
    words: int  # its size, in u64


def id_table(tuning: Tuning, ids: int, limit: int) -> IdTable:
    """Sizes a table for at most `ids` different ids below `limit`. Its size never depends on a large `limit`."""
    if limit <= min(max(4 * ids, tuning.direct_table_slots), 2**31 - 2):
        slots = limit + 2 - limit % 2
        return IdTable(slots, False, "u32", slots // 2)
    slots = (ids * 3 // 4 + 1) * 2
    if limit < 2**32:
        return IdTable(slots, True, "u32", slots)
    return IdTable(slots, True, "u64", slots // 2 * 3)
