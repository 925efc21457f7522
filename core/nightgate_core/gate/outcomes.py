"""Decides whether the live figures call for an alert: a real fall in quality, or skewed rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_core.gate.labelled import Labelled
from nightgate_core.gate.reference import CLEAR_DEVIATIONS
from nightgate_core.versions.quality import LiveDay

# The share by which the log loss or the RMSE must rise. Sound models swing less from day to day.
MIN_RISE = 0.25
# Labels of one kind often arrive first. So a day counts once it is nearly as covered as any.
MATURE_SHARE = 0.8
# A few rows are corrected after they were scored. More than this share is a caller's doing.
_MIN_SKEWED_SHARE, _MIN_SKEWED_ROWS, _ROWS_FOR_SKEW = 0.05, 10, 200


@dataclass(frozen=True)
class Stretch:
    """One version's answers on one day, with the places of those that found a label."""

    day: LiveDay
    rows: Array
    expected: float | None  # The log loss or RMSE that the version reported on its own night.


def fall_alert(truth: Labelled, predictions: Array, stretches: Sequence[Stretch]) -> str | None:
    """Judges the latest mature answers, from as far back as it takes to have enough of them.

    `stretches` are oldest first. A nightly version is gone before its labels come, so the answers
    of several versions may be judged together, each against its own figure.
    """
    best = max((each.day.coverage for each in stretches), default=0)
    judged: list[Stretch] = []
    for each in reversed(stretches):
        if each.expected and len(each.rows) and each.day.coverage >= MATURE_SHARE * best:
            judged.insert(0, each)
            rows = np.concatenate([stretch.rows for stretch in judged])
            if not (part := truth.only(rows)).is_small:
                break
    else:
        return None
    power = 1 if truth.schema.classes else 2
    expected = np.concatenate([np.full(len(s.rows), (s.expected or 0) ** power) for s in judged])
    losses, usual = part.unscaled_losses(predictions[rows]), float(part.mean(expected))
    # The version's own figure came from other rows, and has about as much noise again.
    noise = math.sqrt(2) * part.error(losses)
    if (loss := float(losses.mean())) <= usual * (1 + MIN_RISE) ** power + CLEAR_DEVIATIONS * noise:
        return None
    return (
        f"{'Log loss' if power == 1 else 'RMSE'} on {len(rows):,} live answers {_source(judged)} "
        f"is {loss ** (1 / power):.4g}, where training gave {usual ** (1 / power):.4g}. Look for "
        "skewed rows, drift or wrong labels. If the world has changed, retrain on recent rows."
    )


def skew_alert(stretches: Sequence[Stretch]) -> str | None:
    """Judges the latest answers that could be scored again."""
    judged: list[Stretch] = []
    checked = skewed = 0
    for each in reversed(stretches):
        if each.day.checked_rows and checked < _ROWS_FOR_SKEW:
            judged.insert(0, each)
            checked, skewed = checked + each.day.checked_rows, skewed + each.day.skewed_rows
    if skewed < max(_MIN_SKEWED_ROWS, _MIN_SKEWED_SHARE * checked):
        return None
    return (
        f"{skewed:,} of {checked:,} live answers {_source(judged)} differ from what the same "
        "version gives for the table's row, where none should. Compare what callers send with the "
        "table: a column may have another unit or meaning."
    )


def _source(stretches: Sequence[Stretch]) -> str:
    numbers = sorted({each.day.version for each in stretches})
    versions = (
        f"version {numbers[0]}" if len(numbers) == 1 else f"versions {numbers[0]} to {numbers[-1]}"
    )
    return f"from {versions} since {stretches[0].day.day}"
