"""GraphBolt without its native library and without torchdata.

DGL's own Python runs on top. `library` stands in for torch.ops.graphbolt, dgl_datapipes for torchdata, and
`patches` changes that Python where it is slow, wrong, or older than today's tutorials.
"""

import importlib
import pkgutil
from collections.abc import Callable
from types import ModuleType

import dgl
import torch

import dgl_datapipes
from dgl_hip_ops.plugin.graphbolt import library
from dgl_hip_ops.plugin.graphbolt.stored import load_graph

__all__ = ["load_graph", "supply"]

# The library's signatures change with every release of DGL.
_SUPPLIED_VERSION = "2.1.0"


def supply(package: ModuleType, run_init: Callable[[], None]) -> None:
    """Fills in `package`, which is dgl.graphbolt. `run_init` runs DGL's own __init__.py in it."""
    if dgl.__version__.partition("+")[0] != _SUPPLIED_VERSION:
        raise ImportError(
            f"DGL {dgl.__version__} has no GraphBolt library for torch {torch.__version__}, "
            f"and dgl_hip_ops replaces only that of DGL {_SUPPLIED_VERSION}: pip install dgl=={_SUPPLIED_VERSION}"
        )
    # Without these DGL's files would fail halfway, and torch refuses to register their stages a second time.
    for dependency in ("pandas", "pydantic", "yaml"):
        importlib.import_module(dependency)
    with dgl_datapipes.as_torchdata():
        run_init()
    vars(torch.ops.graphbolt).update(library.FUNCTIONS)
    patches = importlib.import_module(f"{__name__}.patches")
    for module in pkgutil.iter_modules(patches.__path__, f"{patches.__name__}."):
        importlib.import_module(module.name)
