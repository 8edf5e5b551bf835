"""The places in which Python keeps state. Each remembers what it held, can tell a change, and can be set back."""

import ctypes
import random
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

VALUES = (type(None), bool, int, float, complex, str, bytes, range, np.generic, torch.dtype, torch.device)
ABSENT = object()


def same(a: Any, b: Any) -> bool:
    """Whether a and b are one object, or equal values of one type, or tuples of such."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return len(a) == len(b) and all(map(same, a, b))
    return isinstance(a, VALUES) and bool(a == b)


class Namespace(NamedTuple):
    """Some entries of a dict: the attributes of an object or a class, or a module's globals."""

    path: str
    entries: Any
    saved: dict[str, Any]
    is_read: Callable[[str], bool]  # which may come to hold for more names
    owner: type | None = None  # a class, whose entries can be set only through it

    def changes(self) -> dict[str, Any]:
        """The present value of each entry that differs."""
        now = {name: self.entries.get(name, ABSENT) for name in filter(self.is_read, {*self.saved, *self.entries})}
        return {name: value for name, value in now.items() if not same(value, self.saved.get(name, ABSENT))}

    def write(self, name: str, value: Any) -> None:
        if self.owner is not None:
            delattr(self.owner, name) if value is ABSENT else setattr(self.owner, name, value)
        elif value is ABSENT:
            del self.entries[name]
        else:
            self.entries[name] = value


class Content(NamedTuple):
    """How to read and set state that is in no Namespace: a container, a closure's variable, a slot, a host array."""

    read: Callable[[], Any]
    write: Callable[[Any], object]


def of_container(container: Any) -> Content:
    """The items of a dict, list, set or deque, as a tuple."""

    def write(items: tuple[Any, ...]) -> None:
        container.clear()
        if isinstance(container, dict):
            for key, item in items:
                container[key] = item
        else:
            (container.extend if isinstance(container, list | deque) else container.update)(items)

    return Content(lambda: tuple(container.items() if isinstance(container, dict) else container), write)


def of_slot(owner: Any, slot: Any) -> Content:
    """The value of a descriptor, or ABSENT while it is unset."""

    def read() -> Any:
        try:
            return slot.__get__(owner)
        except (AttributeError, ValueError):
            return ABSENT

    return Content(read, lambda value: slot.__delete__(owner) if value is ABSENT else slot.__set__(owner, value))


def of_generator(source: Any) -> Content:
    """The state of one of Python's or NumPy's random generators."""
    if isinstance(source, random.Random):
        return Content(lambda: random.Random.getstate(source), lambda saved: random.Random.setstate(source, saved))
    return Content(lambda: source.state, lambda saved: setattr(source, "state", saved))


def of_array(array: np.ndarray) -> Content:
    """The values of an array, as bytes."""
    return Content(
        array.tobytes, lambda saved: np.copyto(array, np.frombuffer(saved, array.dtype).reshape(array.shape))
    )


def of_host_tensor(tensor: Tensor) -> Content:
    """The memory of a host tensor, as bytes, since torch does not count every write."""

    def read() -> bytes:
        storage = tensor.untyped_storage()
        return ctypes.string_at(storage.data_ptr(), storage.nbytes())

    def write(saved: bytes) -> None:
        storage = tensor.untyped_storage()
        ctypes.memmove(storage.data_ptr(), saved, min(len(saved), storage.nbytes()))

    return Content(read, write)
