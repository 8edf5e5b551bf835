"""The pytest-benchmark suite. __main__.py runs it once for each side, and tells it which by BENCH_SIDES."""

import gc
import importlib
import os
import time

import pytest
import torch

import dgl_import_repair

SIDES, GRAPHS = (os.environ[name].split(",") for name in ("BENCH_SIDES", "BENCH_GRAPHS"))
dgl_import_repair.install()
if "ours" in SIDES:
    importlib.import_module("dgl_hip_ops")
if torch.cuda.is_available():
    torch.cuda.init()  # DGL's CUDA build allocates through torch from its import on

from integration.benchmarks import graphs, operators, sampling, sparse, training  # noqa: E402, F401 (they register)
from integration.benchmarks.cases import WORKLOADS  # noqa: E402

GPU = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
BUDGET_SECONDS = 0.15


def runs_on(workload, graph):
    """What does not depend on the graph, or is slow to set up, runs on one. Two graphs are for operators only."""
    if workload.startswith("segment") or "molecules" in workload:
        return graph == GRAPHS[0]
    if workload.endswith(" loader"):
        return graph == ("products" if "products" in GRAPHS else GRAPHS[0])
    if graph in ("mesh", "hub"):
        return not workload.startswith(("loader", "GraphSAGE", "sample", "to_block", "coo"))
    return True


@pytest.mark.parametrize(
    ("graph", "workload", "side"), [(g, w, s) for g in GRAPHS for w in WORKLOADS if runs_on(w, g) for s in SIDES]
)
def test_workload(benchmark, graph, workload, side):
    device = torch.device("cpu") if side == "cpu" else GPU
    if workload.startswith("sparse") and side != "ours":
        pytest.skip("stock DGL has no dgl.sparse on a current torch")
    torch.manual_seed(0)
    case = WORKLOADS[workload](graphs.graph(graph, device))
    if side == "torch" and case.with_torch is None:
        pytest.skip("torch has no such operator")
    work = case.with_torch() if side == "torch" else case.run

    def finished():
        result = work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return result

    case.check(finished())
    if device.type == "cuda":
        gc.collect()  # or an earlier case's garbage is freed meanwhile, and hides what this one takes
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
    start = time.perf_counter()
    finished()
    rounds = min(max(int(BUDGET_SECONDS / (time.perf_counter() - start)), 3), 200)
    benchmark.pedantic(lambda: finished() is None, rounds=rounds)
    benchmark.extra_info.update(moved_bytes=case.moved_bytes)
    if device.type == "cuda":
        benchmark.extra_info.update(mib=(torch.cuda.max_memory_allocated() - before) >> 20)


@pytest.mark.skipif("ours" not in SIDES, reason="once is enough")
def test_bandwidth(benchmark):
    """A plain copy, to hold the kernels against."""
    source = torch.randn(1 << (29 if GPU.type == "cuda" else 20), device=GPU)
    target = torch.empty_like(source)
    benchmark.pedantic(lambda: target.copy_(source)[0].item(), rounds=20, warmup_rounds=2)
    assert torch.equal(source, target)
    benchmark.extra_info.update(
        moved_bytes=2 * source.nbytes, device=torch.cuda.get_device_name() if GPU.type == "cuda" else "CPU"
    )
