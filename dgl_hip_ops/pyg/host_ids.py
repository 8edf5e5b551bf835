"""Ids that a batch has on the host, as PyG's batches do, but that are copied there only when they are read.

Most programs never read them, or move the batch to the GPU first. The copy would cost more than the sample.
"""

from collections import UserDict
from collections.abc import Collection, Iterable
from typing import Any

from torch import Tensor


class _Attributes(UserDict[str, Any]):
    """A store's attributes. Those that are `pending` move to the host when read. Its copies are plain."""

    def __init__(self, attributes: dict[str, Any], names: Iterable[str]) -> None:
        self.data, self.pending = attributes, set(names)

    def __getitem__(self, name: str) -> Any:
        if name in self.pending:
            self[name] = self.data[name].cpu()
        return self.data[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.data[name] = value
        self.pending.discard(name)

    def __delitem__(self, name: str) -> None:
        del self.data[name]
        self.pending.discard(name)

    def __copy__(self) -> Any:
        return dict(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __repr__(self) -> str:
        return repr(dict(self))


def move_when_read(batch: Any, arrays: Iterable[Tensor | None]) -> None:
    """Has the batch give those of its attributes on the host."""
    moved = set(map(id, arrays))
    for store in batch.stores:
        if names := [name for name, value in store._mapping.items() if id(value) in moved]:
            store._mapping = _Attributes(store._mapping, names)


def leave_in_place(data: Any, names: Collection[str]) -> None:
    """Cancels the moves to the host of those attributes, or of all for none, which are about to be moved elsewhere."""
    for store in data.stores:
        if type(attributes := getattr(store, "_mapping", None)) is _Attributes:
            attributes.pending.difference_update(names or attributes.data)
            if not attributes.pending:
                store._mapping = attributes.data
