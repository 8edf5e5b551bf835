"""A cache in host memory for rows of a table that lies elsewhere."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgl_hip_ops.runtime.tuning import HOST_CACHE_WAYS

_NO_KEY = -1


class HostRowCache:
    """A set-associative cache of rows: key k can be in any slot of set k % sets. `shape` is (slots, *F).

    A new row replaces the least recently used of its set. If the cache `resists_scans`, a row that has been hit
    counts as used 2 * slots queries later. Keys are (n,) int64, and not negative. A whole batch is looked up at once,
    and threads take turns.
    """

    def __init__(self, shape: Sequence[int], dtype: torch.dtype, resists_scans: bool) -> None:
        slots = max(shape[0], 1)
        sets = -(-slots // HOST_CACHE_WAYS)
        self._keys = np.full((sets, -(-slots // sets)), _NO_KEY)
        self._ranks = np.zeros_like(self._keys)  # a set's lowest is replaced first
        with torch.inference_mode(False):  # a cache that evaluation made must serve training too
            self.rows = torch.empty((self._keys.size, *shape[1:]), dtype=dtype, device="cpu")
        self.resists_scans, self.queries, self.misses = resists_scans, 0, 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return HostRowCache, (tuple(self.rows.shape), self.rows.dtype, self.resists_scans)

    def read_into(self, out: Tensor, keys: Tensor, read_missing: Callable[[Tensor], Tensor]) -> None:
        """Sets (n, *F) `out` to the rows of `keys`. It calls `read_missing` for those that it lacks, and keeps them."""
        with self._lock:
            slots, is_hit = self._find(keys.numpy())
            missing = np.flatnonzero(~is_hit)
            self.queries += len(keys)
            self._ranks.flat[slots[is_hit]] = self.queries + 2 * self.resists_scans * len(self.rows)
            torch.index_select(self.rows, 0, torch.from_numpy(slots * is_hit), out=out)
            if len(missing):
                new_keys, copies = np.unique(keys.numpy()[missing], return_inverse=True)
                self.misses += len(new_keys)  # a key that repeats is read once
                new_rows = read_missing(torch.from_numpy(new_keys)).detach().cpu()
                out.index_copy_(0, torch.from_numpy(missing), new_rows.index_select(0, torch.from_numpy(copies)))
                self._store(new_keys, new_rows)

    def forget(self, keys: Tensor) -> None:
        """Drops the rows of `keys`."""
        with self._lock:
            slots, is_hit = self._find(keys.numpy())
            self._keys.flat[slots[is_hit]], self._ranks.flat[slots[is_hit]] = _NO_KEY, 0

    def _find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slot of each key, and whether it has one."""
        sets, ways = keys % len(self._keys), self._keys.shape[1]
        slots = sets * ways + (self._keys.take(sets, 0) == keys[:, None]).argmax(1)
        return slots, self._keys.take(slots) == keys

    def _store(self, keys: np.ndarray, rows: Tensor) -> None:
        """Stores distinct keys that it lacks. The nth of a set replaces its nth lowest row, unless that outranks it."""
        count, ways = self._keys.shape
        order = np.argsort(keys % count)
        sets = keys[order] % count
        turns = np.arange(len(sets)) - np.searchsorted(sets, sets)
        order, sets, turns = (values[turns < ways] for values in (order, sets, turns))
        slots = sets * ways + self._ranks.take(sets, 0).argsort(1, kind="stable")[np.arange(len(sets)), turns]
        is_free = self._ranks.take(slots) < self.queries
        order, slots = order[is_free], slots[is_free]
        self.rows.index_copy_(0, torch.from_numpy(slots), rows.index_select(0, torch.from_numpy(order)))
        self._keys.flat[slots], self._ranks.flat[slots] = keys[order], self.queries
