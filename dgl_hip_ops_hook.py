"""The one import hook. It shows watchers the spec of a module that is about to be imported, and they may change it.

It stands apart from dgl_hip_ops because dgl_import_repair uses it at start-up, where nothing else may be imported.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

    Watcher = Callable[[ModuleSpec | None], None]

_watchers: "dict[str, dict[Watcher, None]]" = {}


class _Finder:
    @staticmethod
    def find_spec(name: str, path: "Sequence[str] | None" = None, target: object = None) -> "ModuleSpec | None":
        watchers = [*_watchers.get(name, ()), *_watchers.get(f"{name.rpartition('.')[0]}.*", ())]
        if not watchers:
            return None
        found = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not _Finder)
        spec = next(filter(None, found), None)
        for watcher in watchers:
            watcher(spec)
        return spec


def watch(name: str, watcher: "Watcher") -> None:
    """Calls `watcher` with that module's spec, or with None if there is none. "package.*" is any module in it."""
    _watchers.setdefault(name, {})[watcher] = None
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def unwatch(name: str, watcher: "Watcher") -> None:
    """Undoes `watch`, if it was called."""
    _watchers.get(name, {}).pop(watcher, None)


def around_execution(spec: "ModuleSpec", run: "Callable[[Callable[[], None]], None]") -> None:
    """Hands the execution of a module to `run`, which gets a function that does it."""
    if spec.loader is not None:
        execute: Callable[[ModuleType], None] = spec.loader.exec_module
        vars(spec.loader)["exec_module"] = lambda module: run(lambda: execute(module))
