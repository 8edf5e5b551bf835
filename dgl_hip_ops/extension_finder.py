"""Offers the packages of dgl_hip_ops.extensions under the names of PyTorch Geometric's compiled extensions.

The finder comes last, so an installed package wins.
"""

import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType

EXTENSIONS = ("pyg_lib", "torch_scatter")
_HOME = "dgl_hip_ops.extensions."


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        package = _HOME + module.__name__
        importlib.import_module(package)
        # Python hands out whatever sys.modules holds afterwards. A submodule that it lacked would be run again.
        for name in [name for name in sys.modules if f"{name}.".startswith(f"{package}.")]:
            sys.modules[name.removeprefix(_HOME)] = sys.modules[name]


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, _Loader(), is_package=True) if name in EXTENSIONS else None  # type: ignore[arg-type]


def is_ours(spec: ModuleSpec | None) -> bool:
    """Whether the spec is that of a stand-in."""
    return spec is not None and isinstance(spec.loader, _Loader)


def stands_in(extension: str) -> bool:
    """Whether importing that extension gives our package. It imports neither."""
    if extension in sys.modules:
        return getattr(sys.modules[extension], "__name__", None) == _HOME + extension
    return is_ours(importlib.util.find_spec(extension))


@contextlib.contextmanager
def hidden() -> Iterator[None]:
    """Makes the import of each stand-in fail meanwhile, also of one that has been imported."""
    before = {name: sys.modules.get(name) for name in EXTENSIONS if stands_in(name)}
    sys.modules.update(dict.fromkeys(before))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name, module in before.items():
            if module is None:
                del sys.modules[name]
            else:
                sys.modules[name] = module


def install() -> None:
    """Offers the stand-ins."""
    if _Finder not in sys.meta_path:
        sys.meta_path.append(_Finder)


def uninstall() -> None:
    """Withdraws the stand-ins, also those that have been imported."""
    if _Finder in sys.meta_path:
        ours = list(filter(stands_in, EXTENSIONS))
        sys.meta_path.remove(_Finder)
        for name in [name for name in sys.modules if name.partition(".")[0] in ours]:
            del sys.modules[name]
