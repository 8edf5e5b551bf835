"""dgl.sparse and dgl.graphbolt load when they are first used. A miniature DGL keeps these tests quick."""

import shutil

import pytest

from integration.helpers import python
from tests.support.tools import ROOT

INIT = "from .softmax import *\ndef load_{0}(): print('native')\nload_{0}()\n"
SUPPLIER = "def supply(run_init):\n    print('supplied')\n    run_init()\n"
FILES = {
    "torch.py": "__version__ = '9.9.9+rocm'",
    "dgl/__init__.py": "from . import graphbolt",
    "dgl/graphbolt/__init__.py": INIT.format("graphbolt"),
    "dgl/graphbolt/softmax.py": "def softmax(): return 'ran'",
    "dgl/sparse/__init__.py": INIT.format("dgl_sparse"),
    "dgl/sparse/softmax.py": "def softmax(): return 'ran'",
    "dgl_hip_ops/__init__.py": "",
    "dgl_hip_ops/plugin/graphbolt.py": SUPPLIER,
    "dgl_hip_ops/plugin/sparse.py": SUPPLIER,
}


@pytest.fixture
def run(tmp_path):
    def run(code, files=None):
        for name, text in {**FILES, **(files or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        start = "import sys, dgl_import_repair; dgl_import_repair.install_at_start_up()\n"
        return python("-S", "-c", start + code, cwd=tmp_path).stdout.split()

    for name in ("dgl_import_repair.py", "dgl_hip_ops_hook.py"):
        shutil.copy(ROOT / name, tmp_path)
    return run


def test_importing_the_parts_neither_loads_them_nor_turns_the_plugin_on(run):
    code = "import dgl.sparse, dgl.graphbolt; print(hasattr(dgl.sparse, '__wrapped__'), 'dgl_hip_ops' in sys.modules)"
    assert run(code) == ["False", "False"]


@pytest.mark.parametrize("part", ["sparse", "graphbolt"])
@pytest.mark.parametrize(
    "use",
    [
        "softmax = dgl.PART.softmax",
        "from dgl.PART import softmax",
        "from dgl.PART import *",
        "from dgl.PART.softmax import softmax",
        "import pickle; softmax = pickle.loads(b'cdgl.PART.softmax\\nsoftmax\\n.')",
        "assert 'softmax' in dir(dgl.PART); softmax = vars(dgl.PART)['softmax']",
    ],
)
def test_any_first_use_loads_the_part_once(run, part, use):
    code = f"import dgl; {use}\nprint(softmax(), softmax is dgl.PART.softmax, hasattr(dgl.PART, 'missing'))"
    assert run(code.replace("PART", part)) == ["supplied", "ran", "True", "False"]


def test_a_failed_load_names_its_cause_each_time(run):
    code = "import dgl\nfor _ in 'ab':\n  try: dgl.graphbolt.softmax\n  except ImportError as error: print(error.name)"
    assert run(code, {"dgl/graphbolt/softmax.py": "import not_installed"}) == ["supplied", "not_installed"] * 2


def test_a_graphbolt_that_lacks_only_datapipes_keeps_its_library(run):
    files = {
        "torch.py": "__version__ = '9.9.9.post100'",
        "torchdata/__init__.py": "",
        "dgl/graphbolt/libgraphbolt_pytorch_9.9.9.so": "",
        "dgl_datapipes.py": "from contextlib import nullcontext as as_torchdata; print('datapipes')",
    }
    assert run("import dgl; print('imported'); dgl.graphbolt.softmax", files) == ["imported", "datapipes", "native"]
