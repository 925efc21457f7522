"""Finds a new period whose labels no longer follow from the inputs, as when they are flipped.

A period's labels are correlated with a model's predictions, and that is set against the earlier
periods. A flexible model may know those by heart, which makes any new period look bad beside them.
So whenever a linear fit is nearly as good, that fit says what is usual, and a period must look bad
to both.
"""

import math
from collections.abc import Iterator

import numpy as np

from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Array
from nightgate_core.gate.advice import IF_RIGHT
from nightgate_core.gate.labelled import agreement
from nightgate_core.gate.periods import MIN_EARLIER_PERIODS, Periods
from nightgate_core.statistics.estimates import standardised
from nightgate_core.versions.verdict import Finding

_MIN_ROWS = 20  # The correlation of fewer is mostly noise.
_MIN_USUAL_CORRELATION = 0.1  # A weaker one has nothing to lose.
_MIN_KEPT_CORRELATION = 0.25  # As a share of the usual one. Shuffling keeps none.
_MIN_LINEAR_SHARE = 0.7  # The share of the model's correlation that a linear fit must reach.
_ROWS_AN_INPUT, _MAX_INPUTS = 20, 200  # With these, a linear fit learns nothing by heart.
_RIDGE = 0.05  # Holds back an input that has varied in only a period or two.
_CLEAR_DEVIATIONS = 4  # Of the noise within one period.
_SWING_DEVIATIONS = 2.5  # Of the differences between periods, which that noise is part of.


def judge_meaning(
    periods: Periods, schema: Schema, predictions: Array, held_out_correlation: float
) -> Iterator[Finding]:
    """Yields a fault, if there is one. `predictions` are a model's, for the sampled rows.

    No more is expected of any period than `held_out_correlation`, which that model had on rows that
    it had not learned.
    """
    targets, by_rank = periods.labels, not schema.classes
    if schema.classes:
        targets = np.equal.outer(targets, np.arange(len(schema.classes)))
    rows_of = {
        period: rows
        for period, rows in periods.split(np.arange(len(targets))).items()
        if len(rows) >= _MIN_ROWS and (targets[rows] != targets[rows[0]]).any()
    }
    old = [rows for period, rows in rows_of.items() if period < periods.new.start]
    if len(old) < MIN_EARLIER_PERIODS:
        return

    def correlations(table: Array, parts: list[Array]) -> Array:
        return np.array([agreement(table[r], targets[r], by_rank=by_rank).mean() for r in parts])

    linear = _linear_predictions(periods, targets, old)
    earlier, judges = correlations(linear, old), [predictions, linear]
    if np.median(earlier) <= _MIN_LINEAR_SHARE * held_out_correlation:
        earlier, judges = correlations(predictions, old), [predictions]
    if (usual := min(float(np.median(earlier)), held_out_correlation)) < _MIN_USUAL_CORRELATION:
        return
    for period in filter(rows_of.__contains__, periods.new):
        now = max(float(correlations(judge, [rows_of[period]])[0]) for judge in judges)
        # An odd day that has passed is only noise. A flipped one goes on doing harm.
        side = 1 if period == periods.newest else -1
        limit = _lowest_by_chance(usual, earlier, len(rows_of[period]))
        if now < (limit := min(limit, side * _MIN_KEPT_CORRELATION * usual)):
            message = (
                f"From {periods.names[period]}, labels and predictions have a correlation of "
                f"{now:.2f}, where {usual:.2f} is usual. Those labels may be flipped, or joined to "
                f"the wrong rows. {IF_RIGHT}"
            )
            yield Finding("meaning_period", "refused", message, now, limit)
            return


def _linear_predictions(periods: Periods, targets: Array, old: list[Array]) -> Array:
    """From the numeric inputs, fitted to how rows differ within each of the `old` periods."""
    count = min(sum(map(len, old)) // _ROWS_AN_INPUT, _MAX_INPUTS)
    numbers = [c for c in periods.columns.values() if not c.dtype.hasobject and c.ndim == 1][:count]
    if not numbers:
        return np.zeros(targets.shape)
    # Ranks keep a spike from deciding the fit. A missing number ranks last.
    inputs = standardised(np.column_stack([np.sort(c).searchsorted(c) for c in numbers]))
    centred = np.vstack([inputs[rows] - inputs[rows].mean(axis=0) for rows in old])
    wanted = np.vstack([standardised(targets[rows].astype(np.float64)) for rows in old])
    squares = centred.T @ centred + _RIDGE * len(centred) * np.eye(len(numbers))
    return np.asarray(inputs @ np.linalg.solve(squares, centred.T @ wanted))


def _lowest_by_chance(usual: float, earlier: Array, rows: int) -> float:
    """The lowest correlation that noise, the earlier swings or the earlier lows can explain."""
    # Fisher's transform gives a correlation the same noise at any size.
    level, *others = np.arctanh(np.clip([usual, *np.sort(earlier)], -0.99, 0.99))
    noise = 1 / math.sqrt(rows - 3)
    reach = max(_CLEAR_DEVIATIONS * noise, _SWING_DEVIATIONS * float(np.std(others)))
    # The very lowest period may have been a fault that a person accepted.
    return math.tanh(min(level - reach, min(level, others[1]) - 2 * noise))
