"""Imports point one way, and vendors are named in one place."""

import ast
import re

import pytest

from dgl_hip_ops.runtime.source import KERNELS
from tests.support.tools import ROOT

PACKAGE = ROOT / "dgl_hip_ops"
# A part may import itself and those on earlier lines.
LAYERS = [
    {"versions"},
    {"errors", "keys", "layouts", "switch", "__version__"},
    {"runtime", "reference", "round_trips"},
    {"gpu"},
    {"ops"},
    {"graph"},
    {"plugin", "pyg"},
    {"cli"},
    {"__init__", "__main__"},
]
ONLY_IMPORTERS = {"cupy": {"runtime"}, "dgl": {"plugin", "cli"}, "torch_geometric": {"pyg"}}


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


def test_one_header_holds_every_vendor_difference():
    vendor_specific = re.compile(r"^\s*#\s*if|__shfl|__ballot|warpSize|__syncwarp|\basm\b", re.MULTILINE)
    assert [path.name for path in KERNELS.iterdir() if vendor_specific.search(path.read_text())] == ["portable.cuh"]
