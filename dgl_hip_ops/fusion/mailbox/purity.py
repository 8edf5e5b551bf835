"""Shows, before a function runs, that it has no side effects but those that can be stopped or undone.

It follows every name in the function's code to the object that it now stands for, and so on through each function and
module that could be called. Only known kinds of object may be reached. That leaves two ways to have an effect. One is
through torch's functions, which a mode sees before they run. The other is to change a list or a dict, so those are
copied, compared afterwards, and set back.
"""

import builtins
import enum
import functools
import operator
import types
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dgl_hip_ops.fusion.mailbox.bytecode import uses_of
from dgl_hip_ops.fusion.mailbox.refusal import NeedsBucketsError, require
from dgl_hip_ops.fusion.mailbox.rules import IN_PLACE, RULES
from dgl_hip_ops.primitives.common.library import is_plain_tensor
from dgl_hip_ops.torch_compat import MODULE_MEMBERS, compiled_call_of, has_hooks

# A host's modules whose functions, though not their methods, are known to call only torch's. That spares their check.
PURE_MODULES: set[str] = set()

_MAX_ITEMS = 256  # of a container, since each is looked into at every call
_SETTINGS = {type(None), bool, int, float, str, types.BuiltinFunctionType}
_CONSTANTS = {type(None), type(...), bool, int, float, complex, str, range, slice, np.ufunc}
_CONSTANTS |= {torch.dtype, torch.device, torch.Size, torch.memory_format}
_CONTAINERS = {tuple, frozenset, list, dict, OrderedDict}
_BUILTINS = "abs all any bool dict enumerate float int isinstance len list map max min pow range reversed round slice"
_BUILTINS += " sorted str sum tuple zip"
_HARMLESS_BUILTINS = {*_BUILTINS.split(), *[name for name in vars(builtins) if name.endswith(("Error", "Exception"))]}
_HARMLESS = {functools.reduce, Tensor, torch.finfo, torch.iinfo, torch.Size}
_C_FUNCTIONS = {types.BuiltinFunctionType, types.MethodDescriptorType}
_BINDERS = {types.FunctionType, types.MemberDescriptorType, staticmethod, classmethod}  # which run no code of a user's
_GETTERS = {vars(kind)["__getattribute__"] for kind in (object, type, types.ModuleType, types.SimpleNamespace)}
_FALLBACKS = {None, nn.Module.__getattr__, getattr(enum.EnumMeta, "__getattr__", None)}
_MODULE_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)
_COMMON_NAMES = {*dir(Tensor), *dir(list), *dir(dict)}
_TORCH_LAYERS = "torch.nn.modules."


@functools.cache
def _seen_by_modes() -> set[Any]:
    """The functions of torch that do nothing before they have asked the mode."""
    return set(RULES).union(IN_PLACE, *torch.overrides.get_overridable_functions().values())


@functools.cache
def _unseen_by_modes() -> set[str]:
    """The attributes of a tensor that no mode is asked about."""
    seen, members = _seen_by_modes(), [(name, getattr(Tensor, name)) for name in dir(Tensor)]
    return {name for name, x in members if (x if callable(x) else getattr(x, "__get__", None)) not in seen}


