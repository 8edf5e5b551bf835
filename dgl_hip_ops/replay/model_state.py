"""What a recording takes for granted of a model: its attributes, and where its tensors lie."""

import functools
from collections.abc import Hashable, Iterator
from itertools import chain
from operator import attrgetter, is_, methodcaller
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.replay.arguments import CONSTANTS

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_IDLE = vars(torch.nn.Module()).keys() - {"training", "_parameters", "_buffers", "_modules", *_HOOKS}
_LONGEST_WATCHED = 1000  # a longer list or dict would cost more to watch than a replay saves
_address, _requires_grad, _version = methodcaller("data_ptr"), attrgetter("requires_grad"), attrgetter("_version")


class _Identity:
    """Compares an object by identity, and keeps it alive so that no other can take its id."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _frozen(value: Any) -> Any:
    if isinstance(value, tuple) or (_is_watched(value) and not isinstance(value, dict)):
        return tuple(map(_frozen, value))
    if _is_watched(value):
        return tuple((key, _frozen(item)) for key, item in value.items())
    return (type(value), value) if isinstance(value, CONSTANTS) else _Identity(value)


def _is_dense(value: object) -> bool:
    return isinstance(value, Tensor) and value.layout is torch.strided and not torch.nn.parameter.is_lazy(value)


def _is_watched(value: object) -> bool:
    return isinstance(value, list | dict) and len(value) <= _LONGEST_WATCHED


def _values(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


class ModelState:
    """A shallow snapshot of the attributes of a model's modules, and of the lists and dicts among them."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.modules = dict(model.named_modules(prefix=type(model).__name__))
        containers: list[Any] = [vars(module) for module in self.modules.values()]
        containers += [value for _, value in self._attributes() if _is_watched(value)]
        self._copies = [(container, container.copy()) for container in containers]
        self._empty = [container for container in containers if not container]
        self._views = [_values(container) for container in containers if container]
        self._views.append([object()])  # a last item, which is out of place if a container's length changes
        self._items = list(chain.from_iterable(self._views))
        self.tensors = list({id(x): x for x in self._items if _is_dense(x)}.values())
        self._on_host = [x for x in self.tensors if x.is_cpu and not x.is_inference()]
        self._marks = self._current_marks()

    def _current_marks(self) -> list[int]:
        """A recording holds the address of a tensor on the GPU, but the value of one on the host."""
        return [*map(_address, self.tensors), *map(_requires_grad, self.tensors), *map(_version, self._on_host)]

    def _attributes(self) -> Iterator[tuple[str, Any]]:
        for prefix, module in self.modules.items():
            yield from ((f"{prefix}.{name}", value) for name, value in vars(module).items() if name not in _IDLE)

    @functools.cached_property
    def key(self) -> frozenset[tuple[str, Hashable]]:
        """Equal for states that one recording can serve. It must first be read while the state is current."""
        attributes = [(name, _frozen(value)) for name, value in self._attributes()]
        return frozenset([*attributes, ("the memory of a tensor", tuple(self._marks))])

    def is_current(self) -> bool:
        """Whether nothing has been set, added, removed or moved since. It runs at every step."""
        return (
            all(map(is_, chain.from_iterable(self._views), self._items))
            and not any(self._empty)
            and self._current_marks() == self._marks
        )

    def hooked(self) -> str | None:
        """The name of a module inside the model that has hooks, if any has."""
        inner = list(self.modules.items())[1:]
        shared = any(getattr(torch.nn.modules.module, f"_global{hooks}") for hooks in _HOOKS)
        return next((name for name, module in inner if shared or any(vars(module)[x] for x in _HOOKS)), None)

    def difference(self, key: frozenset[tuple[str, Hashable]]) -> str | None:
        """The name of an attribute that differs from another state's key, if any does."""
        return min((name for name, _ in self.key ^ key), default=None)

    def restore(self) -> None:
        """Sets every attribute back. The values inside tensors are left alone."""
        for container, copy in self._copies:
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(copy)
