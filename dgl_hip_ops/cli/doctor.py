"""Reports the set-up, and checks every kernel on every GPU."""

import json
from typing import Any

import torch

from dgl_hip_ops import runtime
from dgl_hip_ops.cli import self_check, setups


def _examine(device: torch.device) -> dict[str, Any]:
    driver = runtime.find_driver(device)
    if driver is None:
        return {
            "name": torch.cuda.get_device_name(device),
            "backend": "torch reference",
            "reason": runtime.why_no_driver(device),
        }
    return {**driver.properties._asdict(), "backend": "kernels", "checks": self_check.check_kernels(device)}


def _print(report: dict[str, Any]) -> None:
    setup = report["setup"]
    for name in ("dgl_hip_ops", "python", "torch", "hip", "cuda", "dgl"):
        print(f"{name}: {setup[name] or 'none'}")
    print("cupy:", ", ".join(f"{name} {version}" for name, version in setup["cupy"].items()) or "none")
    if not report["gpus"]:
        print("GPU: none found\nback end: stock DGL on the CPU")
    for number, gpu in enumerate(report["gpus"]):
        print(f"GPU {number}: {gpu['name']}")
        if "checks" not in gpu:
            print(f"  back end: {gpu['backend']}, because of {gpu['reason']}")
            continue
        print(f"  architecture: {gpu['architecture']}\n  wave size: {gpu['wave']}\n  back end: {gpu['backend']}")
        for name, outcome in gpu["checks"].items():
            print(f"  {name}: {outcome}")
    for problem in report["problems"]:
        print(f"problem: {problem['cause']}\n  run: {problem['mend']}")
    print("All is well." if report["ok"] else "Something is wrong: see above.")


def doctor(as_json: bool) -> int:
    gpus = [_examine(torch.device("cuda", index)) for index in range(torch.cuda.device_count())]
    setup = setups.inspect()
    problems = setups.problems(setup)
    if not problems and gpus and (missing := setups.missing_library(gpus[0].get("reason") or "")):
        problems = [missing]
    ok = not problems and all(set(gpu.get("checks", {}).values()) == {self_check.OK} for gpu in gpus)
    report = {"setup": setup._asdict(), "gpus": gpus, "problems": [problem._asdict() for problem in problems], "ok": ok}
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    return 0 if ok else 1
