"""Counts outcomes, and prints them as Markdown tables."""

import sys
from collections import defaultdict


class Tally:
    """For each row and column of a table: how many cases went as they should."""

    def __init__(self, title):
        self._title, self._cells = title, defaultdict(lambda: defaultdict(list))

    def add(self, row, column, is_right, case=None):
        """`case` is shown if it went wrong."""
        self._cells[row][column].append(bool(is_right))
        if case and not is_right:
            print(f"{self._title}: {row}, {column}, {case}", file=sys.stderr, flush=True)

    def show(self, *, total=True):
        columns = list(dict.fromkeys(name for row in self._cells.values() for name in row))
        rows = dict(self._cells)
        if total:
            rows["All"] = {c: [x for row in self._cells.values() for x in row[c]] for c in columns}
        print_table(
            [self._title, *columns],
            [[name, *(_share(row[c]) for c in columns)] for name, row in rows.items()],
        )


def _share(outcomes):
    return f"{sum(outcomes)} of {len(outcomes)}" if outcomes else ""


def print_table(head, rows):
    lines = (head, ["---"] * len(head), *rows)
    print(*(f"| {' | '.join(map(str, line))} |" for line in lines), "", sep="\n", flush=True)
