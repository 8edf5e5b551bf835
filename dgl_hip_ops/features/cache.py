"""A cache on the GPU for rows of a table that lies elsewhere."""

from collections.abc import Sequence

import torch
from torch import Tensor

_NO_KEY = torch.iinfo(torch.int64).min


class RowCache:
    """A direct-mapped cache of rows: key k can be held only in slot k % slots. `shape` is (slots, *F).

    It takes its memory on the device of the first keys that it sees.
    """

    def __init__(self, shape: Sequence[int], dtype: torch.dtype) -> None:
        if shape[0] <= 0:
            raise RuntimeError(f"the cache must have room for a row, but its size is {shape[0]}")
        self._slots, self._row_shape, self._dtype = shape[0], tuple(shape[1:]), dtype
        self._table: tuple[Tensor, Tensor] | None = None

    def query(self, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Looks up keys (n,): rows (n, *F), and the positions and keys of the misses, whose rows are undefined."""
        held, rows = self._on(keys.device)
        slots = keys % self._slots
        missing = (held[slots] != keys).nonzero().flatten()
        return rows.index_select(0, slots), missing, keys[missing]

    def replace(self, keys: Tensor, values: Tensor) -> None:
        """Stores values (n, *F). Of the keys that want one slot, the largest gets it."""
        held, rows = self._on(keys.device)
        if values.shape != (len(keys), *self._row_shape):
            raise RuntimeError(f"values must have shape {[len(keys), *self._row_shape]}, but has {list(values.shape)}")
        keys = keys.long()
        slots = keys % self._slots
        has_won = held.scatter_reduce_(0, slots, keys, "amax", include_self=False)[slots] == keys
        # The losers go to a spare row, since leaving them out would wait for the GPU.
        rows.index_copy_(0, slots.where(has_won, self._slots), values.detach().to(rows))

    def forget(self, keys: Tensor) -> None:
        """Empties the slots that keys (n,) can be in."""
        if self._table is not None:
            held = self._table[0]
            held.index_fill_(0, keys.to(held) % self._slots, _NO_KEY)

    def _on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """The key in each slot, and the rows."""
        if self._table is None:
            with torch.inference_mode(False):  # a cache that evaluation filled must serve training too
                self._table = (
                    torch.full((self._slots,), _NO_KEY, device=device),
                    torch.empty((self._slots + 1, *self._row_shape), dtype=self._dtype, device=device),
                )
        return self._table
