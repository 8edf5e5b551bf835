"""The pytest-benchmark suite. __main__.py runs it once for each side, and tells it which by BENCH_SIDES."""

import contextlib
import gc
import importlib
import os
import sys
import time

import numpy as np
import pytest
import torch

import dgl_import_repair

SIDES, GRAPHS = (os.environ[name].split(",") for name in ("BENCH_SIDES", "BENCH_GRAPHS"))
dgl_import_repair.install()
if "ours" in SIDES:
    importlib.import_module("dgl_hip_ops")
if torch.cuda.is_available():
    torch.cuda.init()  # DGL's CUDA build allocates through torch from its import on

import dgl  # noqa: E402

from integration.benchmarks import graphs  # noqa: E402
from integration.benchmarks.cases import IS_TRIAL, PYG_ALONE, WORKLOADS  # noqa: E402

# Stock DGL has neither dgl.sparse nor GraphBolt on a current torch.
for module in (
    "programs",
    "layers",
    "sampling",
    "operators",
    "wider_api",
    *["sparse", "graphbolt", "pyg"] * ("ours" in SIDES),
):
    importlib.import_module(f"integration.benchmarks.{module}")

GPU = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
BUDGET_SECONDS, LEAST_ROUNDS = (0, 1) if IS_TRIAL else (0.15, 3)


def runs():
    """By graph, so that each is built once. "own" stands for a workload's own input."""
    for graph in [*GRAPHS, "own"]:
        for name, workload in WORKLOADS.items():
            if graph in (workload.graphs or ["own"]) or (graph == "tiny" and workload.graphs):
                peers = workload.peers if "peers" in SIDES else ()
                turns = 1 if IS_TRIAL else workload.turns
                for side in [*(side for side in SIDES if side != "peers"), *peers] * turns:
                    yield pytest.param(graph, name, side, id=f"{workload.group}-{name}-{graph}-{side}")


@contextlib.contextmanager
def without_us():
    sys.modules["dgl_hip_ops"].disable()
    try:
        yield
    finally:
        sys.modules["dgl_hip_ops"].enable()


@pytest.mark.parametrize(("graph", "workload", "side"), list(runs()))
def test_workload(benchmark, monkeypatch, graph, workload, side):
    device, chosen = torch.device("cpu") if side == "cpu" else GPU, WORKLOADS[workload]
    if side == "PyG compiled" and IS_TRIAL:
        pytest.skip("compiling takes minutes")
    if side == "captured":  # a model that capture cannot replay counts too
        monkeypatch.delenv("DGL_HIP_OPS_STRICT", raising=False)
    for seed in (torch.manual_seed, np.random.seed, dgl.seed):  # some checks compare random samples
        seed(0)
    case = chosen.make(graphs.graph(graph, device) if chosen.graphs else device)
    setting = without_us if side in PYG_ALONE and not IS_TRIAL else contextlib.nullcontext
    if side == "PyG compiled":
        torch.compiler.reset()
    work = case.make_peer(side) if side in chosen.peers else case.run
    with setting():
        result = work()
    case.check(result)
    del result

    def finished():
        result = work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return result

    if device.type == "cuda":
        gc.collect()  # or an earlier case's garbage is freed meanwhile, and hides what this one takes
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
    with setting():
        start = time.perf_counter()
        finished()
        rounds = min(max(int(BUDGET_SECONDS / (time.perf_counter() - start)), LEAST_ROUNDS), 200)
        benchmark.pedantic(lambda: finished() is None, rounds=rounds)
    benchmark.extra_info.update(group=chosen.group, moved_bytes=case.moved_bytes, **case.notes or {})
    if device.type == "cuda":
        benchmark.extra_info.update(mib=(torch.cuda.max_memory_allocated() - before) >> 20)


@pytest.mark.skipif("ours" not in SIDES, reason="once is enough")
def test_bandwidth(benchmark):
    """A plain copy, to hold the kernels against. It is in every selection, so it also lists what exists."""
    source = torch.randn(1 << (29 if GPU.type == "cuda" else 20), device=GPU)
    target = torch.empty_like(source)
    benchmark.pedantic(lambda: target.copy_(source)[0].item(), rounds=20, warmup_rounds=2)
    assert torch.equal(source, target)
    benchmark.extra_info.update(
        moved_bytes=2 * source.nbytes,
        device=torch.cuda.get_device_name() if GPU.type == "cuda" else "CPU",
        workloads={
            name: [*workload.graphs, "tiny"] if workload.graphs else ["own"] for name, workload in WORKLOADS.items()
        },
    )
