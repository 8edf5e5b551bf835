"""Reads the next batch's rows of a pinned table while this batch trains.

The rows are read for a guess of that batch's ids. They are used only if the real ids are the same and nothing has
asked to write to the table since, so they are the rows that a read at the proper time would give.
"""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.features.pinned import on_device
from dgl_hip_ops.primitives.common.library import build_to_keep, is_traced
from dgl_hip_ops.primitives.common.memo import TensorMemo
from dgl_hip_ops.primitives.gather_rows import IN_BACKGROUND, PINNED, gather_rows
from dgl_hip_ops.runtime import tuning_of
from dgl_hip_ops.runtime.host_memory import is_private
from dgl_hip_ops.runtime.streams import InBackground, is_capturing
from dgl_hip_ops.torch_compat import LARGE_TABLES, READ_AHEAD, has, is_copy_on_write, lazy_clone

Guess = Callable[[], Sequence[Tensor] | None]  # gives the next batch's ids for each node type, if it can

_MAX_MISSES = 2  # in a row

_readers = TensorMemo[tuple["weakref.ref[ReadAhead]", int]]()  # for a batch's ids: their reader, and their node type


class _WatchedTable:
    """A table as a device sees it, which knows whether the table may have changed.

    A version counter misses writes through `.data`, NumPy and DLPack. But all of those ask the storage for a writable
    pointer, which ends its being copy-on-write. The lazy clone is gone by then, so nothing is copied.
    """

    def __init__(self, table: Tensor, device: torch.device) -> None:
        self.mapped, self._table = on_device(table, device), table.detach()
        lazy_clone(self._table)
        weakref.finalize(self, self._table.data_ptr).atexit = False  # torch cannot resize a copy-on-write storage

    @staticmethod
    def is_possible(table: Tensor) -> bool:
        """Whether no writable pointer is out already. A second watch, which would hide a write from the first, is."""
        return has(READ_AHEAD) and has(LARGE_TABLES) and not table.requires_grad and is_private(table)

    def is_unchanged(self, table: Tensor) -> bool:
        return is_copy_on_write(table) and table.dtype is self._table.dtype and table.is_set_to(self._table)


class _EarlyRead(NamedTuple):
    table: _WatchedTable
    ids: Tensor
    rows: InBackground


class ReadAhead:
    """Reads ahead in one epoch: whichever large tables a batch's input nodes are read from."""

    def __init__(self) -> None:
        self._misses = 0
        self._ids: Sequence[Tensor] = ()
        self._guess: Guess = lambda: None
        # The reads for this batch and for the next, by the table's id and the node type.
        self._due: dict[tuple[int, int], _EarlyRead] = {}
        self._next: dict[tuple[int, int], _EarlyRead] = {}

    def has_given_up(self) -> bool:
        """Whether its reads keep going to waste, as when the program writes to the table in every step."""
        return self._misses >= _MAX_MISSES

    def begin_batch(self, ids: Sequence[Tensor], guess: Guess) -> None:
        """Takes a new batch's (n,) input nodes of each type. `guess` is called once, if that is worth its cost."""
        self._ids, self._guess, self._due, self._next = ids, functools.cache(guess), self._next, {}
        for node_type, of_type in enumerate(ids):
            _readers.put(of_type, (weakref.ref(self), node_type))

    def is_current(self, ids: Tensor, node_type: int) -> bool:
        return node_type < len(self._ids) and self._ids[node_type] is ids

    def read(self, table: Tensor, node_type: int) -> Tensor:
        """This batch's rows of the table. It also starts to read the next batch's."""
        ids, early = self._ids[node_type], self._due.pop((id(table), node_type), None)
        if early and not early.table.is_unchanged(table):
            early, self._misses = None, self._misses + 1  # its watch must end before another can begin
        watched = early.table if early else None
        is_large = len(ids) * table.nbytes >= tuning_of(ids.device).read_ahead_from_bytes * len(table)
        goes_on = is_large and not self.has_given_up()
        if goes_on and watched is None and _WatchedTable.is_possible(table):
            watched = _WatchedTable(table, ids.device)
        guess = self._guess() if goes_on and watched else None  # it waits, so it comes before the rows are queued
        # The comparison waits too, and takes longer the more of the early read is still on the bus.
        if early and torch.equal(early.ids, ids):
            rows, self._misses = early.rows.result(), 0
        else:
            rows = gather_rows(watched.mapped if watched else on_device(table, ids.device), ids, PINNED)
            self._misses += early is not None
        if watched and guess and not self.has_given_up():
            read = functools.partial(build_to_keep, gather_rows, watched.mapped, guess[node_type], IN_BACKGROUND)
            self._next[id(table), node_type] = _EarlyRead(
                watched, guess[node_type], InBackground(read, guess[node_type])
            )
        return rows


def read_pinned(table: Tensor, ids: Tensor) -> Tensor:
    """table[ids] on the GPU of the (n,) ids, which are in range, for a contiguous pinned table that it can map."""
    if (found := _readers.get(ids)) is not None and not is_traced() and not is_capturing(ids.device):
        reader, node_type = found[0](), found[1]
        if reader is not None and reader.is_current(ids, node_type) and table.numel():
            return reader.read(table, node_type)
    return gather_rows(on_device(table, ids.device), ids, PINNED)
