import json

from integration.benchmarks import report
from integration.helpers import python


def test_the_suite_runs_at_a_tiny_size(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # or pytest-benchmark turns itself off
    done = python("-m", "integration.benchmarks", "--graphs", "tiny", "--out", tmp_path / "times.json")
    assert "| GATConv | tiny |" in done.stdout
    results = json.loads((tmp_path / "times.json").read_text())
    assert {result.get("side") for result in results} == {"ours", "torch", "PyG", "dgl.ops", "dgl.dataloading", None}

    halved = [{**result, "side": "stock", "ms": result["ms"] / 2} for result in results if result.get("side") == "ours"]
    assert "| Layers | DGL CUDA | 9 | **0.50** | **0.50** |" in report.page(results + halved)
    report.chart(results + halved, tmp_path / "chart.svg")
    assert (tmp_path / "chart.svg").stat().st_size
