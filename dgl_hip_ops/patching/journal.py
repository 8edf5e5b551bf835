"""Makes every change to a host library, and remembers how to take it back."""

from collections import defaultdict
from types import FunctionType
from typing import Any

from dgl_hip_ops.patching.hosts import host_of, modules_of

_ABSENT = object()

_changes: list[tuple[object, str, Any]] = []  # each owner, name, and former value
_swapped: dict[str, dict[int, tuple[Any, Any]]] = defaultdict(dict)  # [library][id(stock)]: stock, replacement
_unspread: set[str] = set()


def assign(owner: Any, name: str, value: Any) -> None:
    """Sets one attribute."""
    _changes.append((owner, name, owner.__code__ if name == "__code__" else vars(owner).get(name, _ABSENT)))
    setattr(owner, name, value)


def swap(module: str, stock: Any, replacement: Any) -> None:
    """Notes that a function is replaced under all its names in the library. `spread` does it."""
    _unspread.add(library := module.partition(".")[0])
    _swapped[library][id(stock)] = stock, replacement


def _rebind(library: str, values: dict[int, Any]) -> None:
    for namespace in map(vars, modules_of(library)):
        namespace.update({name: values[id(value)] for name, value in namespace.items() if id(value) in values})


def spread() -> None:
    """Carries out the swaps, in one pass over each library. One function may have a dozen names."""
    while _unspread:
        library = _unspread.pop()
        replacements = {key: replacement for key, (_, replacement) in _swapped[library].items()}
        _rebind(library, replacements)
        for owner in host_of(library).classes:
            for name, method in list(vars(owner).items()):
                # Such a method is the function itself, or a wrapper that has captured it.
                key = id(getattr(method, "__wrapped__", method)) if type(method) is FunctionType else None
                if key in replacements and method is not replacements[key]:
                    assign(owner, name, replacements[key])


def undo() -> None:
    """Takes back every change, also in modules that have imported a replacement since."""
    while _changes:
        owner, name, former = _changes.pop()
        if former is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, former)
    while _swapped:
        library, swaps = _swapped.popitem()
        _rebind(library, {id(replacement): stock for stock, replacement in swaps.values()})
