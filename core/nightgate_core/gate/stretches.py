"""Finds a stretch of rows whose labels are flipped or in another unit, such as one day's file.

This needs no time column, only the order of the table. Over the whole table such a fault looks like
noise, and the candidate fits it no worse than the incumbent does. A simple model can be wrong all
along one stretch of a sorted table, so a stretch counts only if the incumbent's table had none.
"""

import math
from collections.abc import Iterator

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_core.gate.advice import IF_RIGHT, earlier_finding
from nightgate_core.gate.labelled import Labelled
from nightgate_core.gate.periods import MAX_UNIT_RATIO
from nightgate_core.statistics.estimates import standardised
from nightgate_core.versions.manifest import Manifest
from nightgate_core.versions.verdict import Finding

FLIP_CHECK, UNIT_CHECK = "label_stretch", "unit_stretch"
_MIN_FLIPPED_ROWS, _MIN_RESCALED_ROWS = 40, 5
_MAX_PARTS = 64  # No stretch is shorter than this part of the rows.
_CLEAR_DEVIATIONS = 4.5  # A few hundred stretches are tried.
_MAX_CONTRARY_CORRELATION = -0.2  # Flipping mirrors a correlation, and a useful one is above 0.2.


def judge_stretches(
    truth: Labelled, predictions: Array, incumbent: Manifest | None
) -> Iterator[Finding]:
    rows = len(predictions)
    value, start, end = min(_contrary_stretches(truth, predictions), default=(0.0, 0, 0))
    before = earlier_finding(incumbent, FLIP_CHECK)
    is_fault = value <= _MAX_CONTRARY_CORRELATION and before is not None and not before.value
    message = (
        f"{_place(start, end, rows)}, the labels run against the rest (correlation {value:.2f} "
        f"with the predictions). One file's labels may be flipped. {IF_RIGHT}"
    )
    yield _finding(FLIP_CHECK, is_fault, message, value, _MAX_CONTRARY_CORRELATION)
    if truth.schema.classes:
        return
    value, start, end = max(_rescaled_stretches(truth, predictions), default=(1.0, 0, 0))
    before = earlier_finding(incumbent, UNIT_CHECK)
    limit = max(MAX_UNIT_RATIO, 2 * (before.value or 1)) if before else MAX_UNIT_RATIO
    message = (
        f"{_place(start, end, rows)}, labels are off from the predictions by {value:.3g} times, "
        f"where up to {limit:.3g} is expected. One file's unit may have changed. {IF_RIGHT}"
    )
    yield _finding(UNIT_CHECK, value > limit and before is not None, message, value, limit)


def _finding(check: str, is_fault: bool, message: str, value: float, limit: float) -> Finding:
    return Finding(check, "refused" if is_fault else "passed", message * is_fault, value, limit)


def _place(start: int, end: int, rows: int) -> str:
    return f"From {start / rows:.0%} to {end / rows:.0%} of the way through the table"


def _stretches(rows: int, min_rows: int) -> Iterator[slice]:
    """Halves, quarters and so on, each overlapping its neighbour by half."""
    size = rows // 2
    while size >= max(min_rows, rows // _MAX_PARTS):
        yield from (slice(end - size, end) for end in range(rows, size - 1, -(size // 2)))
        size //= 2


def _contrary_stretches(truth: Labelled, predictions: Array) -> Iterator[tuple[float, int, int]]:
    for part in _stretches(len(predictions), _MIN_FLIPPED_ROWS):
        products = standardised(predictions[part]) * standardised(truth.targets[part])
        if (value := float(products.mean())) * math.sqrt(len(products)) < -_CLEAR_DEVIATIONS:
            yield value, part.start, part.stop


def _rescaled_stretches(truth: Labelled, predictions: Array) -> Iterator[tuple[float, int, int]]:
    """Each with the factor by which its labels are larger or smaller than their predictions."""
    for labels, predicted in zip(truth.targets.T, predictions.T, strict=True):
        places = np.flatnonzero(labels * predicted > 0)
        if len(places) < 2 * _MIN_RESCALED_ROWS:
            continue
        logs = np.log(labels[places] / predicted[places])
        logs -= np.median(logs)
        # Steps between neighbours show the noise, even if a long stretch is in another unit.
        noise = float(np.sqrt(np.mean(np.diff(logs) ** 2) / 2))
        for part in _stretches(len(places), _MIN_RESCALED_ROWS):
            gap = abs(float(np.median(logs[part])))
            if gap * math.sqrt(len(logs[part])) > 1.25 * _CLEAR_DEVIATIONS * noise:
                yield math.exp(gap), int(places[part][0]), int(places[part][-1]) + 1
