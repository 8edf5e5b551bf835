"""Prints each way in which the patches do not fit the installed DGL and PyG: `python -m integration.drift`."""

import contextlib
import functools
import importlib
import inspect
import re
import sys
from pathlib import Path

import dgl_hip_ops  # noqa: F401 (before DGL, which may not import without it)
from dgl_hip_ops import patching

# isort: split
import dgl


def all_patches():
    """Loads PyG and the parts of DGL that load late, so that every patch is declared and applied."""
    for part in ("dgl.sparse", "dgl.graphbolt", "torch_geometric"):
        with contextlib.suppress(ImportError):  # it is not installed, or we do not supply its library
            dir(importlib.import_module(part))
    return patching.PATCHES


def _misfits(patch):
    try:
        module = importlib.import_module(patch.module)
    except ImportError as error:
        if (error.name or "").partition(".")[0] in ("dgl", "torch_geometric"):  # and not a package that it needs
            yield str(error)
        return
    if patch in patching.MISSES:
        yield patching.MISSES[patch]
        return
    installed = functools.reduce(getattr, patch.target.partition(":")[2].split("."), module)
    ours = getattr(getattr(installed, "fget", installed), "__globals__", {}).get("_patch")
    if ours is not None and inspect.isfunction(inspect.unwrap(getattr(installed, "fget", installed))):
        yield from _crossed_arguments(inspect.signature(getattr(installed, "fget", installed)), ours)


def _crossed_arguments(theirs, ours):
    """Each argument is its own name, so one that reaches the wrong parameter shows."""
    kinds = {name: parameter.kind for name, parameter in theirs.parameters.items()}
    positional = [name for name in kinds if kinds[name] <= inspect.Parameter.POSITIONAL_OR_KEYWORD]
    keywords = {name: name for name in kinds if kinds[name] is inspect.Parameter.KEYWORD_ONLY}
    try:
        received = inspect.signature(ours).bind(None, *positional, **keywords).arguments
    except TypeError as error:
        yield str(error)
    else:
        yield from (
            f"{name} gets {received[name]}" for name in {*positional, *keywords} if received.get(name, name) != name
        )


def _unrouted():
    package = Path(dgl.__file__).parent
    for path in package.rglob("*.py"):
        if re.search(r"^\S*.*_init_api\(\"", path.read_text(), re.MULTILINE):
            name = ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
            functions = vars(sys.modules[name]).items() if name in sys.modules else [("_CAPI_*", None)]
            yield from (
                f"{name}:{key} is not routed"
                for key, value in functions
                if key[:6] == "_CAPI_" and not hasattr(value, "stock")
            )


def drift():
    return [*_unrouted(), *(f"{patch.target}: {cause}" for patch in all_patches() for cause in _misfits(patch))]


if __name__ == "__main__":
    print(f"DGL {dgl.__version__}", *drift(), sep="\n")
