from integration.benchmarks import report, results
from integration.helpers import python


def result(workload, side="ours", ms=1.0, graph="arxiv", group="Layers"):
    return {"graph": graph, "workload": workload, "side": side, "ms": ms, "group": group, "moved_bytes": None}


def copy_on(device):
    return {"ms": 1.0, "moved_bytes": 8, "device": device}


def test_the_suite_runs_at_a_tiny_size(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # or pytest-benchmark turns itself off
    results.write(out := tmp_path / "times.json", [copy_on("another GPU"), result("GATConv")])
    done = python("-m", "integration.benchmarks", "--graphs", "tiny", "--out", out)
    assert "| GATConv | tiny |" in done.stdout and "another GPU, and are gone" in done.stdout
    rows = results.read(out)
    assert {row.get("side") for row in rows} == {"ours", "captured", "torch", "PyG", "dgl.ops", "dgl.dataloading", None}

    halved = [{**row, "side": "stock", "ms": row["ms"] / 2} for row in rows if row.get("side") == "ours"]
    assert "| Layers | DGL CUDA | 11 | **0.50** | **0.50** |" in report.page(rows + halved)
    assert "| Whole programs, captured | DGL CUDA | 13 |" in report.page(rows + halved)
    report.chart(rows + halved, tmp_path / "chart.svg")
    assert (tmp_path / "chart.svg").stat().st_size


def test_a_run_renews_the_rows_that_it_measured():
    kept = [result("a", "stock"), result("b")]
    old = [result("a"), *kept, result("gone"), result("b", graph="gone"), copy_on("GPU")]
    new, workloads = [result("a", ms=2.0), result("c"), copy_on("GPU")], dict.fromkeys("abc", ("arxiv",))
    assert results.renewed(old, new, workloads) == [new[0], *kept, new[2], new[1]]
    assert results.renewed(old, [new[0], copy_on("another")], workloads) == [new[0], copy_on("another")]
    assert results.renewed(old, [result("a", "stock", 2.0)], {}) == old


def test_a_captured_program_is_held_against_the_plain_stock_one():
    times = {"ours": 6.0, "captured": 3.0, "stock": 12.0}
    text = report.headline([copy_on("GPU"), *(result("GCN", *pair, group=report.PROGRAMS) for pair in times.items())])
    assert "unchanged** | 2.00 | 2.00 | GCN, on arxiv | 0 of 1 |" in text
    assert "capture(model)`** | 4.00 | 4.00 | GCN, on arxiv | 0 of 1 |" in text
    assert "Layers" not in text
