"""A table that stays in its NumPy file."""

import functools
import mmap
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.runtime.tuning import DISK_READ_WHOLE_FROM_SHARE, DISK_THREADS, DISK_WINDOW_BYTES

_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE, without which it refuses a private map larger than memory


class DiskTable:
    """Reads rows of a (rows, *F) table in a .npy file.

    Each thread maps one window of the file at a time. So the process holds only those, however large the file is,
    and no Python runs for a single row.
    """

    def __init__(self, path: str | os.PathLike[str], threads: int | None = None) -> None:
        self.path, self._threads = os.path.abspath(path), threads or DISK_THREADS
        header = np.lib.format.open_memmap(self.path, "r")
        if not header.flags.c_contiguous or not header.ndim:
            raise InputError(f"{self.path} must hold rows in C's order: save numpy.ascontiguousarray of the table")
        self.shape, self.dtype = torch.Size(header.shape), torch.from_numpy(np.empty(0, header.dtype)).dtype
        self._start, self._row_bytes = header.offset, self.shape[1:].numel() * header.itemsize
        self.is_writable = os.access(self.path, os.W_OK)
        self._file = os.open(self.path, os.O_RDWR if self.is_writable else os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)

    def __reduce__(self) -> tuple[Any, ...]:
        return DiskTable, (self.path, self._threads)

    def __deepcopy__(self, memo: object) -> "DiskTable":
        return self

    def mapped(self, is_shared: bool) -> Tensor:
        """The whole table. Writes to it reach the file only if it `is_shared`."""
        if not self.shape.numel():
            return torch.empty(self.shape, dtype=self.dtype, device="cpu")
        memory = mmap.mmap(self._file, 0, mmap.MAP_SHARED if is_shared else mmap.MAP_PRIVATE | _NO_RESERVE)
        return torch.frombuffer(memory, dtype=self.dtype, count=self.shape.numel(), offset=self._start).view(self.shape)

    def read_into(self, out: Tensor, ids: Tensor) -> None:
        """Sets a contiguous (n, *F) `out` to the rows `ids`, (n,), which are in range. Both are on the host."""
        if not out.numel():
            return
        ascending, places = (found.numpy() for found in ids.long().sort())
        cuts = np.flatnonzero(np.diff(ascending * self._row_bytes // DISK_WINDOW_BYTES)) + 1
        read = functools.partial(self._read_window, out.numpy().reshape(len(ids), -1).view(np.uint8))
        if not len(cuts):
            return read(ascending, places)
        with ThreadPoolExecutor(self._threads) as threads:
            list(threads.map(read, np.split(ascending, cuts), np.split(places, cuts)))

    def _read_window(self, out: np.ndarray, ascending: np.ndarray, places: np.ndarray) -> None:
        first, count = int(ascending[0]), int(ascending[-1] - ascending[0]) + 1
        start = self._start + first * self._row_bytes
        lead = start % mmap.ALLOCATIONGRANULARITY
        size = lead + count * self._row_bytes
        with mmap.mmap(self._file, size, access=mmap.ACCESS_READ, offset=start - lead) as window:
            if len(ascending) * max(self._row_bytes, mmap.PAGESIZE) < DISK_READ_WHOLE_FROM_SHARE * size:
                window.madvise(mmap.MADV_RANDOM)
            out[places] = np.frombuffer(window, np.uint8, offset=lead).reshape(count, -1).take(ascending - first, 0)
