"""The doctor's diagnosis of set-ups that this machine need not have."""

import importlib.util
import os
import sys
from importlib.machinery import BuiltinImporter, FrozenImporter, PathFinder

import pytest
import torch

import dgl_hip_ops_hook
from dgl_hip_ops import versions
from dgl_hip_ops.cli.setups import Setup, problems

AMD = Setup(
    "0",
    "3.12",
    "2.9.0+rocm7.0",
    "7.0.1",
    None,
    "2.1.0",
    {"cupy-rocm-7-0": "14.2.0"},
    ["AMD"],
    1,
    ["/opt/rocm/lib/libamdhip64.so.7"],
    None,
    {},
)
NVIDIA = AMD._replace(hip=None, cuda="13.0", cupy={"cupy-cuda13x": "14.2.0"}, vendors=["NVIDIA"], hip_runtimes=[])
CUDA_TORCH_ON_AMD = AMD._replace(hip=None, cuda="13.0", gpus_seen=0)
INDEX = "https://download.pytorch.org/whl"


@pytest.mark.parametrize(
    "setup",
    [
        AMD,
        NVIDIA,
        AMD._replace(hip=None, cupy={}, vendors=[], gpus_seen=0),
        NVIDIA._replace(dgl="2.3.0+cu121"),
        AMD._replace(hip="6.4.1", cupy={}),
        AMD._replace(cupy=NVIDIA.cupy),
        AMD._replace(python="3.13.0", dgl=None),
        AMD._replace(dgl=None, pyg="2.8.1"),
    ],
)
def test_sound_setups(setup):
    assert problems(setup) == []


@pytest.mark.parametrize(
    ("setup", "cause", "mend"),
    [
        (CUDA_TORCH_ON_AMD, "AMD GPU, but torch is a CUDA build", f"'torch>=2.9' --index-url {INDEX}/rocm7.14"),
        (CUDA_TORCH_ON_AMD._replace(torch="2.14.1+cu130"), "AMD GPU", f"'torch>=2.14' --index-url {INDEX}/rocm7.14"),
        (AMD._replace(gpus_seen=0), "/dev/kfd", "usermod"),
        (NVIDIA._replace(cuda=None, gpus_seen=0), "NVIDIA GPU, but torch is a CPU-only build", "'torch>=2.9'"),
        (NVIDIA._replace(cupy={}), "CuPy is not installed", "pip install 'cupy-cuda13x==14.*'"),
        (
            NVIDIA._replace(cupy=AMD.cupy),
            "found cupy-rocm-7-0",
            "pip uninstall -y cupy-rocm-7-0 && pip install 'cupy-cuda13x==14.*'",
        ),
        (NVIDIA._replace(cuda="12.8"), "needs cupy-cuda12x", "pip install 'cupy-cuda12x==14.*'"),
        (NVIDIA._replace(cupy={"cupy-cuda13x": "13.6.0"}), "found cupy-cuda13x 13.6.0", "'cupy-cuda13x==14.*'"),
        (NVIDIA._replace(cupy={"cupy-cuda13x": "15.0.0a1"}), "found cupy-cuda13x 15", "'cupy-cuda13x==14.*'"),
        (AMD._replace(python="3.14.0", dgl="0.1.3"), "no wheel for Python 3.13", "pip uninstall -y dgl"),
        (AMD._replace(dgl="0.9.1"), "DGL 0.9.1 is untested", "pip install dgl==2.1.0"),
    ],
)
def test_broken_setups_come_with_their_mend(setup, cause, mend):
    (problem,) = problems(setup)
    assert cause in problem.cause
    assert mend in problem.mend


@pytest.fixture
def import_dgl(monkeypatch, tmp_path):
    """Imports DGL from an empty folder, where a test may put one."""
    monkeypatch.delitem(sys.modules, "dgl", raising=False)
    monkeypatch.setattr(sys, "path", [str(tmp_path), os.path.dirname(os.__file__)])
    monkeypatch.setattr(sys, "meta_path", [dgl_hip_ops_hook._Finder, BuiltinImporter, FrozenImporter, PathFinder])
    return lambda: __import__("dgl")


def test_an_old_torch_is_named_before_dgl_can_fail_on_it(import_dgl, monkeypatch, tmp_path):
    (tmp_path / "dgl.py").write_text("import torchdata.datapipes")
    monkeypatch.setattr(torch, "__version__", "2.3.1.post100")
    with pytest.raises(ImportError, match=r"needs torch 2\.8 or later, but found 2\.3\.1.*conda-forge"):
        import_dgl()
    for version in ("2.8.0a0+git1234", "2.10.0+rocm7.2", "3.0.0"):
        monkeypatch.setattr(torch, "__version__", version)
        versions.check_torch()


def test_a_python_without_a_dgl_wheel_is_named(import_dgl, monkeypatch, tmp_path):
    monkeypatch.setattr(versions, "HAS_DGL_WHEEL", False)
    assert importlib.util.find_spec("dgl") is None
    with pytest.raises(ModuleNotFoundError, match=r"no wheel for Python 3\.13"):
        import_dgl()

    (tmp_path / "dgl.py").write_text("import mxnet")
    (tmp_path / "dgl-0.1.3.dist-info").mkdir()
    (tmp_path / "dgl-0.1.3.dist-info/METADATA").write_text("Name: dgl\nVersion: 0.1.3")
    importlib.invalidate_caches()
    with pytest.raises(ImportError, match=r"no wheel for Python 3\.13"):
        import_dgl()
