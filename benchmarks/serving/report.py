"""Turns the records of runs into tables and a chart."""

from collections import defaultdict

import numpy as np

from benchmarks.serving.workloads import OURS

_HEADING = ["Model", "Interface", "Rows", "Clients"]


def compared(model, workload, records):
    """For each comparison that ran: its labels, the best rival's name, and both sides' runs."""
    runs = defaultdict(list)
    for record in records:
        runs[record["entry"]].append(record)
    for comparison in workload.comparisons:
        ours = runs[comparison.ours]
        finalists = [rival for rival in comparison.rivals if ours and len(runs[rival]) == len(ours)]
        if finalists:
            best = max(finalists, key=lambda rival: _median(runs[rival], "rate"))
            name = best[0] + (", JSON" if best[0].startswith(OURS) and best[1] == "rows" else "")
            yield _labels(model, workload, comparison), name, ours, runs[best]


def print_rates(comparisons):
    figures = ["A second", "p50, p99 (ms)"]
    rows = [
        [*labels, *_figures(ours), name, *_figures(theirs), _ratio(ours, theirs)]
        for labels, name, ours, theirs in comparisons
    ]
    print_table([*_HEADING, *figures, "Against", *figures, "Ratio"], rows)


def print_costs(measured):
    """`measured` has the model, the workload and each entry's CPU seconds for a request."""
    rows = []
    for model, workload, costs in measured:
        (pair,) = workload.comparisons
        checked, unchecked = costs[pair.ours] * 1e6, costs[pair.rivals[0]] * 1e6
        figures = f"{checked:,.1f}", f"{unchecked:,.1f}", f"{1 - unchecked / checked:.0%}"
        rows.append([*_labels(model, workload, pair), *figures])
    print_table([*_HEADING, "CPU a request (µs)", "With no checks", "Cost"], rows)


def print_table(heading, rows):
    print(*map(_line, [heading, ["---"] * len(heading), *rows]), "", sep="\n", flush=True)


def draw_chart(comparisons, path):
    from matplotlib.figure import Figure

    bars = [
        (f"{c[0]}, {c[1]}, {c[2]} row(s), {c[3]} client(s): {name}", _ratios(ours, theirs))
        for c, name, ours, theirs in comparisons
        if not name.startswith(OURS) and "stream" not in c[1]
    ]
    figure = Figure(figsize=(10, 1 + 0.26 * len(bars)), layout="constrained")
    axes = figure.subplots()
    middles, least, most = np.array([np.percentile(r, [50, 0, 100]) for _, r in bars]).T
    errors = [middles - least, most - middles]
    axes.barh([label for label, _ in bars], middles, xerr=errors, color="#3b6ea5", ecolor="#222")
    for level in (1, 2):
        axes.axvline(level, color="#888", linestyle="--", linewidth=0.8)
    axes.set(xlabel="nightgate's throughput over the peer's", ylim=(len(bars) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def _labels(model, workload, comparison):
    return [model, comparison.title, f"{workload.rows:,}", workload.clients * workload.calls_each]


def _line(cells):
    return f"| {' | '.join(map(str, cells))} |"


def _median(runs, name):
    return np.median([run[name] for run in runs])


def _figures(runs):
    rate, p50, p99 = (_median(runs, name) for name in ("rate", "p50_ms", "p99_ms"))
    return f"{rate:,.0f}", f"{p50:.3g}, {p99:.3g}" if p50 > 0 else ""


def _ratios(ours, theirs):
    return np.array([one["rate"] / other["rate"] for one, other in zip(ours, theirs, strict=True)])


def _ratio(ours, theirs):
    """The median over rounds, and the range."""
    middle, least, most = np.percentile(_ratios(ours, theirs), [50, 0, 100])
    digits = 2 if middle < 10 else 0
    return f"{middle:.{digits}f} ({least:.{digits}f}-{most:.{digits}f})"
