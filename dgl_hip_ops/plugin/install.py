"""Applies the registry to DGL, and undoes it."""

import functools
import importlib.util
import pkgutil
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import dgl
import dgl.geometry  # binds its C functions on import, so that has to happen first
from dgl._ffi.function import Function

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.plugin import handlers, router  # noqa: F401 (fills the registry)
from dgl_hip_ops.plugin.registry import OVERRIDES
from dgl_hip_ops.switch import TESTED_DGL_VERSIONS

_INHERITED = object()
_originals: dict[int, tuple[Any, Any]] = {}  # by the id of a replacement, which is kept alive here
_class_patches: list[tuple[type, str, Any]] = []


def _with_stock(override: Callable[..., Any], stock: Any) -> Callable[..., Any]:
    @functools.wraps(stock, updated=())
    def patched(*args: Any, **kwargs: Any) -> Any:
        try:
            return override(stock, *args, **kwargs)
        except InputError as error:
            raise dgl.DGLError(str(error)) from None

    return patched


def _namespaces() -> Iterator[dict[str, Any]]:
    return (vars(module) for name, module in list(sys.modules.items()) if module and name.partition(".")[0] == "dgl")


def _rebind(replacements: dict[int, Any]) -> None:
    """Everywhere, since DGL imports a function under many names: edge_softmax has thirteen."""
    for namespace in _namespaces():
        namespace.update(
            {name: replacements[id(value)] for name, value in namespace.items() if id(value) in replacements}
        )


def _patch_class(owner: type, name: str, replacement: Any) -> None:
    _class_patches.append((owner, name, vars(owner).get(name, _INHERITED)))
    setattr(owner, name, replacement)


def find(target: str) -> tuple[Any, str]:
    """The module or class that holds an override's target, and the name there."""
    module, _, path = target.partition(":")
    holder, _, name = path.rpartition(".")
    return pkgutil.resolve_name(f"{module}:{holder}"), name


def install() -> None:
    if _originals:
        return
    if dgl.backend.backend_name != "pytorch":
        raise ImportError(f"dgl_hip_ops needs DGL's PyTorch back end, but DGLBACKEND is {dgl.backend.backend_name}")
    if dgl.__version__.partition("+")[0] not in TESTED_DGL_VERSIONS:
        warnings.warn(
            f"dgl_hip_ops is tested with DGL {', '.join(TESTED_DGL_VERSIONS)}, not {dgl.__version__}",
            RuntimeWarning,
            stacklevel=2,
        )

    if importlib.util.find_spec("dgl.network"):  # DGL 1 has it, and it binds late too
        importlib.import_module("dgl.network")

    replacements = {}
    for namespace in _namespaces():
        for name, stock in namespace.items():
            if name.startswith("_CAPI_") and type(stock) is Function and id(stock) not in replacements:
                replacements[id(stock)] = routed = router.route(name.removeprefix("_CAPI_"), stock)
                _originals[id(routed)] = (routed, stock)
    for target, override in OVERRIDES.items():
        owner, name = find(target)
        stock = getattr(owner, name)
        patched = _with_stock(override, stock)
        if isinstance(owner, type):
            _patch_class(owner, name, patched)
        else:
            replacements[id(stock)] = patched
            _originals[id(patched)] = (patched, stock)
    _rebind(replacements)
    # Methods such as DGLGraph.sample_neighbors are the function, or a wrapper that captured it.
    for name, method in list(vars(dgl.DGLGraph).items()):
        if (key := id(getattr(method, "__wrapped__", method))) in replacements:
            _patch_class(dgl.DGLGraph, name, replacements[key])


def uninstall() -> None:
    _rebind({key: stock for key, (_, stock) in _originals.items()})
    _originals.clear()
    while _class_patches:
        owner, name, stock = _class_patches.pop()
        if stock is _INHERITED:
            delattr(owner, name)
        else:
            setattr(owner, name, stock)