class Reach:
    """All that a callable can reach. Making one raises NeedsBucketsError if any of that could have an effect."""

    def __init__(self, function: object) -> None:
        self._seen: dict[int, object] = {}
        self._scanned: set[tuple[object, int]] = set()
        self._copies: list[tuple[Any, Any]] = []
        self.settings: list[object] = []  # the code and the plain values, which decide what the callable does
        # Where the code reads an attribute of a local value, that could be any of the objects that it got hold of.
        self._attributes: set[str] = set()
        self._objects: list[object] = []
        self._visit(function)
        checked = (0, 0)
        while checked != (checked := (len(self._attributes), len(self._objects))):
            for value in self._objects:
                for name in _attributes_among(value, self._attributes):
                    self._follow(value, (name,))
        for name in self._attributes:
            require(not name.startswith("_") and name not in _unseen_by_modes(), f"uses the attribute {name}")

    def undo_changes(self) -> bool:
        """Sets back each list and dict that was changed, and returns whether there was one."""
        changed = [(live, copy) for live, copy in self._copies if not _has_the_same_items(live, copy)]
        for live, copy in changed:
            live.clear()
            live.extend(copy) if type(live) is list else live.update(copy)
        return bool(changed)

    def _visit(self, value: Any) -> None:
        """Checks a value with which the code may do anything: call it, index it, or read its attributes."""
        kind = type(value)
        if kind in _SETTINGS:
            self.settings.append(value)
        if kind in _CONSTANTS or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if kind is types.FunctionType:
            is_torchs = value.__globals__.get("__package__") in ("torch", "torch.nn")  # and no wrapper in its place
            if value.__globals__.get("__name__") in PURE_MODULES:
                self.settings.append(value)
            elif not (is_torchs and value in _seen_by_modes()):
                self._scan(value)
        elif kind in _C_FUNCTIONS:
            is_known = value in _seen_by_modes() or value in _HARMLESS
            require(is_known or getattr(value, "__module__", "") in ("math", "_operator"), f"calls {value.__name__}")
        elif kind is types.MethodType and type(value.__func__) is types.FunctionType:
            if value.__func__ is not nn.Module.forward:  # which a container has, and only raises
                self._scan(value.__func__, value.__self__)
        elif issubclass(kind, Tensor):
            require(is_plain_tensor(value), f"uses a {kind.__name__}")
            self._visit(vars(value) or None)
        elif kind in _CONTAINERS:
            self._visit_container(value)
        elif kind is functools.partial:
            self._visit((value.func, value.args, value.keywords))
        elif issubclass(kind, type):
            is_activation = value.__module__ == f"{_TORCH_LAYERS}activation" and not has_hooks([])
            require(is_activation or value in _HARMLESS, f"makes a {value.__name__}")
        elif not issubclass(kind, np.number | np.bool_ | enum.Enum):
            self._visit_object(value)

    def _visit_container(self, container: Any) -> None:
        require(len(container) <= _MAX_ITEMS, f"uses a long {type(container).__name__}")
        if isinstance(container, list | dict):
            self._copies.append((container, container.copy()))
        for item in _items(container):
            self._visit(item)

    def _visit_object(self, value: Any) -> None:
        """Checks what Python may call of an object without naming it."""
        kind = type(value)
        require(kind.__getattribute__ in _GETTERS, f"uses a {kind.__name__}")
        self._objects.append(value)
        names = [name for base in _own_classes(kind) for name, x in vars(base).items() if _is_special(name, x)]
        if isinstance(value, nn.Module):
            require(not has_hooks([value]), f"calls a {kind.__name__} with a hook")
            require(not compiled_call_of(value), "calls a compiled module")
            names += ["forward", *(MODULE_MEMBERS if isinstance(value, _MODULE_CONTAINERS) else ())]
        for name in names:
            self._follow(value, (name,))

    def _scan(self, function: Any, *owner: object) -> None:
        """Checks a Python function, or a method of the owner."""
        if (key := (function, id(owner[0]) if owner else 0)) in self._scanned:
            return
        self._scanned.add(key)
        code = function.__code__
        self.settings.append(code)
        uses = uses_of(code, bool(owner))
        if uses.effects:
            raise NeedsBucketsError(f"{uses.effects[0]} in {function.__name__}")
        self._attributes |= uses.attributes
        for name, *path in uses.globals:
            if name in function.__globals__:
                self._follow(function.__globals__[name], path)
            else:
                require(name in _HARMLESS_BUILTINS, f"calls {name}")
                self._attributes.update(path)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name, *path in uses.bound:
            self._follow(cells[name].cell_contents if name in cells else owner[0], path)
        for held in filter(None, (function.__defaults__, function.__kwdefaults__, vars(function))):
            self._visit(held)

    def _follow(self, value: Any, path: Sequence[str]) -> None:
        """Checks what a path of attributes leads to. The objects on the way are put to no other use."""
        for at, name in enumerate(path):
            if value is None:  # or missing, as a part that only another setting uses
                return
            kind = type(value)
            if kind in _CONSTANTS or kind in _CONTAINERS or issubclass(kind, Tensor):
                self._attributes.update(path[at:])
                break
            member: Any = _in_class(kind, name)
            if type(member) is property and member.fget:
                self._attributes.update(path[at + 1 :])
                value = types.MethodType(member.fget, value)
                break
            is_stored = kind.__getattribute__ in _GETTERS and _in_class(kind, "__getattr__") in _FALLBACKS
            is_stored |= issubclass(kind, types.ModuleType) and value.__name__.startswith("torch.")
            if not is_stored or (type(member) not in _BINDERS and hasattr(type(member), "__get__")):
                raise NeedsBucketsError(f"uses {name} of a {kind.__name__}")
            value = getattr(value, name, None)
        self._visit(value)


def _in_class(kind: type, name: str) -> object:
    for base in kind.__mro__:
        if name in (members := base.__dict__):
            return members[name]
    return None


def _is_special(name: str, member: object) -> bool:
    """Whether Python may call this member of a class without its name, for an instance that exists."""
    return name.startswith("__") and callable(member) and name not in ("__init__", "__repr__", "__annotate_func__")


def _own_classes(kind: type) -> list[type]:
    """The classes that make up a type, but for `object` and torch's modules."""
    return [base for base in kind.__mro__[:-1] if not base.__module__.startswith(_TORCH_LAYERS)]


def _attributes_among(value: object, names: set[str]) -> set[str]:
    """Those of the names that the object has.

    It leaves out torch's methods of modules that have namesakes, such as `to` and `append`. Where a program does mean
    these, a cast may be repeated, and a container is set back.
    """
    held = getattr(value, "__dict__", {})
    tables = [held, *map(vars, _own_classes(type(value))), *[held[name] for name in MODULE_MEMBERS if name in held]]
    found = {name for table in tables for name in table.keys() & names}
    return found | {name for name in names - _COMMON_NAMES if _in_class(type(value), name) is not None}


def _items(container: Any) -> Any:
    return [*container, *container.values()] if isinstance(container, dict) else container


def _has_the_same_items(live: Any, copy: Any) -> bool:
    return len(live) == len(copy) and all(map(operator.is_, _items(live), _items(copy)))
