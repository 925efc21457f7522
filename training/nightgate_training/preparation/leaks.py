"""Points out a column that gives away the label."""

from collections.abc import Iterator, Mapping

import numpy as np

from nightgate_core.data.tensors import Array

MIN_ROWS, MAX_ROWS = 100, 10_000
MAX_DISAGREEMENT = 0.02  # As a share of what unrelated neighbours have.


def leak_notes(columns: Mapping[str, Array], labels: Array, *, are_classes: bool) -> Iterator[str]:
    """In the order of a column that gives the label away, neighbouring rows agree on it."""
    rows = np.random.default_rng(0).permutation(len(labels))[:MAX_ROWS]
    if len(rows) < MIN_ROWS:
        return
    ranks = np.searchsorted(np.sort(labels[rows]), labels[rows]).astype(np.float64)

    def disagreement(ordered: Array) -> float:
        steps = np.diff(ordered)
        return float(np.count_nonzero(steps) if are_classes else np.abs(steps).sum())

    by_chance, at_best = disagreement(ranks), disagreement(np.sort(ranks))
    if by_chance < 10 * at_best:  # Too few rows in the smaller classes to tell.
        return
    for name, cells in columns.items():
        found = disagreement(ranks[np.argsort(cells[rows], kind="stable")])
        if found - at_best < MAX_DISAGREEMENT * by_chance:
            yield (
                f"{name!r} alone nearly gives away the label. If it is not known at the time of "
                "a prediction, leave it out with --ignore."
            )
