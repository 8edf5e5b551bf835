"""Turns the plugin on and off, whether or not DGL has been imported yet."""

import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

import dgl_import_repair
from dgl_hip_ops import versions

_INSTALLER = "dgl_hip_ops.plugin.install"


class _AfterDgl:
    """A finder that checks the versions before `import dgl`, and patches DGL after it."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "dgl":
            return None
        found = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, found), None)
        # importlib.util.find_spec comes this way too, and its callers expect None, not an error.
        if spec is None and not versions.HAS_DGL_WHEEL and sys._getframe(2).f_code.co_name != "find_spec":
            raise ModuleNotFoundError(versions.NO_DGL_WHEEL, name=name)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                versions.check_torch()
                versions.check_dgl()
                # Left to guess, DGL prints a notice and writes a file into the home directory.
                os.environ.setdefault("DGLBACKEND", "pytorch")
                execute(module)
                if self in sys.meta_path:
                    importlib.import_module(_INSTALLER).install()

            vars(spec.loader)["exec_module"] = execute_and_patch
        return spec


_after_dgl = _AfterDgl()


def enable() -> None:
    """Turns the plugin on, as importing dgl_hip_ops does."""
    dgl_import_repair.install()
    if _after_dgl not in sys.meta_path:
        sys.meta_path.insert(0, _after_dgl)
    if "dgl" in sys.modules:
        importlib.import_module(_INSTALLER).install()


def disable() -> None:
    """Restores every patched name. Move graphs to the CPU first: stock DGL cannot read ours."""
    if _after_dgl in sys.meta_path:
        sys.meta_path.remove(_after_dgl)
    if _INSTALLER in sys.modules:
        sys.modules[_INSTALLER].uninstall()
