"""GraphBolt without its native library and without torchdata.

DGL's own Python runs on top. `library` stands in for torch.ops.graphbolt, dgl_datapipes for torchdata, and
`patches` changes that Python where it is slow, wrong, or older than today's tutorials.
"""

import importlib
from collections.abc import Callable

import dgl
import torch

import dgl_datapipes
from dgl_hip_ops import patching
from dgl_hip_ops.plugin.graphbolt import library
from dgl_hip_ops.plugin.graphbolt.stored import load_graph

__all__ = ["load_graph", "supply"]

# The library's signatures change with every release of DGL.
_SUPPLIED_VERSION = "2.1.0"
_NO_LIBRARY = "Stands in for GraphBolt's native library, which loads only under the torch that it was built for."


def supply(run_init: Callable[[], None]) -> None:
    """Fills in dgl.graphbolt when it is first used. `run_init` runs DGL's own __init__.py."""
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
    for name, function in library.FUNCTIONS.items():
        patching.sets(patching.MISSING, f"torch:ops.graphbolt.{name}", function, _NO_LIBRARY)
    patching.add_host("dgl.graphbolt", RuntimeError)
    patching.load(f"{__name__}.patches")
    patching.apply()
