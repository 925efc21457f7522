"""Prints scores as tables, for the commands that report on a model's quality."""

from collections.abc import Mapping, Sequence

from nightgate_core.versions.quality import Difference, Metrics, Score

_LEFT_TO_JSON = ("correlation", "rank_correlation")


def metric_cells(metrics: Metrics) -> dict[str, str]:
    return {name: number(value) for name, value in metrics.items() if name not in _LEFT_TO_JSON}


def score_cells(score: Score) -> dict[str, str]:
    cells = {"rows": f"{score.rows:,}"} | metric_cells(score.metrics)
    if score.margin is not None:
        cells[score.metric] += f" ± {number(score.margin, 2)}"
    return cells


def change_text(found: Difference) -> str:
    gap = f"{found.candidate - found.incumbent:+.3g} ± {number(found.margin, 2)}"
    return f"{found.change.replace('_', ' ')} ({gap})"


def number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 10**digits else f"{value:.{digits}g}"


def print_table(rows: Sequence[Mapping[str, str]]) -> None:
    """The keys are the headings. A table's text cannot break a line or steer a terminal."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, *([row.get(name, "") for name in names] for row in rows)]
    lines = [[cell if cell.isprintable() else repr(cell) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print()
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
