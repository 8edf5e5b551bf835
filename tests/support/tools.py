"""The outside programs and files that some tests need."""

import math
import os
import random
import subprocess
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
COMMIT = subprocess.run("git rev-parse HEAD", shell=True, cwd=ROOT, capture_output=True, text=True).stdout
BUILD = ROOT / ".build"


def require(found, what):
    """Skips on a user's machine, and fails in CI, where a skip would hide it."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed; scripts/test installs it")
    return found


def sample(choices, purpose, one_in):
    """Each commit draws its own share of what is too slow to test in full. COMPILE_ALL=1 takes everything."""
    if os.environ.get("COMPILE_ALL"):
        return choices
    return random.Random(COMMIT + purpose).sample(choices, math.ceil(len(choices) / one_in))


needs_jit_trace = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no torch.jit.trace")
needs_jit_script = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no torch.jit.script")
