"""Decides whether a table suits an ensemble, and whether its folds must be runs of rows."""

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_core.statistics.estimates import ranks
from nightgate_training.preparation.scan import Scan
from nightgate_training.preparation.split import Split, row_cells
from nightgate_training.preparation.spool import FOLDS

# In a larger table, each member would have time for too few passes.
MAX_ROWS, MAX_CELLS = 200_000, 16_000_000
_MIN_FOLD_ROWS = 10
_RUNS = 50
_MIN_RUN_ROWS = 20
_MIN_CORRELATION = 0.3  # Of the labels of neighbouring rows.
_SORTED_SHARE = 0.999


def suits_ensemble(scan: Scan, split: Split) -> bool:
    """Whether the table is small enough, and every fold has enough of its rows."""
    if scan.rows > MAX_ROWS or scan.rows * row_cells(scan) > MAX_CELLS:
        return False
    sizes = sum(
        np.bincount(split.folds(start, records)[split.masks(start, records)[0]], minlength=FOLDS)
        for start, records in scan.chunks()
    )
    return bool(np.min(sizes) >= _MIN_FOLD_ROWS)


def run_rows(scan: Scan, sample: Array) -> int:
    """The length of a run, if the rows are in an order that no column states. Otherwise zero.

    Such are the readings of a sensor with no time column. A model can then tell a row's label by
    recognising its neighbours, which random folds would reward, and which fails on new rows.
    """
    if scan.roles.is_grouped or scan.roles.time or scan.rows < _RUNS * _MIN_RUN_ROWS:
        return 0
    labels = ranks(sample["labels"][:, 0])
    if not (labels.std() and np.corrcoef(labels[1:], labels[:-1])[0, 1] > _MIN_CORRELATION):
        return 0
    columns = [labels, *(scan.cells(sample, column)[:, 0] for column in scan.roles.inputs)]
    return 0 if any(map(_is_sorted, columns)) else scan.rows // _RUNS


def _is_sorted(cells: Array) -> bool:
    """Whether its values come in order, or each in one stretch, as sorted categories do."""
    steps = np.diff(cells := cells[~np.isnan(cells)])
    changes = steps[steps != 0]
    if not len(changes):
        return False
    is_monotone = max((changes > 0).mean(), (changes < 0).mean()) >= _SORTED_SHARE
    return is_monotone or len(changes) < min(len(np.unique(cells)), len(cells) / 2)
