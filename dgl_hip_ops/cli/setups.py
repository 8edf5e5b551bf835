"""What is installed, what is wrong with it, and the command that mends that."""

import importlib.metadata
import platform
import re
import shlex
from pathlib import Path
from typing import NamedTuple

import torch

from dgl_hip_ops import __version__
from dgl_hip_ops.switch import TESTED_DGL_VERSIONS

_ROCM_TORCH = "pip install --force-reinstall torch --index-url https://download.pytorch.org/whl/rocm7.0"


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


class Problem(NamedTuple):
    cause: str
    mend: str


def hip_runtimes(maps: str) -> list[str]:
    return sorted(set(re.findall(r"/.*/libamdhip64[^/\s]*$", maps, re.MULTILINE)))


def inspect() -> Setup:
    """Call it after CuPy has been imported, so that any second HIP runtime is there to see."""
    installed = {
        package.name.lower().replace("_", "-"): package.version for package in importlib.metadata.distributions()
    }
    maps = Path("/proc/self/maps")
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
        hip_runtimes(maps.read_text(errors="replace")) if maps.exists() else [],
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
    if "NVIDIA" in setup.vendors:
        return Problem(
            f"this machine has an NVIDIA GPU, but torch is a {build} build", "pip install --force-reinstall torch"
        )
    return Problem(f"this machine has an AMD GPU, but torch is a {build} build", _ROCM_TORCH)


def _cupy_problem(setup: Setup) -> Problem | None:
    if not setup.gpus_seen:
        return None
    if setup.hip and int(setup.hip.partition(".")[0]) < 7:
        # CuPy 14 needs ROCm 7. AMD's own build, or an older one from source, is left to the kernel checks.
        is_own_build = list(setup.cupy) in (["cupy"], ["amd-cupy"])
        cause = f"CuPy's wheel needs ROCm 7, but torch is built for ROCm {setup.hip}"
        return None if is_own_build else Problem(cause, _ROCM_TORCH)
    wanted = "cupy-rocm-7-0" if setup.hip else f"cupy-cuda{(setup.cuda or '').partition('.')[0]}x"
    install = f"pip install '{wanted}>=14'"
    if not setup.cupy:
        return Problem("CuPy is not installed", install)
    name, version = min(setup.cupy.items())
    fits = name == "cupy" or (bool(setup.hip) and ("rocm" in name or "amd" in name)) or name == wanted
    if len(setup.cupy) > 1 or not fits or int(version.partition(".")[0]) < 14:
        found = " and ".join(f"{name} {version}" for name, version in setup.cupy.items())
        return Problem(
            f"this torch needs {wanted} 14 or later alone, but found {found}",
            f"pip uninstall -y {' '.join(setup.cupy)} && {install}",
        )
    return None


def missing_library(failure: str) -> Problem | None:
    """From the reason why CuPy could not be used."""
    if (found := re.search(r"(lib(?:roc|hip|amd)\S+): cannot open shared object", failure)) is None:
        return None
    return Problem(
        f"CuPy needs {found[1]}, which neither torch nor the library path has; it comes with ROCm 7",
        'export LD_LIBRARY_PATH="/opt/rocm/lib:$LD_LIBRARY_PATH"',
    )


def problems(setup: Setup) -> list[Problem]:
    found = [_torch_problem(setup), _cupy_problem(setup)]
    if len(setup.hip_runtimes) > 1:
        cause = f"two HIP runtimes are loaded, and one of them will see no GPU: {', '.join(setup.hip_runtimes)}"
        kept = min(setup.hip_runtimes, key=lambda path: "/torch/" not in path)
        found.append(Problem(cause, f"export LD_PRELOAD={shlex.quote(kept)}"))
    if (setup.dgl or "").partition("+")[0] not in TESTED_DGL_VERSIONS:
        found.append(
            Problem(f"DGL {setup.dgl} is untested" if setup.dgl else "DGL is not installed", "pip install dgl==2.1.0")
        )
    return list(filter(None, found))
