"""Turns results into the tables and the chart of docs/performance.md: report.py RESULTS.json CHART.svg"""

import json
import statistics
import sys
from pathlib import Path

CAPTURED = "Training steps with capture"
GROUPS = [
    CAPTURED,
    "Training steps",
    "Layers",
    "Samplers and loaders",
    "Operators",
    "The wider API",
    "dgl.sparse",
    "GraphBolt",
]
HEADINGS = {"ours": "Ours", "stock": "DGL CUDA", "cpu": "DGL CPU"}  # a peer goes by its own name


def by_case(results, group):
    """{(workload, graph): {side: result}}"""
    cases = {}
    for result in results:
        if result.get("group") == group:
            graph = "" if result["graph"] == "own" else result["graph"]
            cases.setdefault((result["workload"], graph), {})[result["side"]] = result
    return {case: sides for case, sides in sorted(cases.items()) if "ours" in sides}


def sides_of(cases):
    found = dict.fromkeys(side for sides in cases.values() for side in sides)
    return sorted(found, key=lambda side: (side != "ours", side != "stock"))


def speedups(cases, side="stock"):
    return {case: sides[side]["ms"] / sides["ours"]["ms"] for case, sides in cases.items() if side in sides}


def row(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def marked(ratio):
    return f"{ratio:.2f}" if ratio >= 1 else f"**{ratio:.2f}**"


def summary(results):
    lines = [row("What", "Against", "Cases", "Median speed-up", "Worst", "Its case"), "|---|---|--:|--:|--:|---|"]
    for group in GROUPS:
        cases = by_case(results, group)
        for side in sides_of(cases)[1:]:
            ratios = speedups(cases, side)
            worst, median = min(ratios, key=ratios.get), statistics.median(ratios.values())
            name = ", on ".join(filter(None, worst))
            lines.append(row(group, HEADINGS.get(side, side), len(ratios), marked(median), marked(ratios[worst]), name))
    return "\n".join(lines)


def table(cases, copy_rate):
    sides, ratios = sides_of(cases), speedups(cases)
    columns = {}
    for case, found in cases.items():
        ours = found["ours"]
        cells = {f"{HEADINGS.get(side, side)}, ms": f"{found[side]['ms']:.2f}" for side in sides if side in found}
        if case in ratios:
            cells["Speed-up"] = marked(ratios[case])
        if "mib" in ours and ours["group"] != CAPTURED:  # its recordings were allocated before the measurement
            cells["MiB"] = " / ".join(str(found[side]["mib"]) for side in sides if "mib" in found.get(side, ()))
        if (ours["moved_bytes"] or 0) > 1e9:
            cells["Of copy rate"] = f"{ours['moved_bytes'] / ours['ms'] / copy_rate:.0%}"
        for heading, cell in cells.items():
            columns.setdefault(heading, {})[case] = cell
    headings = sorted(columns, key=lambda heading: not heading.endswith(", ms"))
    rows = [row(*case, *(columns[heading].get(case, "") for heading in headings)) for case in cases]
    return "\n".join([row("Workload", "Graph", *headings), "|---|---|" + "--:|" * len(headings), *rows])


def page(results):
    copy = next(result for result in results if "device" in result)
    rate = copy["moved_bytes"] / copy["ms"]
    parts = [f"Measured on {copy['device']}, where a copy moves {rate / 1e9:.2f} TB/s.", summary(results)]
    for group in GROUPS:
        if cases := by_case(results, group):
            parts += [f"### {group}", table(cases, rate)]
    return "\n\n".join(parts)


def chart(results, path):
    from matplotlib.figure import Figure

    groups = {group: list(found.values()) for group in GROUPS if (found := speedups(by_case(results, group)))}
    figure = Figure(figsize=(8, 0.5 * len(groups) + 1.1), layout="constrained")
    axes = figure.subplots()
    for line, ratios in enumerate(groups.values()):
        axes.scatter(ratios, [line + (at % 5 - 2) / 12 for at in range(len(ratios))], s=16, alpha=0.7, zorder=3)
        axes.vlines(statistics.median(ratios), line - 0.35, line + 0.35, color="black", zorder=4)
    axes.axvline(1, color="red", linewidth=1)
    axes.set(
        xscale="log",
        yticks=range(len(groups)),
        yticklabels=list(groups),
        ylim=(len(groups) - 0.5, -0.5),
        xlabel="times as fast as DGL's CUDA build: a dot for each case, a bar at the median",
        title=f"dgl_hip_ops on {next(result['device'] for result in results if 'device' in result)}",
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(axis="x", alpha=0.3)
    figure.savefig(path, metadata={"Date": None} if Path(path).suffix == ".svg" else None)


if __name__ == "__main__":
    loaded = json.loads(Path(sys.argv[1]).read_text())
    chart(loaded, sys.argv[2])
    print(page(loaded))
