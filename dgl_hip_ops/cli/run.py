"""Runs a program with the plugin on, in every Python process that it starts."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

OPTIONS = {"--fuse": "DGL_HIP_OPS_FUSE", "--capture": "DGL_HIP_OPS_CAPTURE"}


def with_plugin(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment that turns the plugin on in any Python process. Spawned workers inherit nothing else."""
    paths = [str(Path(__file__).with_name("startup")), environment.get("PYTHONPATH")]
    return {**environment, "PYTHONPATH": os.pathsep.join(filter(None, paths))}


def run(arguments: list[str]) -> NoReturn:
    """Replaces this process by Python with the plugin on. `arguments` are any of the OPTIONS, and then Python's."""
    environment = with_plugin(os.environ)
    while arguments[0] in OPTIONS:
        environment[OPTIONS[arguments.pop(0)]] = "1"
    os.execve(sys.executable, [sys.executable, *arguments], environment)
