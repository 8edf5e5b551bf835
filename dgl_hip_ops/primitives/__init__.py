"""The operators: pure functions of tensors and numbers. Each has a folder, or a file if it is small.

An operator shares its name with its kernel file and its tests. `common` has what several of them use.
"""

import importlib
import pkgutil

from dgl_hip_ops.primitives.common.library import OPERATORS, Operator


def all_operators() -> dict[str, Operator]:
    """Every operator by name. It imports each module here to find them."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return OPERATORS
