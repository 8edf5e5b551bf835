"""The Python state that a model's code can reach. A recording holds only while that stays as it was."""

import array
import contextlib
import ctypes
import enum
import gc
import random
import types
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from operator import attrgetter, getitem, is_, methodcaller
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules import module as torch_modules
from torch.nn.utils import parametrize

from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.replay import places
from dgl_hip_ops.replay.causes import PASS_A_TENSOR, cause, is_library
from dgl_hip_ops.replay.places import ABSENT, VALUES, Content, Namespace, same
from dgl_hip_ops.torch_compat import MODULE_HOOKS, MODULE_MEMBERS, version_of

_MAX_ITEMS, _MAX_BYTES = 100_000, 1 << 20  # beyond these, a check would take longer than a step
_READ_BY_TORCH = {"forward", "training", *MODULE_MEMBERS, *MODULE_HOOKS}  # of any module
_IDLE = vars(torch.nn.Module()).keys() - _READ_BY_TORCH
_IDLE |= {"prev", "prev_cache_enabled", "prev_fastdtype"}  # torch's decorators set these before they read them
_UNWATCHED = ("dgl_hip_ops.", "_abc")  # their objects hold only caches, such as that of isinstance
_CELL = vars(types.CellType)["cell_contents"]
_address, _requires_grad = methodcaller("data_ptr"), attrgetter("requires_grad")


class Reads:
    """What some code may have read: its globals, and each attribute of these names on all that it can reach."""

    def __init__(self, arguments: Sequence[object] = ()) -> None:
        self.arguments = arguments  # those of the model's arguments that count as state
        self.names = {"__call__", *_READ_BY_TORCH}
        self.globals = {  # by id, each with the names that were used
            id(vars(torch_modules)): (vars(torch_modules), {f"_global{hooks}" for hooks in MODULE_HOOKS}),
            id(vars(parametrize)): (vars(parametrize), {"_cache_enabled"}),
        }
        self.opened: dict[int, object] = {}  # by id: objects whose attributes it may have read by computed names

    def copy(self) -> "Reads":
        """A copy that can grow without changing this one."""
        other = Reads(self.arguments)
        other.names, other.opened = set(self.names), dict(self.opened)
        other.globals = {key: (entries, set(names)) for key, (entries, names) in self.globals.items()}
        return other


def own_dict(value: Any) -> dict[str, Any] | None:
    """An object's attributes, without running its code."""
    with contextlib.suppress(AttributeError, TypeError):
        return object.__getattribute__(value, "__dict__")
    return None


