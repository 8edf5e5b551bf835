"""Imports point one way, and vendors are named in one place."""

import ast
import dataclasses
import graphlib
import re

import pytest

from dgl_hip_ops.runtime import Tuning
from dgl_hip_ops.runtime.source import KERNELS
from tests.support.tools import ROOT

PACKAGE = ROOT / "dgl_hip_ops"
# A part may import itself and those on earlier lines.
LAYERS = [
    {"versions", "extension_finder"},
    {"errors", "switch", "torch_compat", "__version__"},
    {"patching", "runtime", "round_trips"},
    {"primitives"},
    {"graph", "features"},
    {"sampling", "fusion"},
    {"ops", "replay", "extensions"},
    {"plugin", "pyg"},
    {"cli"},
    {"__init__", "__main__"},
]
ONLY_IMPORTERS = {"cupy": {"runtime"}, "dgl": {"plugin", "cli", "extensions"}, "torch_geometric": {"pyg"}}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("part", sorted({path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}))
def test_imports_point_one_way(part):
    name = part.removesuffix(".py")
    level = next(level for level, names in enumerate(LAYERS) if name in names)
    allowed = {name}.union(*LAYERS[:level])
    for path in [PACKAGE / part] if part.endswith(".py") else (PACKAGE / part).rglob("*.py"):
        for top, *rest in imports(path):
            assert name in ONLY_IMPORTERS.get(top, {name}), (path, top)
            assert top != "dgl_hip_ops" or rest[0] in allowed, (path, rest)


def module_of(names):
    """The longest start of an imported name that is a module of ours, as a path."""
    paths = (ROOT.joinpath(*names[:length]) for length in range(len(names), 0, -1))
    return next(path for stem in paths for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.exists())


def test_there_is_no_import_circle():
    needs = {
        path: {module_of(names) for names in imports(path) if names[0] == "dgl_hip_ops"} - {path}
        for path in PACKAGE.rglob("*.py")
    }
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) == len(needs)


def test_a_kernel_file_shares_its_name_with_an_operator_and_a_test_file():
    for name in (path.stem for path in KERNELS.glob("*.cu")):
        assert (PACKAGE / "primitives" / name).exists() or (PACKAGE / "primitives" / f"{name}.py").exists()
        assert (ROOT / "tests/primitives" / f"test_{name}.py").exists()


def test_one_header_holds_every_vendor_difference():
    vendor_specific = re.compile(r"^\s*#\s*if|__shfl|__ballot|warpSize|__syncwarp|\basm\b", re.MULTILINE)
    assert [path.name for path in KERNELS.rglob("*.cu*") if vendor_specific.search(path.read_text())] == [
        "portable.cuh"
    ]


def test_one_function_makes_every_upload_that_does_not_wait():
    """It alone knows to refuse them in a recording."""
    assert [path.name for path in PACKAGE.rglob("*.py") if "non_blocking=True" in path.read_text()] == ["streams.py"]


def test_only_the_formats_touch_the_sides_of_an_adjacency():
    users = [path for path in PACKAGE.rglob("*.py") if re.search(r"\.sides\b", path.read_text())]
    assert {path.parent for path in users} == {PACKAGE / "graph/formats"}


def test_no_tuning_value_can_be_read_without_a_device():
    assert [field.name for field in dataclasses.fields(Tuning) if hasattr(Tuning, field.name)] == []
