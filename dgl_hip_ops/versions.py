"""The versions of torch and DGL that work, and the errors for those that cannot."""

import sys

OLDEST_TORCH = "2.8"  # the first in which a custom operator can be kept out of captured graphs
TESTED_DGL_VERSIONS = ("1.1.3", "2.1.0", "2.3.0")
LAST_PYTHON_OF_DGL = (3, 12)
HAS_DGL_WHEEL = sys.version_info[:2] <= LAST_PYTHON_OF_DGL

NO_DGL_WHEEL = (
    "DGL has no wheel for Python 3.13 or later (PyPI offers only 0.1.3 there, which is unusable). "
    "Use Python 3.12 for DGL programs; dgl_hip_ops.ops and dgl_hip_ops.pyg work without DGL."
)


def release(version: str) -> tuple[int, ...]:
    """The major and minor number: (2, 6) for "2.6.0a0+rocm6.2"."""
    return tuple(map(int, version.split(".")[:2]))


def check_torch() -> None:
    """Imports torch, and raises ImportError if it is too old."""
    import torch

    if release(torch.__version__) < release(OLDEST_TORCH):
        raise ImportError(
            f"dgl_hip_ops needs torch {OLDEST_TORCH} or later, but found {torch.__version__}. "
            "If DGL holds torch back, as conda-forge's 2.3 does, remove it, upgrade torch, "
            "and run `pip install dgl==2.1.0`, which works with any."
        )


def check_dgl() -> None:
    """Raises ImportError for the ancient DGL that pip falls back to on a Python without a wheel."""
    if not HAS_DGL_WHEEL:
        from importlib.metadata import distributions  # slow to import, and seldom needed

        if any(package.version.startswith("0.") for package in distributions(name="dgl")):
            raise ImportError(NO_DGL_WHEEL)


def has_dgl_2() -> bool:
    """Whether the imported DGL is at least 2.0. Some patches are for code that DGL 1 lacks."""
    return release(sys.modules["dgl"].__version__) >= (2, 0)
