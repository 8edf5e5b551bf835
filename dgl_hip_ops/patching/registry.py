"""The list of all patches, and which of them are in force."""

import dataclasses
import enum
import functools
import importlib
import inspect
import pkgutil
import sys
import threading
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

import dgl_hip_ops_hook
from dgl_hip_ops.patching import journal


class Kind(enum.Enum):
    """Why the host's own code will not do."""

    FAST_PATH = "fast path"  # it is slow
    CORRECTION = "correction"  # it is wrong, or refuses a GPU graph
    MISSING = "missing"  # its CPU build or its release lacks this
    REPAIR = "repair"  # a library has changed under it


class TargetMissingError(Exception):
    """The installed host lacks what a patch is to change."""


@dataclasses.dataclass(frozen=True, eq=False)
class Patch:
    """One change. `change` gets the module or class that holds the target, and the name there."""

    target: str
    kind: Kind
    reason: str
    change: Callable[[Any, str], None]

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]


PATCHES: list[Patch] = []
MISSES: dict[Patch, str] = {}  # those that found no target, and why

_tried: set[Patch] = set()
_lock = threading.RLock()
_is_on = False


def declare(target: str, kind: Kind, reason: str | None, change: Callable[[Any, str], None]) -> None:
    """Adds a patch, which the next `apply` puts in force. `reason` may be a docstring."""
    PATCHES.append(Patch(target, kind, " ".join(inspect.cleandoc(reason or "").split()), change))


def lookup(owner: Any, name: str) -> Any:
    """The attribute, or else TargetMissingError."""
    try:
        return getattr(owner, name)
    except AttributeError as error:
        raise TargetMissingError(str(error)) from None


def _try(patch: Patch) -> None:
    _tried.add(patch)
    *path, name = patch.target.partition(":")[2].split(".")
    try:
        patch.change(functools.reduce(lookup, path, sys.modules[patch.module]), name)
    except TargetMissingError as error:
        MISSES[patch] = str(error)
        warnings.warn(f"dgl_hip_ops leaves {patch.target} as it is: {error}", RuntimeWarning, stacklevel=2)


def _apply_after(spec: ModuleSpec | None) -> None:
    def run(execute: Callable[[], None]) -> None:
        execute()
        apply(finished=name)

    if spec is not None:
        name = spec.name
        dgl_hip_ops_hook.around_execution(spec, run)


def apply(finished: str | None = None) -> None:
    """Applies the patches of the imported modules, or of the one that has just finished. The others wait for theirs."""
    with _lock:
        for patch in [patch for patch in PATCHES if _is_on and patch not in _tried]:
            if patch.module == finished or (finished is None and patch.module in sys.modules):
                _try(patch)
            else:
                dgl_hip_ops_hook.watch(patch.module, _apply_after)
        journal.spread()


def load(package: str) -> None:
    """Imports every module of a package, so that they declare their patches."""
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)


def turn_on() -> None:
    """Puts every patch in force, now or when its module is imported."""
    global _is_on
    _is_on = True
    apply()


def turn_off() -> None:
    """Restores every name and function that a patch has changed."""
    global _is_on
    with _lock:
        _is_on = False
        journal.undo()
        _tried.clear()
