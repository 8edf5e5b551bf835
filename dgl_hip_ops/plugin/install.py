"""Applies the registry to DGL, and undoes it."""

import functools
import importlib.util
import inspect
import pkgutil
import sys
import warnings
from collections.abc import Callable, Iterator
from inspect import Parameter
from types import ModuleType
from typing import Any

import dgl
import dgl.geometry  # binds its C functions on import, so that has to happen first
import torch
from dgl._ffi.function import Function

from dgl_hip_ops.errors import InputError, is_set
from dgl_hip_ops.operators.common import engine
from dgl_hip_ops.operators.common.library import hide_from_dynamo
from dgl_hip_ops.plugin import capi, overrides, repairs, router
from dgl_hip_ops.plugin.registry import OVERRIDES, TRACEABLE
from dgl_hip_ops.plugin.repairs import mechanism
from dgl_hip_ops.versions import TESTED_DGL_VERSIONS

_INHERITED = object()
_originals: dict[int, tuple[Any, Any]] = {}  # id(replacement): (replacement, stock)
_patches: list[tuple[object, str, Any]] = []

_REPLACEMENT = """
def replacement{parameters}:
    try:
        return _override(_stock, {arguments})
    except InputError as error:
        raise DGLError(str(error)) from None
"""
_PASSED_AS: dict[Any, str] = {
    Parameter.VAR_POSITIONAL: "*{0}",
    Parameter.KEYWORD_ONLY: "{0}={0}",
    Parameter.VAR_KEYWORD: "**{0}",
}


def replacement_for(stock: Any, override: Callable[..., Any]) -> Callable[..., Any]:
    """A function with the signature of `stock` that calls `override`.

    It is compiled from that signature, so Python binds and refuses arguments as for the installed DGL, at no cost.
    """
    signature = inspect.signature(stock if inspect.isfunction(stock) else lambda *args: None)
    bare = [Parameter(name, parameter.kind) for name, parameter in signature.parameters.items()]
    arguments = ", ".join(_PASSED_AS.get(parameter.kind, "{0}").format(parameter.name) for parameter in bare)
    scope = {"_override": override, "_stock": stock, "InputError": InputError, "DGLError": dgl.DGLError}
    source = _REPLACEMENT.format(parameters=inspect.Signature(bare), arguments=arguments)
    exec(compile(source, f"<dgl_hip_ops: {override.__name__}>", "exec"), scope)
    replacement = scope["replacement"] if override in TRACEABLE else hide_from_dynamo(scope["replacement"])
    return functools.update_wrapper(
        replacement, stock, (*functools.WRAPPER_ASSIGNMENTS, "__defaults__", "__kwdefaults__"), ()
    )


def _namespaces() -> Iterator[dict[str, Any]]:
    return (vars(module) for name, module in list(sys.modules.items()) if module and name.partition(".")[0] == "dgl")


def _rebind(replacements: dict[int, Any]) -> None:
    """Swaps functions, by id, in all of DGL's modules: it imports edge_softmax alone under thirteen names."""
    for namespace in _namespaces():
        namespace.update(
            {name: replacements[id(value)] for name, value in namespace.items() if id(value) in replacements}
        )


def _patch(owner: object, name: str, replacement: Any) -> None:
    _patches.append((owner, name, vars(owner).get(name, _INHERITED)))
    setattr(owner, name, replacement)


def find(target: str) -> tuple[Any, str]:
    """The module or class that holds an override's target, and the name there."""
    module, _, path = target.partition(":")
    holder, _, name = path.rpartition(".")
    return pkgutil.resolve_name(f"{module}:{holder}"), name


def install() -> None:
    """Routes every C function and applies every override and repair. Does nothing if that is done already."""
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

    if importlib.util.find_spec("dgl.network"):  # DGL 1 has it, and binds its C functions on import
        importlib.import_module("dgl.network")

    for package in (capi, overrides, repairs):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    mechanism.apply()

    replacements = {}
    for namespace in _namespaces():
        for name, stock in namespace.items():
            if name.startswith("_CAPI_") and type(stock) is Function and id(stock) not in replacements:
                replacements[id(stock)] = routed = router.route(name.removeprefix("_CAPI_"), stock)
                _originals[id(routed)] = (routed, stock)
    for target, override in OVERRIDES.items():
        owner, name = find(target)
        stock = getattr(owner, name)
        patched = replacement_for(stock, override)
        if type(owner) is not ModuleType:  # a class, or a namespace of torch.ops
            _patch(owner, name, patched)
        else:
            replacements[id(stock)] = patched
            _originals[id(patched)] = (patched, stock)
    _rebind(replacements)
    # Methods such as DGLGraph.sample_neighbors are the function, or a wrapper that captured it.
    for name, method in list(vars(dgl.DGLGraph).items()):
        if (key := id(getattr(method, "__wrapped__", method))) in replacements:
            _patch(dgl.DGLGraph, name, replacements[key])
    _patch(torch.autograd, "_engine_run_backward", hide_from_dynamo(engine.run_backward))
    if is_set("DGL_HIP_OPS_CAPTURE"):
        capturing = importlib.import_module("dgl_hip_ops.plugin.capture_all").capturing
        _patch(torch.nn.Module, "__call__", capturing(torch.nn.Module.__call__))


def uninstall() -> None:
    """Restores every name that `install` replaced."""
    mechanism.undo()
    _rebind({key: stock for key, (_, stock) in _originals.items()})
    _originals.clear()
    while _patches:
        owner, name, stock = _patches.pop()
        if stock is _INHERITED:
            delattr(owner, name)
        else:
            setattr(owner, name, stock)
