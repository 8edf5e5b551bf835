"""Turns results into the README's figures, and the tables and the chart of docs/performance.md."""

import statistics

from integration.benchmarks.results import device_of

PROGRAMS, PYG_PROGRAMS, PYG_LAYERS, CAPTURED = "Whole programs", "PyG programs", "PyG layers", ", captured"
DGL_GROUPS = (
    PROGRAMS,
    PROGRAMS + CAPTURED,
    "Layers",
    "Samplers and loaders",
    "Operators",
    "The wider API",
    "dgl.sparse",
    "GraphBolt",
)
PYG_GROUPS = (PYG_PROGRAMS, PYG_PROGRAMS + CAPTURED, PYG_LAYERS)
HEADINGS = {"ours": "Ours", "stock": "DGL CUDA", "cpu": "DGL CPU"}  # a peer goes by its own name


def by_case(results, group):
    """{(workload, graph): {side: result}}. A captured program stands in for ours, against the same stock one."""
    cases, ours = {}, "captured" if group.endswith(CAPTURED) else "ours"
    for result in results:
        if result.get("group") == group.removesuffix(CAPTURED):
            graph, side = "" if result["graph"] == "own" else result["graph"], result["side"]
            if side == ours or side not in ("ours", "captured"):
                cases.setdefault((result["workload"], graph), {})["ours" if side == ours else side] = result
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


def median_and_worst(ratios):
    """Three cells: the median speed-up, the least, and the case that has it."""
    worst = min(ratios, key=ratios.get)
    return marked(statistics.median(ratios.values())), marked(ratios[worst]), ", on ".join(filter(None, worst))


def summary(results, groups):
    lines = [row("What", "Against", "Cases", "Median speed-up", "Worst", "Its case"), "|---|---|--:|--:|--:|---|"]
    for group in groups:
        cases = by_case(results, group)
        for side in sides_of(cases)[1:]:
            ratios = speedups(cases, side)
            lines.append(row(group, HEADINGS.get(side, side), len(ratios), *median_and_worst(ratios)))
    return "\n".join(lines)


def headline(results):
    """The README's figures. A line that has not been measured is left out."""
    layers = by_case(results, "Layers")
    small = {case: sides for case, sides in layers.items() if case[1] == "molecules"}
    large = {case: sides for case, sides in layers.items() if case not in small}
    subjects = {
        "**Whole programs, unchanged**": speedups(by_case(results, PROGRAMS)),
        "**Whole programs, with `model = dgl_hip_ops.capture(model)`**": speedups(
            by_case(results, PROGRAMS + CAPTURED)
        ),
        "Layers on large graphs, forward and backward": speedups(large),
        "Layers on a batch of molecules, without `capture`": speedups(small),
        **{
            group: speedups(by_case(results, group)) for group in ("Samplers and loaders", "Operators", "The wider API")
        },
        "Layers on large graphs, against compiled PyTorch Geometric": speedups(large, "PyG compiled"),
        "Layers on molecules, against the same": speedups(small, "PyG compiled"),
        "**PyG's programs, unchanged, against PyG alone**": speedups(by_case(results, PYG_PROGRAMS), "PyG"),
        "**PyG's programs with `capture`, against the same**": speedups(
            by_case(results, PYG_PROGRAMS + CAPTURED), "PyG"
        ),
        "PyG's layers on a large graph, against the same": speedups(by_case(results, PYG_LAYERS), "PyG"),
        "PyG's layers on a large graph, against them compiled": speedups(by_case(results, PYG_LAYERS), "PyG compiled"),
    }
    lines = [
        f"Times as fast as DGL's own CUDA build, unless a line names another, on one {device_of(results)}:\n",
        row("What", "Median", "Worst", "Its case", "Cases that lose"),
        "|---|--:|--:|---|--:|",
    ]
    for subject, ratios in subjects.items():
        if ratios:
            losses = sum(ratio < 1 for ratio in ratios.values())
            lines.append(row(subject, *median_and_worst(ratios), f"{losses} of {len(ratios)}"))
    if mib := layers.get(("GATv2Conv, ours alone", "reddit"), {}).get("ours", {}).get("mib"):
        lines.append(f"\n`GATv2Conv` trains on 115 million edges in {mib:,} MiB beyond its inputs.")
    return "\n".join(lines)


def table(cases, copy_rate):
    sides, ratios = sides_of(cases), speedups(cases)
    columns, ratios = {}, ratios or speedups(cases, "PyG")
    for case, found in cases.items():
        ours = found["ours"]
        cells = {f"{HEADINGS.get(side, side)}, ms": f"{found[side]['ms']:.2f}" for side in sides if side in found}
        if case in ratios:
            cells["Speed-up"] = marked(ratios[case])
        if "replays" in ours:  # it has no MiB, since its recordings were allocated before the measurement
            cells["Replays"] = "yes" if ours["replays"] else "no"
        elif "mib" in ours:
            cells["MiB"] = " / ".join(str(found[side]["mib"]) for side in sides if "mib" in found.get(side, ()))
        if (ours["moved_bytes"] or 0) > 1e9:
            cells["Of copy rate"] = f"{ours['moved_bytes'] / ours['ms'] / copy_rate:.0%}"
        for heading, cell in cells.items():
            columns.setdefault(heading, {})[case] = cell
    headings = sorted(columns, key=lambda heading: not heading.endswith(", ms"))
    rows = [row(*case, *(columns[heading].get(case, "") for heading in headings)) for case in cases]
    return "\n".join([row("Workload", "Graph", *headings), "|---|---|" + "--:|" * len(headings), *rows])


def page(results, groups=DGL_GROUPS + PYG_GROUPS):
    if not any(by_case(results, group) for group in groups):
        return "These cases are in the suite, but have no figures yet."
    copy = next(result for result in results if "device" in result)
    rate = copy["moved_bytes"] / copy["ms"]
    parts = [f"Measured on {copy['device']}, where a copy moves {rate / 1e9:.2f} TB/s.", summary(results, groups)]
    for group in groups:
        if cases := by_case(results, group):
            parts += [f"### {group}", table(cases, rate)]
    return "\n\n".join(parts)


def chart(results, path):
    import matplotlib
    from matplotlib.figure import Figure

    groups = {group: list(found.values()) for group in DGL_GROUPS if (found := speedups(by_case(results, group)))}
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
        title=f"dgl_hip_ops on {device_of(results)}",
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(axis="x", alpha=0.3)
    with matplotlib.rc_context({"svg.hashsalt": "fixed"}):  # so that the same results give the same file
        figure.savefig(path, metadata={"Date": None})
