"""Lays out the charts that follow a model's quality over the nights."""

from collections.abc import Sequence
from dataclasses import dataclass

from nightgate_core.gate.outcomes import MATURE_SHARE
from nightgate_core.versions.quality import Difference, LaterScore, Night, Outcomes

_TONES = {"better": "good", "worse": "bad", "no_change": ""}
_NOTABLE_CHANGE = 0.05  # The axis spans at least this, or mere noise would fill the chart.
_MAX_DAYS = 45  # More dots would run together on a phone.
_HEADROOM = 0.1  # Of the range, above and below, so that no dot touches the chart's edge.


@dataclass(frozen=True)
class Point:
    """One figure with its margin of error, and the level that it should be compared with."""

    label: str
    value: float
    margin: float | None
    reference: float | None
    tone: str = ""


class Trend:
    """Points from left to right. Places are percentages of the chart, from its top left."""

    def __init__(self, points: list[Point], always_shown: Sequence[float] = ()) -> None:
        self.points = points
        levels = [p.value + side * (p.margin or 0) for p in points for side in (-1, 1)]
        levels += [p.reference for p in points if p.reference is not None]
        levels += always_shown
        low, high = min(levels, default=0), max(levels, default=0)
        room = _HEADROOM * ((high - low) or abs(high) or 1)
        self.low, self.high = low - room, high + room

    def x(self, place: float) -> str:
        """A point's dot is at its index plus a half."""
        return f"{100 * place / len(self.points):.1f}%"

    def y(self, value: float) -> str:
        return f"{100 * (self.high - value) / (self.high - self.low):.1f}%"


def trusted(nights: list[Night]) -> list[Night]:
    """A refused night's table may be at fault. With flipped labels, its model would look better."""
    return [night for night in nights if night.published]


def changes(nights: list[Night]) -> Trend:
    """Each candidate's error against the incumbent's on the same rows, as a share of the latter.

    Each night's own score is not charted, because it moves with the luck of that night's rows.
    """
    points = [_change(night.version, night.difference) for night in nights if night.difference]
    return Trend(points, (-_NOTABLE_CHANGE, _NOTABLE_CHANGE))


def _change(version: int, found: Difference) -> Point:
    scale = found.incumbent or found.candidate or 1
    margin = None if found.margin is None else found.margin / scale
    share = (found.candidate - found.incumbent) / scale
    return Point(f"version {version}", share, margin, 0, _TONES[found.change])


def later_scores(nights: list[Night]) -> list[LaterScore]:
    """The latest score of each version on rows that came after it, oldest version first."""
    latest = {later.version: later for night in nights for later in night.later}
    known = [
        later for _, later in sorted(latest.items()) if later.score.metrics[later.score.metric]
    ]
    return [later for later in known if later.score.metric == known[-1].score.metric]


def ageing(scores: list[LaterScore]) -> Trend:
    return Trend(
        [
            Point(
                f"version {later.version}",
                later.score.metrics[later.score.metric] or 0,
                later.score.margin,
                later.expected,
            )
            for later in scores
        ]
    )


def live_days(outcomes: Outcomes) -> Trend:
    """Only the days that the `outcomes` alert would judge. Early labels are often one-sided."""
    expected = {each.version: each.expected for each in outcomes.versions}
    enough = MATURE_SHARE * max((day.coverage for day in outcomes.days), default=0)
    points = [
        Point(f"{day.day}, version {day.version}", value, score.margin, expected.get(day.version))
        for day in outcomes.days
        if (score := day.score) and day.coverage >= enough
        if (value := score.metrics[score.metric]) is not None
    ]
    return Trend(points[-_MAX_DAYS:])
