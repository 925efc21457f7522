"""Spots one part of a table whose labels run against the rest, such as one day's flipped file.

Over the whole table such a fault looks like noise, and the candidate fits it no worse than the
incumbent does.
"""

import math
from collections.abc import Iterator

from nightgate_core.data.tensors import Array
from nightgate_core.gate.labelled import Labelled
from nightgate_core.statistics.estimates import standardised
from nightgate_core.versions.manifest import Manifest
from nightgate_core.versions.verdict import Finding

CHECK = "label_stretch"
_MIN_ROWS, _MAX_PARTS = 40, 64
_CLEAR_DEVIATIONS = 4.5  # A few hundred stretches are tried.
_LIMIT = -0.2


def judge_stretches(truth: Labelled, predictions: Array, earlier: Manifest | None) -> Finding:
    """A simple model can be wrong all along one stretch of a sorted table, so only news counts."""
    value, start, end = min(_contrary_stretches(truth, predictions), default=(0.0, 0, 0))
    findings = earlier.verdict.findings if earlier else ()
    usual = next((found.value for found in findings if found.check == CHECK), None)
    if value > _LIMIT or usual is None or usual < 0:
        return Finding(CHECK, "passed", "", value, _LIMIT)
    rows = len(predictions)
    message = (
        f"From {start / rows:.0%} to {end / rows:.0%} of the way through the table, the labels run "
        f"against the rest (correlation {value:.2f} with the predictions). One file's labels may "
        "be flipped. If the data is right, promote this export."
    )
    return Finding(CHECK, "refused", message, value, _LIMIT)


def _contrary_stretches(truth: Labelled, predictions: Array) -> Iterator[tuple[float, int, int]]:
    rows = len(predictions)
    size = rows // 2
    while size >= max(_MIN_ROWS, rows // _MAX_PARTS):
        for end in range(rows, size - 1, -(size // 2)):
            part = slice(end - size, end)
            products = standardised(predictions[part]) * standardised(truth.targets[part])
            if (value := float(products.mean())) * math.sqrt(size) < -_CLEAR_DEVIATIONS:
                yield value, part.start, end
        size //= 2
