"""Remembers what a check found in a tensor, so that the next use need not wait for the device again."""

from typing import Generic, TypeVar

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

Value = TypeVar("Value")


class TensorMemo(Generic[Value]):
    """An entry lasts until its tensor is freed or changed in place.

    torch does not see every change, for example one through `.data`. So a kernel must stay in bounds whatever
    the tensor holds: only the error may be lost.
    """

    def __init__(self) -> None:
        self._entries = WeakIdKeyDictionary()

    def get(self, tensor: Tensor) -> Value | None:
        """None if nothing is known of the tensor as it is now."""
        version, value = self._entries.get(tensor, (None, None))
        return value if version is not None and version == tensor._version else None

    def put(self, tensor: Tensor, value: Value) -> None:
        """Ignores an inference tensor, whose changes torch does not count."""
        if not tensor.is_inference():
            self._entries[tensor] = (tensor._version, value)
