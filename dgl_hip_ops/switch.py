"""Turns the plugin on and off, whether or not DGL and PyTorch Geometric have been imported yet."""

import importlib
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec

import dgl_hip_ops_hook
import dgl_import_repair
from dgl_hip_ops import extension_finder, versions

_PATCHING = "dgl_hip_ops.patching"


def _patch(package: str) -> None:
    versions.check_torch()
    importlib.import_module(f"dgl_hip_ops.{package}.install")
    importlib.import_module(_PATCHING).turn_on()


def _import_dgl(execute: Callable[[], None]) -> None:
    versions.check_torch()
    versions.check_dgl()
    # Left to guess, DGL prints a notice and writes a file into the home directory.
    os.environ.setdefault("DGLBACKEND", "pytorch")
    execute()
    _patch("plugin")


def _watch_dgl(spec: ModuleSpec | None) -> None:
    if spec is not None:
        dgl_hip_ops_hook.around_execution(spec, _import_dgl)
    # importlib.util.find_spec comes this way too, and its callers expect None, not an error.
    elif not versions.HAS_DGL_WHEEL and sys._getframe(3).f_code.co_name != "find_spec":
        raise ModuleNotFoundError(versions.NO_DGL_WHEEL, name="dgl")


def _import_pyg(execute: Callable[[], None]) -> None:
    # PyG would use every extension that it finds, and some uses change results. Its patches choose instead.
    with extension_finder.hidden():
        execute()
    _patch("pyg")


def _watch_pyg(spec: ModuleSpec | None) -> None:
    if spec is not None:
        dgl_hip_ops_hook.around_execution(spec, _import_pyg)


def _import_pyg_lib(execute: Callable[[], None]) -> None:
    _patch("extensions.pyg_lib")
    execute()


def _watch_pyg_lib(spec: ModuleSpec | None) -> None:
    if spec is not None and extension_finder.is_ours(spec):
        dgl_hip_ops_hook.around_execution(spec, _import_pyg_lib)


_WATCHERS = {"dgl": _watch_dgl, "torch_geometric": _watch_pyg, "pyg_lib": _watch_pyg_lib}


def enable() -> None:
    """Turns the plugin on, as importing dgl_hip_ops does."""
    dgl_import_repair.install()
    extension_finder.install()
    for name, watcher in _WATCHERS.items():
        dgl_hip_ops_hook.watch(name, watcher)
    if sys.modules.get("dgl"):
        _patch("plugin")
    if sys.modules.get("torch_geometric"):
        _patch("pyg")


def disable() -> None:
    """Restores every patched name, those of GraphBolt and dgl.sparse too, and withdraws PyG's extensions.

    Move graphs to the CPU first: stock DGL cannot read ours.
    """
    extension_finder.uninstall()
    for name, watcher in _WATCHERS.items():
        dgl_hip_ops_hook.unwatch(name, watcher)
    if _PATCHING in sys.modules:
        sys.modules[_PATCHING].turn_off()
