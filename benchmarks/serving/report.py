"""Turns the records of runs into tables and a chart."""

import polars as pl

from benchmarks.serving.contenders import BARE, EMPTY, FLASK, NOT_PEERS, OURS, UNCHECKED

_CASE = ["subject", "interface", "rows", "clients"]
_INTERFACES = {
    "rows": "HTTP rows",
    "columns": "HTTP columns",
    "grpc": "gRPC",
    "stream": "gRPC stream",
}


def comparisons(records):
    """For each case: our runs, the best peer's, and every server's by name."""
    runs = pl.DataFrame(records)
    for (subject, interface, rows, clients), case in runs.group_by(_CASE, maintain_order=True):
        by_server = {name: part for (name,), part in case.group_by("server", maintain_order=True)}
        rivals = case
        if interface == "stream":  # No peer streams, so this is against their best unary rate.
            rivals = runs.filter(subject=subject, interface="grpc", rows=rows, clients=64)
        peers = rivals.filter(~pl.col("server").is_in(NOT_PEERS))
        finalists = peers.filter(pl.col("round").max().over("server") == pl.col("round").max())
        best = max(finalists.partition_by("server"), key=lambda p: p["rate"].median(), default=None)
        yield [subject, _INTERFACES[interface], f"{rows:,}", clients], by_server, best


def print_tables(records):
    heading = ["Model", "Interface", "Rows", "Clients"]
    against_peers, against_others = [], []
    for case, by_server, best in comparisons(records):
        ours = by_server[OURS]
        rival = ["", "", "", ""]
        if best is not None:
            rival = [best["server"][0], *_figures(best), _ratio(ours, best)]
        against_peers.append([*case, *_figures(ours), *rival])
        others = (by_server.get(name) for name in (FLASK, UNCHECKED, EMPTY, BARE))
        against_others.append([*case, *(_ratio(ours, other) for other in others)])
    figures = ["A second", "p50, p99 (ms)"]
    print_table([*heading, *figures, "Best peer", *figures, "Ratio"], against_peers)
    print_table([*heading, "Flask", "No checks", "Empty grpcio", "Bare runtime"], against_others)


def print_table(heading, rows):
    print(*map(_line, [heading, ["---"] * len(heading), *rows]), "", sep="\n", flush=True)


def draw_chart(records, path):
    from matplotlib.figure import Figure

    bars = [
        (f"{c[0]}, {c[1]}, {c[2]} row(s), {c[3]} client(s)", servers[OURS]["rate"] / best["rate"])
        for c, servers, best in comparisons(records)
        if best is not None
    ]
    figure = Figure(figsize=(8, 1 + 0.26 * len(bars)), layout="constrained")
    axes = figure.subplots()
    middles = [ratios.median() for _, ratios in bars]
    spread = [(r.median() - r.min(), r.max() - r.median()) for _, r in bars]
    errors = list(zip(*spread, strict=True))
    axes.barh([label for label, _ in bars], middles, xerr=errors, color="#3b6ea5", ecolor="#222")
    for level in (1, 2):
        axes.axvline(level, color="#888", linestyle="--", linewidth=0.8)
    axes.set(xlabel="nightgate's throughput over the best peer's", ylim=(len(bars) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def _line(cells):
    return f"| {' | '.join(map(str, cells))} |"


def _figures(runs):
    rate, p50, p99 = (runs[name].median() for name in ("rate", "p50_ms", "p99_ms"))
    return f"{rate:,.0f}", f"{p50:.3g}, {p99:.3g}" if p50 > 0 else ""


def _ratio(ours, other):
    """The median over rounds, and the range."""
    if other is None:
        return ""
    ratios = ours["rate"].head(len(other)) / other["rate"]
    digits = 2 if ratios.median() < 10 else 0
    return f"{ratios.median():.{digits}f} ({ratios.min():.{digits}f}-{ratios.max():.{digits}f})"