class State:
    """A snapshot of all that `reads` can reach from a model."""

    def __init__(self, model: torch.nn.Module, reads: Reads) -> None:
        self.reads, self.causes = reads, list[CannotReplayError]()
        self.seen: dict[int, object] = {}
        self.tensors: dict[Tensor, str] = {}  # the dense ones on a GPU, which a recording reads where they lie
        self.generators: list[tuple[str, Content, Any]] = []  # on the host, with their names and states
        self._marks: list[tuple[int, bool]] = []
        self._namespaces: dict[int, Namespace] = {}
        self._contents: list[tuple[str, Content, Any, Any]] = []  # with a name, what it held, and any plain holder
        self._pending: list[tuple[str, Any]] = [("an argument", x) for x in reads.arguments]
        self._pending.append((type(model).__name__, model))
        self._is_as_last_seen: Callable[[], bool] = bool
        self.extend()

    def extend(self) -> None:
        """Adds what `reads` leads to by now."""
        for key, (entries, names) in self.reads.globals.items():
            if -key not in self._namespaces:
                self._namespaces[-key] = Namespace("", entries, dict(entries), names.__contains__)
        for space in self._namespaces.values():
            self._follow(space)
        while self._pending and len(self.seen) < _MAX_ITEMS:
            path, value = self._pending.pop()
            if not issubclass(type(value), VALUES) and id(value) not in self.seen:
                self.seen[id(value)] = value
                self._visit(path, value)
        if self._pending:
            self._refuse_as_large(self._pending[-1][0])

    def _refuse_as_large(self, path: str) -> None:
        self.causes.append(cause(f"reads {path}, which is too large to watch", PASS_A_TENSOR, ""))

    def _follow(self, space: Namespace) -> None:
        fresh = [name for name in filter(space.is_read, space.saved) if id(space.saved[name]) not in self.seen]
        self._pending += [(f"{space.path}.{name}".lstrip("."), space.saved[name]) for name in fresh]

    def _add_namespace(self, path: str, value: Any, entries: Any, is_whole: bool = False) -> None:
        reads, key = self.reads, id(value)

        def is_read(name: str) -> bool:
            return name in reads.names or ((is_whole or key in reads.opened) and name not in _IDLE)

        space = Namespace(path, entries, dict(entries), is_read, value if issubclass(type(value), type) else None)
        self._follow(self._namespaces.setdefault(key, space))

    def _add(self, path: str, content: Content, container: Any = None) -> Any:
        self._contents.append((path, content, saved := content.read(), container))
        return saved

    def _visit(self, path: str, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, Tensor):
            self._visit_tensor(path, value)
        elif issubclass(kind, np.ndarray | bytearray | ctypes._SimpleCData | array.array):
            is_small = (values := np.asarray(value)).nbytes <= _MAX_BYTES
            self._add(path, places.of_array(values)) if is_small else self._refuse_as_large(path)
        elif issubclass(kind, np.random.BitGenerator | random.Random):
            self.generators.append((path, content := places.of_generator(value), content.read()))
        elif issubclass(kind, type | types.ModuleType):
            if not is_library(name := value.__module__ if isinstance(value, type) else value.__name__):
                self._add_namespace(value.__name__, value, vars(value)) if name != "builtins" else None
                self._pending += [(path, base) for base in (value.__bases__ if isinstance(value, type) else ())]
        elif kind is types.FunctionType:
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                self._pending.append((name, self._add(name, places.of_slot(cell, _CELL), cell)))
            self._pending += [(path, value.__defaults__), (path, value.__kwdefaults__)]
            self._add_namespace(path, value, vars(value))
        elif kind in weakref.ProxyTypes or kind is weakref.ref:
            with contextlib.suppress(ReferenceError):
                self._pending.append((path, value() if kind is weakref.ref else value.__repr__.__self__))
        elif not issubclass(kind, enum.Enum) and not kind.__module__.startswith(_UNWATCHED):
            self._visit_object(path, value)

    def _visit_object(self, path: str, value: Any) -> None:
        kind, entries = type(value), own_dict(value)
        self._pending.append((path, kind))
        if issubclass(kind, dict | list | set | deque):
            self._visit_container(path, value)
        elif hasattr(kind, "__next__") and entries is None:
            self.causes.append(cause(f"reads the iterator {path}", "Pass its items as arguments", ""))
        elif entries is None or issubclass(kind, tuple) or kind.__module__ in ("functools", "builtins"):
            parts = [x for x in gc.get_referents(value) if not (type(x) is dict and "__builtins__" in x)]
            self._pending += [(path, part) for part in parts if part is not entries]
        for base in kind.__mro__:
            for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
                if type(slot) is types.MemberDescriptorType:
                    self._pending.append((f"{path}.{name}", self._add(f"{path}.{name}", places.of_slot(value, slot))))
        if entries is not None and kind is not OrderedDict:
            # A library's code is not watched, so it may have read any attribute.
            is_whole = any([is_library(x.__module__) and x is not torch.nn.Module for x in kind.__mro__])
            self._add_namespace(path, value, entries, is_whole)

    def _visit_container(self, path: str, value: Any) -> None:
        if len(value) > _MAX_ITEMS:
            return self._refuse_as_large(path)
        saved = self._add(path, places.of_container(value), value if type(value) in (dict, OrderedDict, list) else None)
        parent, _, last = path.rpartition(".")
        for key, item in saved if isinstance(value, dict) else enumerate(saved):
            name = key if isinstance(key, str | int) else "..."
            self._pending.append((f"{parent}.{name}" if last in _READ_BY_TORCH else f"{path}[{name!r}]", item))
        return None

    def _visit_tensor(self, path: str, tensor: Tensor) -> None:
        if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
            return
        if entries := vars(tensor):
            self._add_namespace(path, tensor, entries)
        if tensor.layout is not torch.strided or (tensor.is_cpu and tensor.untyped_storage().nbytes() > _MAX_BYTES):
            self._add(path, Content(lambda: tensor.is_inference() or version_of(tensor), id))
        elif tensor.is_cpu:
            self._add(path, places.of_host_tensor(tensor))
        else:
            self.tensors[tensor] = path
            self._marks.append((tensor.data_ptr(), tensor.requires_grad))

    def changes(self) -> list[str]:
        """The names of all that differs from the snapshot."""
        found = [f"{x.path}.{name}".lstrip(".") for x in self._namespaces.values() for name in x.changes()]
        found += [path for path, content, saved, _ in self._contents if not same(content.read(), saved)]
        return found + self.changed_tensors()

    def changed_tensors(self) -> list[str]:
        """The names of the tensors on a GPU that have other memory or flags. `restore` cannot set them back."""
        marks = zip(self.tensors.items(), self._marks, strict=True)
        return [path for (x, path), mark in marks if (x.data_ptr(), x.requires_grad) != mark]

    def restore(self) -> contextlib.ExitStack:
        """Sets all back but the tensors on a GPU. Used as a context manager, it does so only for that block."""
        undo = contextlib.ExitStack()
        for space in self._namespaces.values():
            for name, value in space.changes().items():
                space.write(name, space.saved.get(name, ABSENT))
                undo.callback(space.write, name, value)
        for _, content, saved, _ in self._contents:
            if not same(value := content.read(), saved):
                content.write(saved)
                undo.callback(content.write, value)
        return undo

    def holds(self) -> bool:
        """Whether nothing has changed, once `reads` is complete. It runs at every step."""
        with contextlib.suppress(LookupError, ValueError):
            if self._is_as_last_seen():
                return True
        if self.changes():
            return False
        self._is_as_last_seen = self._quick_check()
        return True

    def _quick_check(self) -> Callable[[], bool]:
        """Makes a check, in C's loops, that all is as it is now. A name that is added shows in its dict's length."""
        sized, empty, cells, others = [], [], [], []
        entries, views = list[tuple[Any, Any]](), list[Any]()
        for space in self._namespaces.values():
            for name in [name for name in space.saved if not space.is_read(name)]:
                del space.saved[name]  # or a snapshot would keep all of a script's globals alive
            sized.append(space.entries)
            entries += [(space.entries, name) for name in space.saved]
        for _, content, saved, container in self._contents:
            if container is None or saved is ABSENT:
                others.append((content.read, saved))
            elif type(container) is types.CellType:
                cells.append(container)
            elif saved:
                sized.append(container)
                views += [container] if type(container) is list else [container, container.values()]
            else:  # as most are, since each module has several for its hooks
                empty.append(container)
        (owners, keys), tensors = zip(*entries, strict=True), list(self.tensors)

        def present() -> Iterator[Any]:
            return chain(map(getitem, owners, keys), chain.from_iterable(views), map(_CELL.__get__, cells))

        lengths, items = list(map(len, sized)), list(present())
        addresses, flags = list(map(_address, tensors)), list(map(_requires_grad, tensors))
        return lambda: (
            (all(map(is_, present(), items)) or all(map(same, present(), items)))
            and not any(empty)
            and list(map(len, sized)) == lengths
            and list(map(_address, tensors)) == addresses
            and list(map(_requires_grad, tensors)) == flags
            and all([same(read(), saved) for read, saved in others])
        )
