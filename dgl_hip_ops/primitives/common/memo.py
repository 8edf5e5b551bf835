"""Remembers what a check found in a tensor, so that the next use need not wait for the device again."""

import weakref
from typing import Generic, TypeVar

from torch import Tensor

from dgl_hip_ops.torch_compat import version_of

Value = TypeVar("Value")


class TensorMemo(Generic[Value]):
    """Remembers a value for each tensor, until that is freed or changed in place.

    torch does not see every change, for example one through `.data`. So an entry may spare a check, but no
    result may depend on it, and a kernel must stay in bounds whatever the tensor holds: only the error may be lost.
    """

    def __init__(self) -> None:
        # By id, since torch's weak dictionary takes ten times as long.
        self._entries: dict[int, tuple[int, Value, object]] = {}

    def get(self, tensor: Tensor) -> Value | None:
        """The value that was put for the tensor, or None if there is none for the tensor as it is now."""
        entry = self._entries.get(id(tensor))
        return entry[1] if entry is not None and entry[0] == version_of(tensor) else None

    def put(self, tensor: Tensor, value: Value) -> None:
        """Remembers a value for the tensor, unless that is an inference tensor, whose changes torch does not count."""
        if not tensor.is_inference():
            entries, key = self._entries, id(tensor)
            entries[key] = (version_of(tensor), value, weakref.ref(tensor, lambda _: entries.pop(key, None)))
