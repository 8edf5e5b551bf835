"""Reports the set-up, and checks every kernel, and the replays of a GPU graph, on every GPU."""

import json
from typing import Any

import torch

from dgl_hip_ops import runtime, versions
from dgl_hip_ops.cli import self_check, setups
from dgl_hip_ops.cli.replay_check import check_replays
from dgl_hip_ops.runtime.gpu_driver import GpuDriver
from dgl_hip_ops.runtime.registry import driver_failures


def _examine(device: torch.device) -> dict[str, Any]:
    driver = runtime.find_driver(device)
    if not isinstance(driver, GpuDriver):
        return {
            "name": torch.cuda.get_device_name(device),
            "backend": "torch reference",
            "reason": runtime.why_no_driver(device),
        }
    return {
        **driver.properties._asdict(),
        "backend": "kernels",
        "driver": driver.library,
        "passed_over": driver_failures(device),
        "checks": self_check.check_kernels(device) | {"GPU graphs": check_replays(device)},
    }


def _is_sound(gpu: dict[str, Any]) -> bool:
    return "checks" in gpu and not any(outcome.startswith(self_check.FAILED) for outcome in gpu["checks"].values())


def diagnose() -> dict[str, Any]:
    """The set-up, each GPU's checks, the problems found, and whether all is well, as plain data."""
    gpus = [_examine(torch.device("cuda", index)) for index in range(torch.cuda.device_count())]
    setup = setups.inspect()
    problems = setups.problems(setup)
    ok = not problems and all(map(_is_sound, gpus))
    return {"setup": setup._asdict(), "gpus": gpus, "problems": [problem._asdict() for problem in problems], "ok": ok}


def describe(diagnosis: dict[str, Any]) -> None:
    """Prints what `diagnose` found."""
    setup = diagnosis["setup"]
    for name in ("dgl_hip_ops", "python", "torch", "hip", "cuda", "dgl"):
        print(f"{name}: {setup[name] or 'none'}")
    if not setup["dgl"] and not versions.HAS_DGL_WHEEL:
        print(f"  {versions.NO_DGL_WHEEL}")
    print(f"torch_geometric: {setup['pyg'] or 'none'}")
    for name, supplier in setup["extensions"].items():
        print(f"  {name}: {supplier or 'none'}")
    print("cupy:", ", ".join(f"{name} {version}" for name, version in setup["cupy"].items()) or "none")
    if not diagnosis["gpus"]:
        print(f"GPU: none found\nback end: {'stock DGL' if setup['dgl'] else 'torch reference'} on the CPU")
    for number, gpu in enumerate(diagnosis["gpus"]):
        print(f"GPU {number}: {gpu['name']}")
        if "checks" not in gpu:
            print(f"  back end: {gpu['backend']}, because of {gpu['reason']}")
            continue
        print(f"  architecture: {gpu['architecture']}\n  wave size: {gpu['wave']}\n  back end: {gpu['backend']}")
        print(f"  driver: {gpu['driver']}")
        for library, reason in gpu["passed_over"].items():
            print(f"    {library} is not used, and not needed: {reason}")
        for name, outcome in gpu["checks"].items():
            print(f"  {name}: {outcome}")
    for problem in diagnosis["problems"]:
        print(f"problem: {problem['cause']}\n  run: {problem['mend']}")
    print("All is well." if diagnosis["ok"] else "Something is wrong: see above.")


def doctor(as_json: bool) -> int:
    """Prints the diagnosis, and returns the exit status."""
    diagnosis = diagnose()
    if as_json:
        print(json.dumps(diagnosis, indent=2))
    else:
        describe(diagnosis)
    return 0 if diagnosis["ok"] else 1
