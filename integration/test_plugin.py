"""Turning the plugin on and off."""

import dgl
import pytest
import torch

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
    """With dgl.sparse and GraphBolt loaded while the plugin is off, so that their own names can be noted."""
    code = """
import dgl_hip_ops, dgl, inspect, sys, torch
dgl_hip_ops.disable()
parts = [dgl.sparse.diag, dgl.graphbolt.ItemSet] if dgl.__version__ == "2.1.0" else []

def everything():
    modules = [module for name, module in sys.modules.items() if name.split(".")[0] == "dgl"]
    values = [value for module in modules for value in vars(module).values()]
    holders = modules + [value for value in values if inspect.isclass(value) and value.__module__.startswith("dgl.")]
    holders += [torch.autograd, torch.nn.Module, torch.ops.dgl_sparse, torch.ops.graphbolt]
    found = {(id(each), name): value for each in holders for name, value in vars(each).items()}
    is_ours = lambda value: "dgl_hip_ops" in getattr(inspect.isfunction(value) and value.__code__, "co_filename", "")
    ids = {key: (id(value), inspect.isfunction(value) and id(value.__code__)) for key, value in found.items()}
    return ids, any(map(is_ours, found.values()))

before = everything()
assert not before[1]
for _ in range(2):
    dgl_hip_ops.enable(), dgl_hip_ops.enable()
    assert everything()[1]
    assert not parts or (dgl.graphbolt.HeteroItemSet and dgl.sparse.identity((2, 2)).nnz == 2)
    dgl_hip_ops.disable()
    assert everything() == before
assert sum("dgl" in getattr(finder, "__module__", "") for finder in sys.meta_path) == 1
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
print(*sorted(set(sys.modules) - before), len(sys.meta_path))
import dgl; print(dgl.graphbolt.IS_REAL)"""
    modules = "dgl_hip_ops_hook dgl_import_repair"
    assert python("-S", "-c", code, cwd=tmp_path).stdout == f"{modules} 4\nTrue\n"
    assert python("-S", "-c", code, cwd=tmp_path, DGL_HIP_OPS_NO_REPAIR="1").stdout == f"{modules} 3\nTrue\n"


def test_a_misspelt_keyword_is_refused(device):
    ends = torch.tensor([0, 2], device=device)
    with pytest.raises(TypeError, match="num_node"):
        dgl.graph((ends, ends), num_node=10)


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
