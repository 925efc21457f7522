"""Turns labels and predictions into the figures of every report on a model's quality."""

import math
from collections.abc import Mapping
from typing import Literal

import numpy as np
from msgspec import Struct

from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Array
from nightgate_core.errors import InputError
from nightgate_core.gate import labelled
from nightgate_core.gate.labelled import Labelled
from nightgate_core.versions.quality import Difference, Metrics, Score, Threshold

_DEVIATIONS = 1.96  # For a 95% confidence interval.
_MIN_CHANGE = 0.01  # Many rows can prove a smaller change than this share, but nobody would care.
_CALIBRATION_BINS = 10


class CalibrationBin(Struct, frozen=True):
    """Rows with similar predictions: the mean of those, and the mean of what happened."""

    rows: int
    predicted: float
    observed: float


def choose_threshold(schema: Schema, probability: float, positive: str | None) -> Threshold:
    """Checks what the user gave. The positive class is the second, unless one is named."""
    if len(schema.classes) != 2:
        has = f"has {len(schema.classes)} classes" if schema.classes else "is a number"
        raise InputError(
            f"--threshold needs a label of two classes, and {schema.labels[0]!r} {has}."
        )
    if not 0 < probability < 1:
        raise InputError(f"--threshold takes a probability between 0 and 1, not {probability:g}.")
    if positive not in (None, *schema.classes):
        choices = " or ".join(map(repr, schema.classes))
        raise InputError(f"--positive takes {choices}, not {positive!r}.")
    return Threshold(probability, positive or schema.classes[1])


def decisions(truth: Labelled, predictions: Array, threshold: Threshold) -> tuple[Array, Array]:
    """Whether each row is predicted to be positive, and whether it is."""
    place = truth.schema.classes.index(threshold.positive)
    return predictions[:, place] >= threshold.probability, truth.labels == place


def all_metrics(
    truth: Labelled, predictions: Array, threshold: Threshold | None
) -> dict[str, float]:
    """The gate's metrics, and those at the threshold. One that the rows cannot give is NaN."""
    found = labelled.metrics(truth, predictions)
    if not threshold:
        return found
    is_flagged, is_positive = decisions(truth, predictions, threshold)
    flagged, positives, hits = (
        float(truth.mean(rows)) for rows in (is_flagged, is_positive, is_flagged & is_positive)
    )
    return found | {
        "precision": hits / flagged if flagged else math.nan,
        "recall": hits / positives if positives else math.nan,
        "f1": 2 * hits / (flagged + positives) if flagged + positives else math.nan,
        "flagged_share": flagged,
    }


def storable(metrics: Mapping[str, float]) -> Metrics:
    return {name: _finite(value) for name, value in metrics.items()}


def score(truth: Labelled, predictions: Array, threshold: Threshold | None = None) -> Score:
    losses = truth.unscaled_losses(predictions)
    margin = _DEVIATIONS * truth.error(losses)
    if not truth.schema.classes:  # To first order, a root moves by half as large a share.
        margin /= 2 * math.sqrt(losses.mean()) or 1
    return Score(
        rows=len(predictions),
        metrics=storable(all_metrics(truth, predictions, threshold)),
        metric=_judged_metric(truth),
        margin=_finite(margin),
    )


def difference(truth: Labelled, candidate: Array, incumbent: Array) -> Difference:
    ours, theirs = truth.unscaled_losses(candidate), truth.unscaled_losses(incumbent)
    new, old = float(ours.mean()), float(theirs.mean())
    if not truth.schema.classes:
        new, old = math.sqrt(new), math.sqrt(old)
        ours, theirs = ours / (2 * new or 1), theirs / (2 * old or 1)  # As in `score`.
    margin = _DEVIATIONS * truth.error(ours - theirs)
    is_clear = abs(new - old) > max(margin, _MIN_CHANGE * old)
    return Difference(
        rows=len(ours),
        metric=_judged_metric(truth),
        candidate=new,
        incumbent=old,
        margin=_finite(margin),
        change="no_change" if not is_clear else "better" if new < old else "worse",
    )


def calibration(
    truth: Labelled, predictions: Array, threshold: Threshold | None
) -> list[CalibrationBin]:
    """In tenths of the rows, since bins of equal width would put every rare event in the first.

    It is of the positive class, of the likeliest among several classes, or of the first label.
    """
    classes, rows = truth.schema.classes, np.arange(len(predictions))
    column: Array | int = predictions.argmax(axis=1) if classes else 0
    if len(classes) == 2:
        column = classes.index(threshold.positive) if threshold else 1
    predicted, observed = predictions[rows, column], truth.targets[rows, column]
    edges = np.quantile(predicted, np.arange(1, _CALIBRATION_BINS) / _CALIBRATION_BINS)
    bins = edges.searchsorted(predicted)
    return [
        CalibrationBin(
            int(inside.sum()),
            float(np.average(predicted[inside], weights=truth.weights[inside])),
            float(np.average(observed[inside], weights=truth.weights[inside])),
        )
        for inside in (bins == place for place in np.unique(bins))
    ]


def _judged_metric(truth: Labelled) -> Literal["log_loss", "rmse"]:
    return "log_loss" if truth.schema.classes else "rmse"


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
