"""What is installed, what is wrong with it, and the command that mends that."""

import importlib.metadata
import importlib.util
import platform
import re
from pathlib import Path
from typing import NamedTuple

import torch

from dgl_hip_ops import __version__, extension_finder
from dgl_hip_ops.runtime import rocm_libraries
from dgl_hip_ops.versions import LAST_PYTHON_OF_DGL, NO_DGL_WHEEL, TESTED_DGL_VERSIONS, release

CUPY_MAJOR = 14  # we call its private functions
ROCM_INDEX = "https://download.pytorch.org/whl/rocm7.14"  # earlier releases have faults in their GPU graphs


class Setup(NamedTuple):
    dgl_hip_ops: str
    python: str
    torch: str
    hip: str | None
    cuda: str | None
    dgl: str | None
    cupy: dict[str, str]  # the version of each distribution
    vendors: list[str]  # whose kernel drivers are there
    gpus_seen: int
    hip_runtimes: list[str]  # loaded in this process
    pyg: str | None
    extensions: dict[str, str | None]  # who supplies each of PyG's


class Problem(NamedTuple):
    cause: str
    mend: str


def _supplier(extension: str, installed: dict[str, str]) -> str | None:
    if extension_finder.stands_in(extension):
        return "dgl_hip_ops stands in"
    if importlib.util.find_spec(extension) is None:
        return None
    return f"its own package, {installed.get(extension.replace('_', '-'), 'of unknown version')}"


def inspect() -> Setup:
    """Finds out what is installed. Call it after CuPy's import, so that any second HIP runtime is there to see."""
    installed = {
        package.name.lower().replace("_", "-"): package.version for package in importlib.metadata.distributions()
    }
    return Setup(
        __version__,
        platform.python_version(),
        torch.__version__,
        torch.version.hip,
        torch.version.cuda,
        installed.get("dgl"),
        {name: version for name, version in installed.items() if re.match("(amd-)?cupy(-|$)", name)},
        [vendor for vendor, node in (("AMD", "/dev/kfd"), ("NVIDIA", "/dev/nvidiactl")) if Path(node).exists()],
        torch.cuda.device_count(),
        list(map(str, rocm_libraries.loaded("amdhip64"))) if torch.version.hip else [],
        installed.get("torch-geometric"),
        {name: _supplier(name, installed) for name in (*extension_finder.EXTENSIONS, "torch_sparse")},
    )


def _torch_problem(setup: Setup) -> Problem | None:
    build = "ROCm" if setup.hip else "CUDA" if setup.cuda else "CPU-only"
    if setup.gpus_seen or not setup.vendors:
        return None
    if "AMD" in setup.vendors and setup.hip:
        return Problem(
            "torch sees no GPU; your user may lack access to /dev/kfd", 'sudo usermod -aG render,video "$USER"'
        )
    if "NVIDIA" in setup.vendors and setup.cuda:
        return Problem(f"torch sees no GPU; the driver may be too old for CUDA {setup.cuda}", "nvidia-smi")
    major, minor = release(setup.torch)
    reinstall = f"pip install --force-reinstall 'torch>={major}.{minor}'"  # so that pip cannot step back
    if "NVIDIA" in setup.vendors:
        return Problem(f"this machine has an NVIDIA GPU, but torch is a {build} build", reinstall)
    return Problem(
        f"this machine has an AMD GPU, but torch is a {build} build", f"{reinstall} --index-url {ROCM_INDEX}"
    )


def _cupy_problem(setup: Setup) -> Problem | None:
    if not setup.gpus_seen or not setup.cuda:  # on AMD, the HIP driver stands in for CuPy
        return None
    wanted = f"cupy-cuda{release(setup.cuda)[0]}x"
    install = f"pip install '{wanted}=={CUPY_MAJOR}.*'"
    if not setup.cupy:
        return Problem("CuPy is not installed", install)
    name, version = min(setup.cupy.items())
    if len(setup.cupy) > 1 or name not in ("cupy", wanted) or release(version)[0] != CUPY_MAJOR:
        found = " and ".join(f"{name} {version}" for name, version in setup.cupy.items())
        return Problem(
            f"this torch needs {wanted} {CUPY_MAJOR} alone, but found {found}",
            f"pip uninstall -y {' '.join(setup.cupy)} && {install}",
        )
    return None


def _dgl_problem(setup: Setup) -> Problem | None:
    if (setup.dgl or "").partition("+")[0] in TESTED_DGL_VERSIONS or (setup.pyg and not setup.dgl):
        return None
    if release(setup.python) > LAST_PYTHON_OF_DGL:
        return Problem(NO_DGL_WHEEL, "pip uninstall -y dgl") if setup.dgl else None
    return Problem(f"DGL {setup.dgl} is untested" if setup.dgl else "DGL is not installed", "pip install dgl==2.1.0")


def problems(setup: Setup) -> list[Problem]:
    """What is wrong with a set-up, each with the command that mends it."""
    return list(filter(None, (_torch_problem(setup), _cupy_problem(setup), _dgl_problem(setup))))
