"""Patches that put one of our functions in place of the host's."""

import functools
import inspect
import sys
from collections.abc import Callable
from inspect import Parameter
from typing import Any, TypeVar

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.patching import journal
from dgl_hip_ops.patching.hosts import host_of
from dgl_hip_ops.patching.registry import Kind, declare, lookup
from dgl_hip_ops.torch_compat import hide_from_dynamo

Function = TypeVar("Function", bound=Callable[..., Any])

_REPLACEMENT = """
def replacement{parameters}:
    try:
        return _patch(_stock, {arguments})
    except InputError as error:
        raise _error(str(error)) from None
"""
_PASSED_AS: dict[Any, str] = {
    Parameter.VAR_POSITIONAL: "*{0}",
    Parameter.KEYWORD_ONLY: "{0}={0}",
    Parameter.VAR_KEYWORD: "**{0}",
}


def _signature(stock: Any, patch: Callable[..., Any]) -> inspect.Signature:
    """That of `stock`, and each parameter with a default that only `patch` has."""
    theirs = inspect.signature(stock if inspect.isfunction(stock) else lambda *args: None)
    if not (patch.__defaults__ or patch.__kwdefaults__):
        return theirs
    ours = inspect.signature(patch).parameters.values()
    added = [x for x in ours if x.default is not x.empty and x.name not in theirs.parameters]
    return theirs.replace(parameters=sorted([*theirs.parameters.values(), *added], key=lambda x: x.kind))


def replacement_for(stock: Any, patch: Callable[..., Any], error: type[Exception]) -> Callable[..., Any]:
    """A function with the signature of `stock` that calls `patch`, and turns an InputError into `error`.

    It is compiled from that signature, so Python binds and refuses arguments as for the installed host, at no cost.
    """
    signature = _signature(stock, patch)
    scope = {"_patch": patch, "_stock": stock, "InputError": InputError, "_error": error}
    bare = [Parameter(name, x.kind) for name, x in signature.parameters.items()]
    arguments = ", ".join(_PASSED_AS.get(x.kind, "{0}").format(x.name) for x in bare)
    source = _REPLACEMENT.format(parameters=inspect.Signature(bare), arguments=arguments)
    exec(compile(source, f"<dgl_hip_ops: {patch.__name__}>", "exec"), scope)
    replacement: Any = functools.update_wrapper(scope["replacement"], stock, updated=())
    optional = [x for x in signature.parameters.values() if x.default is not x.empty]
    replacement.__defaults__ = tuple(x.default for x in optional if x.kind is not x.KEYWORD_ONLY)
    replacement.__kwdefaults__ = {x.name: x.default for x in optional if x.kind is x.KEYWORD_ONLY}
    replacement.__signature__ = signature
    return replacement


def wraps(kind: Kind, target: str, wrap: Callable[[Any], Any], reason: str | None) -> None:
    """Puts `wrap(stock)` in place of a function, under all its names, or of a method or property."""

    def change(owner: Any, name: str) -> None:
        stock, stored = lookup(owner, name), vars(owner).get(name)
        if owner is sys.modules.get(module := owner.__name__):
            journal.swap(module, stock, wrap(stock))
        elif isinstance(stored, property):
            journal.assign(owner, name, stored.getter(wrap(stored.fget)))
        else:
            journal.assign(owner, name, staticmethod(wrap(stock)) if isinstance(stored, staticmethod) else wrap(stock))

    declare(target, kind, reason, change)


def replaces(kind: Kind, *targets: str, traceable: bool = False) -> Callable[[Function], Function]:
    """Has the decorated function answer every call of the targets. Its docstring is the reason.

    It gets the host's own function and then every argument, defaults filled in: by position, or by keyword where the
    host allows nothing else. A parameter with a default that the host lacks is added to the host's signature.
    torch.compile looks inside only if it is `traceable`, as one that layers call must be. Any other breaks the graph.
    """

    def decorate(patch: Function) -> Function:
        def wrap(module: str, stock: Any) -> Any:
            replacement = replacement_for(stock, patch, host_of(module).error)
            return replacement if traceable else hide_from_dynamo(replacement)

        for target in targets:
            wraps(kind, target, functools.partial(wrap, target.partition(":")[0]), patch.__doc__)
        return patch

    return decorate
