"""Runs the doctor and the benchmark, and writes one file to attach to an issue."""

import json
from pathlib import Path
from typing import Any

import torch

from dgl_hip_ops.cli import benchmark, doctor, setups
from dgl_hip_ops.errors import InputError


def report(path: Path) -> int:
    """Writes the diagnosis and the timings to `path`, and returns the exit status.

    The file is rewritten before each step, because a GPU fault ends the process.
    """
    timings: dict[str, dict[str, Any]] = {}
    found: dict[str, Any] = {"format": 1, "setup": setups.inspect()._asdict(), "benchmark": timings}

    def save(unfinished: str | None) -> None:
        try:
            path.write_text(json.dumps({"unfinished": unfinished, **found}, indent=2) + "\n")
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None

    save("doctor")
    print(f"Writing to {path}. On a GPU this takes about two minutes; if it stops early, attach the file all the same.")
    found |= doctor.diagnose()
    doctor.describe(found)
    if found["gpus"]:
        save("benchmark")
        for name, measure in benchmark.measurements(torch.device("cuda", 0)):
            save(name)
            try:
                timings[name] = measure()
            except Exception as error:  # a finding, like any other
                timings[name], found["ok"] = {"error": f"{type(error).__name__}: {error}"[:1000]}, False
            print(f"{name}: {json.dumps(timings[name])}", flush=True)
    save(None)
    print(f"Please attach {path} to an issue.")
    return 0 if found["ok"] else 1
