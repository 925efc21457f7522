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


class LiveVersion(Score, frozen=True, kw_only=True):
    """One version's served answers, on the rows that have a label by now."""

    version: int
    expected: float | None  # The `metric` that it reported on its own night.
    checked_rows: int  # Those that were scored again from the table.
    skewed_rows: int  # Of those, the ones that then got another answer.


class LiveDay(Struct, frozen=True, kw_only=True):
    """One version's served answers on one day."""

    day: str  # Of the answers, as an ISO 8601 date in UTC.
    version: int
    answers: int
    coverage: float  # The share of them that has a label.
    score: Score | None
    checked_rows: int
    skewed_rows: int


class Outcomes(Struct, frozen=True, kw_only=True):
    """The latest join of labels to served answers. Each join replaces the one before."""

    format: int = FORMAT
    time: float
    labelled_rows: int  # The table's ids that have one label.
    ambiguous_ids: int  # Those that have several, and were left out.
    matched_rows: int  # The labelled rows that some version answered.
    answers: int
    coverage: float
    checked_rows: int
    skewed_rows: int | None  # None if no row could be checked.
    versions: tuple[LiveVersion, ...]  # Oldest first, as are the days.
    days: tuple[LiveDay, ...]
    slices: dict[str, dict[str, Score]]
    alerts: dict[str, str]  # By kind: "outcomes" for a fall, and "skew".

    @property
    def summary(self) -> str:
        if not self.answers:
            return (
                "No answers are recorded. Callers must send the id column, and servers must be "
                "able to write to the model's directory."
            )
        skew = (
            f" {self.skewed_rows:,} of {self.checked_rows:,} are skewed."
            if self.checked_rows
            else ""
        )
        return (
            f"{self.matched_rows:,} of {self.labelled_rows:,} labelled rows were served, which "
            f"covers {self.coverage:.0%} of the {self.answers:,} recorded answers.{skew}"
        )
