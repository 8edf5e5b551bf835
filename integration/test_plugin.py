"""Turning the plugin on and off, and keeping up with the installed DGL."""

import inspect
import re
from pathlib import Path

import dgl
import pytest
import torch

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


def outcome(function, args, keywords):
    try:
        return function(*args, **keywords)
    except TypeError:
        return TypeError


@pytest.mark.parametrize("target", registry.OVERRIDES)
def test_every_override_accepts_and_refuses_what_dgl_does(target):
    installed = getattr(*install.find(target))
    if not inspect.isfunction(stock := installed.__wrapped__):
        return  # a C function has no signature
    theirs, ours = inspect.signature(stock), inspect.signature(registry.OVERRIDES[target])
    assert inspect.signature(installed, follow_wrapped=False).parameters == {
        name: parameter.replace(annotation=parameter.empty) for name, parameter in theirs.parameters.items()
    }
    # Each argument is its own name, so one that reaches the wrong parameter shows.
    kinds = {name: parameter.kind for name, parameter in theirs.parameters.items()}
    positional = [name for name in kinds if kinds[name] <= inspect.Parameter.POSITIONAL_OR_KEYWORD]
    keywords = {name: name for name in kinds if kinds[name] is inspect.Parameter.KEYWORD_ONLY}
    received = ours.bind(stock, *positional, **keywords).arguments
    assert all(received[name] == name for name in received.keys() & kinds.keys() & {*positional, *keywords})


def test_a_replacement_binds_arguments_as_the_function_that_it_replaces():
    def stock(a, b=2, *, c, d=4):
        return (a, b), {"c": c, "d": d}

    replacement = install.replacement_for(stock, lambda stock, *args, **keywords: (args, keywords))
    for count in range(4):
        for names in ("", "c", "ac", "bc", "abcd", "ce"):
            call = range(count), dict.fromkeys(names, "keyword")
            assert outcome(replacement, *call) == outcome(stock, *call)


def test_a_misspelt_keyword_is_refused(device):
    ends = torch.tensor([0, 2], device=device)
    with pytest.raises(TypeError, match="num_node"):
        dgl.graph((ends, ends), num_node=10)


@pytest.mark.parametrize("target", registry.OVERRIDES)
def test_every_override_says_why_dgls_function_will_not_do(target):
    assert "dgl" in (registry.OVERRIDES[target].__doc__ or "").lower()


@pytest.mark.parametrize(
    ("mode", "bounds", "local", "order", "sizes"),
    [
        ("remainder", None, [1, 0, 1, 0], [1, 2, 3, 0], [3, 2, 2]),
        ("range", [0, 2, 2, 7], [3, 0, 1, 1], [1, 3, 0, 2], [2, 0, 5]),
    ],
)
def test_a_partition_of_ids(device, mode, bounds, local, order, sizes):
    partition = dgl.partition.NDArrayPartition(7, 3, mode, bounds and torch.tensor(bounds, device=device))
    ids = torch.tensor([5, 0, 3, 1], device=device)
    assert partition.map_to_local(ids).tolist() == local
    permutation, counts = partition.generate_permutation(ids)
    assert (permutation.tolist(), int(counts.sum())) == (order, 4)
    assert [partition.local_size(part) for part in range(3)] == sizes
    assert partition.get_local_indices(2, device).tolist() == ([2, 5] if bounds is None else [2, 3, 4, 5, 6])
