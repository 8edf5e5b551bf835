"""Turning the plugin on and off, and keeping up with the installed DGL."""

import inspect
import re
from pathlib import Path

import dgl
import pytest

from dgl_hip_ops.plugin import install, registry
from integration.helpers import python

TRY_A_GPU_GRAPH = """
from tests.support.device import accelerator
import dgl, torch
g = dgl.graph(([0, 1], [1, 1])).to(accelerator())
assert edge_softmax(g, torch.ones(2).to(g.device)).tolist() == [0.5, 0.5]
assert to_block(sample_neighbors(g, [1], 5)).num_edges() == 2
"""
NAMES = "from dgl import to_block; from dgl.ops import edge_softmax; from dgl.sampling import sample_neighbors"


@pytest.mark.parametrize(
    "start",
    [
        f"import dgl_hip_ops; {NAMES}",
        f"import dgl_import_repair; dgl_import_repair.install_at_start_up(); {NAMES}; import dgl_hip_ops",
        f"import dgl_hip_ops.plugin.stored; {NAMES}",
    ],
    ids=["plugin first", "dgl first", "as when unpickling"],
)
def test_any_import_order(start):
    assert python("-c", f"{start}{TRY_A_GPU_GRAPH}print('ran')").stdout == "ran\n"


def test_turning_it_off_restores_every_name():
    code = """
import dgl_import_repair; dgl_import_repair.install()
import dgl, dgl.geometry, inspect, sys
if dgl.__version__.startswith("1."): import dgl.network

def everything():
    modules = [module for name, module in sys.modules.items() if name.split(".")[0] == "dgl"]
    values = [value for module in modules for value in vars(module).values()]
    holders = modules + [value for value in values if inspect.isclass(value) and value.__module__.startswith("dgl.")]
    return {(id(each), name): id(value) for each in holders for name, value in vars(each).items() if callable(value)}

before = everything()
import dgl_hip_ops
patched = everything()
dgl_hip_ops.disable()
assert everything() == before != patched
dgl_hip_ops.enable(), dgl_hip_ops.enable(), dgl_hip_ops.disable()
assert everything() == before
dgl_hip_ops.enable()
"""
    assert python("-c", f"{code}{NAMES}{TRY_A_GPU_GRAPH}print('ran')").stdout == "ran\n"


def test_the_repair_is_light_and_leaves_a_working_dgl_alone(tmp_path):
    (tmp_path / "dgl/graphbolt").mkdir(parents=True)
    (tmp_path / "dgl/__init__.py").write_text("from . import graphbolt")
    (tmp_path / "dgl/graphbolt/__init__.py").write_text("IS_REAL = True")
    (tmp_path / "dgl/graphbolt/libgraphbolt_pytorch_9.9.9.so").touch()
    (tmp_path / "torch.py").write_text("__version__ = '9.9.9+rocm'")
    code = """import os, sys
before = set(sys.modules)
import dgl_import_repair; dgl_import_repair.install_at_start_up()
print(set(sys.modules) - before, len(sys.meta_path))
import dgl; print(dgl.graphbolt.IS_REAL)"""
    assert python("-S", "-c", code, cwd=tmp_path).stdout == "{'dgl_import_repair'} 4\nTrue\n"
    assert python("-S", "-c", code, cwd=tmp_path, DGL_HIP_OPS_NO_REPAIR="1").stdout == "{'dgl_import_repair'} 3\nTrue\n"


def test_every_handler_has_a_function_in_dgl():
    assert {f"_CAPI_{name}" for name in registry.HANDLERS} <= {
        name.rpartition(".")[2] for name in dgl.list_global_func_names()
    }


def test_every_module_that_binds_c_functions_is_routed():
    package = Path(dgl.__file__).parent
    binders = [
        path for path in package.rglob("*.py") if re.search(r"^\S*.*_init_api\(\"", path.read_text(), re.MULTILINE)
    ]
    namespaces = {
        Path(namespace["__file__"]): namespace for namespace in install._namespaces() if namespace.get("__file__")
    }
    assert set(binders) <= set(namespaces)
    assert all(
        hasattr(value, "stock")
        for path in binders
        for name, value in namespaces[path].items()
        if name.startswith("_CAPI_")
    )


@pytest.mark.parametrize("target", registry.OVERRIDES)
def test_every_override_takes_the_arguments_of_what_it_replaces(target):
    stock = getattr(*install.find(target)).__wrapped__
    ours = inspect.signature(registry.OVERRIDES[target])
    if inspect.isfunction(stock):
        theirs = list(inspect.signature(stock).parameters.values())
        positional = [parameter.name for parameter in theirs if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
        keywords = [
            parameter.name
            for parameter in theirs
            if parameter.default is not parameter.empty or parameter.kind is parameter.KEYWORD_ONLY
        ]
        ours.bind(stock, *positional, **{name: name for name in keywords if name not in positional})
        if not target.startswith("dgl.backend"):  # only DGL calls those, and by position
            required = positional[:1] if "." in target.partition(":")[2] else []
            ours.bind(stock, *required, **{name: name for name in {*positional, *keywords} - set(required)})
