"""How good a model has been: the figures that commands print, and that the store keeps.

`gate/scores.py` works them out. Every `margin` is half the width of a 95% confidence interval.
"""

import contextlib
from typing import Literal

import msgspec
from msgspec import Struct

from nightgate_core.versions.manifest import Manifest

FORMAT = 1

Metrics = dict[str, float | None]  # None where the rows cannot give one, as AUC on one class.


class Threshold(Struct, frozen=True):
    """Callers decide for the class `positive` when its probability is at least this."""

    probability: float
    positive: str


class Tracking(Struct, frozen=True):
    """What `train` was told about how to measure a version. Names are as the table spells them."""

    id_column: str | None = None
    weight_column: str | None = None
    slices: tuple[str, ...] = ()
    threshold: Threshold | None = None

    @staticmethod
    def of(manifest: Manifest | None) -> "Tracking":
        with contextlib.suppress(msgspec.ValidationError):
            return msgspec.convert(manifest and manifest.training.get("tracking"), Tracking)
        return Tracking()


class Score(Struct, frozen=True, kw_only=True):
    """How well some predictions match their labels."""

    rows: int
    metrics: Metrics
    metric: Literal["log_loss", "rmse"]  # The one of `metrics` that is judged. Lower is better.
    margin: float | None  # Of that metric.


class Difference(Struct, frozen=True, kw_only=True):
    """Two versions on the same rows, so that the luck of the rows cancels."""

    rows: int
    metric: Literal["log_loss", "rmse"]
    candidate: float
    incumbent: float
    margin: float | None  # Of `candidate - incumbent`.
    change: Literal["better", "worse", "no_change"]


class LaterScore(Struct, frozen=True, kw_only=True):
    """An earlier version on the labelled rows that have come since it was trained."""

    version: int
    score: Score
    expected: float | None  # The `score.metric` that it reported on its own night.


class Night(Struct, frozen=True, kw_only=True):
    """One entry of the track record. Each run that gates an export writes one, and only once."""

    format: int = FORMAT
    time: float
    version: int  # The candidate.
    published: bool
    expected: float | None = None  # The log loss or RMSE that it reported, perhaps from a backtest.
    held_out: Score | None = None  # Nights differ in their rows, so compare by `difference`.
    slices: dict[str, dict[str, Score]] = {}  # On the held-out rows, by column and segment.
    incumbent: int | None = None
    difference: Difference | None = None  # None if the two could not be compared fairly.
    later: tuple[LaterScore, ...] = ()  # Newest version first.
