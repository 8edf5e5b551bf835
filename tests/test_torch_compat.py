"""Private names of torch are in one file, and each may be missing."""

import ast
import re
import runpy

import pytest
import torch

from dgl_hip_ops import torch_compat
from tests.support.private_names import without
from tests.support.tools import ROOT

OWNERS = (torch.Tensor, torch.UntypedStorage, torch.nn.Module(), torch.ops.aten.add.Tensor, torch.autograd.forward_ad)
# Of the private attributes of those, these are also names of DGL's or of ours.
PRIVATE = {name for owner in OWNERS for name in dir(owner) if re.match("_[^_]", name)} - {"_indices", "_op", "_name"}


def private_uses(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Attribute) and not ast.unparse(node).startswith("self._"):
            text, is_private = ast.unparse(node), node.attr in PRIVATE
        elif isinstance(node, ast.ImportFrom):
            text, is_private = " ".join(f"{node.module}.{alias.name}" for alias in node.names), False
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            text, is_private = node.value, node.value in PRIVATE
        else:
            continue
        if is_private or re.search(r"(?<![\w.])torch\b[\w.]*[.:]_[^_]", text):
            yield f"{path.name}:{node.lineno}"


def test_no_other_file_has_a_private_name_of_torch():
    paths = [*(ROOT / "dgl_hip_ops").rglob("*.py"), *ROOT.glob("dgl_*.py")]
    assert [use for path in paths if path.name != "torch_compat.py" for use in private_uses(path)] == []
    assert len(list(private_uses(ROOT / "dgl_hip_ops/torch_compat.py"))) > 40


def test_this_torch_has_them_all():
    assert all(map(torch_compat.has, torch_compat.Feature))


@pytest.mark.parametrize("name", [name for name in torch_compat.NAMES if "current_tx" not in name])
def test_without_one_only_its_feature_steps_aside(name):
    with without(name), pytest.warns(RuntimeWarning, match=re.escape(name.replace(":", "."))):
        loaded = runpy.run_path(torch_compat.__file__)
    assert [feature.name for feature in loaded["Feature"] if not loaded["has"](feature)] == [
        torch_compat.NAMES[name].name
    ]


def test_without_the_compilers_flags_no_graph_is_broken(monkeypatch):
    monkeypatch.setattr(torch_compat, "_lacking", set())
    with pytest.warns(RuntimeWarning, match="current_tx"):  # nothing is being traced, so there is no tracer
        assert not torch_compat.may_break_the_graph()
