"""Sends GPU matrices to our functions where dgl.sparse's own library loads. That keeps the matrices on the CPU."""

import contextlib
import importlib
from collections.abc import Callable
from typing import Any

from torch import Tensor

import dgl_import_repair
from dgl_hip_ops.patching import MISSING, replaces


def register() -> None:
    """Replaces each of the library's functions."""
    importlib.import_module("dgl.sparse")  # which loads the library
    from dgl_hip_ops.plugin.sparse import FUNCTIONS
    from dgl_hip_ops.plugin.sparse.checks import entry_point
    from dgl_hip_ops.plugin.sparse.matrix import Matrix

    def on_gpu(ours: Callable[..., Any]) -> Callable[..., Any]:
        def by_device(stock: Any, *args: Any) -> Any:
            """Computes on a GPU matrix. DGL's library would pass our device pointers to libdgl."""
            is_ours = any(type(arg) is Matrix or (isinstance(arg, Tensor) and not arg.is_cpu) for arg in args[:2])
            return ours(*args) if is_ours else stock(*args)

        return by_device

    for name, function in FUNCTIONS.items():
        replaces(MISSING, f"torch:ops.dgl_sparse.{name}")(on_gpu(entry_point(function)))


if dgl_import_repair.has_library("dgl.sparse"):
    with contextlib.suppress(ImportError):  # a library that does not load is reported when dgl.sparse is imported
        register()
