"""The memory that a pass uses but did not make: the model's tensors, its arguments, a fixed graph's formats."""

import weakref
from typing import Any

from torch import Tensor


class Footprint:
    """Records what a pass reads and writes, with a tensor for each storage. With `can_undo` it copies before writes."""

    def __init__(self, can_undo: bool) -> None:
        self.read: dict[Any, Tensor] = {}
        self.written: dict[Any, Tensor] = {}
        self._made: weakref.WeakSet[Any] = weakref.WeakSet()
        self._undo: list[tuple[Tensor, Tensor]] | None = [] if can_undo else None

    def note(self, read: list[Tensor], written: list[Tensor]) -> None:
        """Notes what an operation is about to read and write."""
        for tensors, found in ((read, self.read), (written, self.written)):
            for x in tensors:
                if (storage := x.untyped_storage()) not in self._made:
                    found.setdefault(storage, x.data)
                    if found is self.written and self._undo is not None:
                        self._undo.append((x.data, x.clone()))

    def note_results(self, results: list[Tensor], operands: list[Tensor]) -> None:
        """Notes the memory that an operation has made."""
        self._made.update({x.untyped_storage() for x in results} - {x.untyped_storage() for x in operands})

    def written_on_device(self) -> list[Tensor]:
        return [x for x in self.written.values() if not x.is_cpu]

    def undo(self) -> None:
        """Sets back all that was written. No version counter sees that."""
        while self._undo:
            x, values = self._undo.pop()
            x.copy_(values)
