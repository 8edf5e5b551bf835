"""Times dgl_hip_ops, its peers, stock DGL on the CPU and, if given, stock DGL's CUDA build."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from integration.benchmarks import report, results

HERE = Path(__file__).parent
GRAPHS = ["molecules", "cora", "small", "arxiv/64", "arxiv", "reddit/16", "reddit", "products", "mesh/8", "mesh", "hub"]


def measure(python, sides, graphs, selection):
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "times.json")
        command = [
            python,
            "-m",
            "pytest",
            HERE / "bench_workloads.py",
            "--noconftest",
            "-q",
            "--tb=short",
            "-W",
            "ignore",
            "-k",
            selection and f"bandwidth or ({selection})",
        ]
        variables = {
            "BENCH_SIDES": sides,
            "BENCH_GRAPHS": ",".join(graphs),
            "DGL_HIP_OPS_STRICT": "1",
            "DGLBACKEND": "pytorch",
        }
        code = subprocess.call(
            [*command, "--benchmark-quiet", f"--benchmark-json={output}"],
            cwd=HERE.parents[1],
            env=os.environ | variables,
        )
        found = json.loads(output.read_text())["benchmarks"] if output.exists() and output.stat().st_size else []
    turns = {}
    for run in found:
        row = {**(run["params"] or {}), "ms": round(run["stats"]["median"] * 1e3, 4), **run["extra_info"]}
        turns.setdefault(str(run["params"]), []).append(row)
    # A busy host only ever adds time, so the best turn is the least disturbed one.
    return code == 0, [min(rows, key=lambda row: row["ms"]) for rows in turns.values()]


def main():
    parser = argparse.ArgumentParser("python -m integration.benchmarks", description=__doc__)
    parser.add_argument("--graphs", nargs="+", default=GRAPHS, help="or tiny; the largest cases need 60 GiB")
    parser.add_argument("--cpu-graphs", nargs="+", default=[], help="those to run on the CPU too")
    parser.add_argument(
        "--stock-python", metavar="PATH", help="an interpreter that has DGL's CUDA build and pytest-benchmark"
    )
    parser.add_argument(
        "-k", default="", metavar="EXPRESSION", help="selects by group, workload, graph and side, as for pytest"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("benchmarks.json"), help="keeps its rows that are not measured again"
    )
    chosen = parser.parse_args()

    runs = [
        (sys.executable, "ours,peers", chosen.graphs),
        (chosen.stock_python, "stock", chosen.graphs),
        (sys.executable, "cpu", chosen.cpu_graphs),
    ]
    old, new, workloads, all_passed = results.read(chosen.out), [], {}, True
    for python, sides, graphs in runs:
        if python and graphs:
            passed, found = measure(python, sides, graphs, chosen.k)
            new, all_passed = new + found, all_passed and passed
            for row in found:
                workloads |= row.pop("workloads", {})
            results.write(chosen.out, results.renewed(old, new, workloads))
    if device := results.device_of(new):
        print(report.page(new))
        if results.device_of(old) not in (None, device):
            print(f"\nThe rows that {chosen.out} had were measured on {results.device_of(old)}, and are gone.")
    return 0 if all_passed else 1


sys.exit(main())
