"""Compares a table's newest periods, such as days, with the ones before them.

One bad day hardly moves the figures of a whole table, yet a model takes the newest day for the
present. What the table has done before is not news: a shop that is closed on Sundays, or a market
that has wild days, sets its own limits.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Array, Tensors
from nightgate_core.gate.advice import IF_RIGHT
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.verdict import Finding

COMPARED_PERIODS = 90  # A quarter of days holds several weekends and month ends.
# A sale or a holiday can triple a day's figures. The smallest usual change of unit is ten times,
# and it may come on a day that is half as busy as usual.
MAX_UNIT_RATIO = 4.0
MIN_EARLIER_PERIODS = 3  # The median of fewer says nothing about what is usual.
_RECENT_PERIODS = 14  # The usual size is taken from these, so that it follows growth and seasons.
_MIN_VALUES = 8  # Fewer numbers have no typical size.
_CLEAR_DEVIATIONS = 4


@dataclass(frozen=True)
class Periods:
    """A table cut into stretches of time, oldest first, with a sample of the recent ones' rows."""

    names: Sequence[str]  # Such as "day 2026-03-04".
    starts: Array  # In seconds if `are_dates`, and otherwise in the time column's own unit.
    are_dates: bool
    # [periods, classes]. For a regression, the two classes are labels of zero and all others.
    counts: Array
    are_final: bool  # Whether the user has said that even the newest labels are final.
    first_new: int  # The incumbent learned the periods before this one. The last is always new.
    columns: Tensors
    labels: Array
    period_of_row: Array

    @property
    def earlier(self) -> range:
        return range(max(self.first_new - COMPARED_PERIODS, 0), self.first_new)

    @property
    def new(self) -> range:
        is_comparable = self.first_new >= MIN_EARLIER_PERIODS
        return range(self.first_new if is_comparable else self.newest, self.newest + 1)

    @property
    def newest(self) -> int:
        return len(self.names) - 1

    @property
    def has_two_weeks(self) -> bool:
        """Whether at least 14 periods come before the new ones."""
        return self.new.start >= _RECENT_PERIODS

    def split(self, values: Array) -> dict[int, Array]:
        """Divides one value for each sampled row among the sampled periods."""
        order = np.argsort(self.period_of_row, kind="stable")
        wanted = np.arange(self.earlier.start, self.newest + 1)
        parts = np.split(values[order], self.period_of_row[order].searchsorted(wanted))
        return dict(zip(wanted.tolist(), parts[1:], strict=True))


@dataclass(frozen=True)
class _Size:
    """The logarithms of the typical size of some numbers, and of their spread."""

    level: float
    error: float
    spread: float

    @staticmethod
    def of(values: Array) -> "_Size | None":
        values = values[np.isfinite(values) & (values != 0)].astype(np.float64)
        if len(values) < _MIN_VALUES:
            return None
        logs, (low, high) = np.log(np.abs(values)), np.quantile(values, [0.1, 0.9])
        if low == high:  # One value all day, such as the month, may jump for its own reasons.
            return None
        return _Size(
            float(logs.mean()), float(logs.std()) / math.sqrt(len(logs)), math.log(high - low)
        )


def judge_periods(
    periods: Periods, schema: Schema, limits: Limits, partial_columns: Collection[str]
) -> Iterator[Finding]:
    """Yields faults only. `partial_columns` are those that some of the files lack altogether."""
    for index, name in enumerate(() if schema.classes else schema.labels):
        for period, ratio in _unit_changes(periods, periods.labels[:, index]):
            # A quiet day that has passed does little harm, but large labels outweigh all others.
            if ratio > 1 or period == periods.newest:
                yield _unit_fault("label_period", f"the label {name!r}", periods, period, ratio)
                break
    for name, cells in periods.columns.items():
        first = cells.reshape(len(cells), -1)[:, 0]
        if name not in partial_columns:
            yield from _judge_missing(periods, name, first, limits.max_missing_rise)
        for period, ratio in () if cells.dtype.hasobject else _unit_changes(periods, first):
            if period == periods.newest:
                yield _unit_fault("column_period", f"column {name!r}", periods, period, ratio)


def _unit_changes(periods: Periods, values: Array) -> Iterator[tuple[int, float]]:
    """The new periods whose numbers are in another unit, each with its ratio to the usual size."""
    sizes = {p: size for p, own in periods.split(values).items() if (size := _Size.of(own))}
    earlier = [size for period, size in sizes.items() if period < periods.new.start]
    if len(earlier) < MIN_EARLIER_PERIODS:
        return
    levels, limit = np.array([size.level for size in earlier]), math.log(_max_ratio(periods))
    usual = float(np.median(levels[-_RECENT_PERIODS:]))
    usual_spread = float(np.median([size.spread for size in earlier[-_RECENT_PERIODS:]]))
    around = (levels[max(i - _RECENT_PERIODS, 0) : i + _RECENT_PERIODS] for i in range(len(levels)))
    jumps = levels - [np.median(near) for near in around]
    for period in filter(sizes.__contains__, periods.new):
        size = sizes[period]
        sign, jump = np.sign(size.level - usual), abs(size.level - usual)
        # One such period may have been a fault too, unless there was no time for a second.
        precedent = np.sort(sign * jumps)[-2 if periods.has_two_weeks else -1]
        if (
            jump > max(limit, precedent + math.log(2), _CLEAR_DEVIATIONS * size.error)
            # A new unit stretches the spread too, where a temperature that nears zero does not.
            and sign * (size.spread - usual_spread) > limit / 2
            # If the period before was like it, a person has accepted the change.
            and sign * (size.level - levels[-1]) > limit / 2
        ):
            yield period, math.exp(sign * jump)


def _max_ratio(periods: Periods) -> float:
    """A short history may not show the table's weekly pattern, so it allows twice as much."""
    return MAX_UNIT_RATIO * (1 if periods.has_two_weeks else 2)


def _unit_fault(check: str, subject: str, periods: Periods, period: int, ratio: float) -> Finding:
    factor, limit = max(ratio, 1 / ratio), _max_ratio(periods)
    message = (
        f"From {periods.names[period]}, {subject} is {factor:.3g} times "
        f"{'larger' if ratio > 1 else 'smaller'} than usual, where up to {limit:g} times "
        f"is expected. Its unit may have changed. {IF_RIGHT}"
    )
    return Finding(check, "refused", message, factor, limit)


def _judge_missing(periods: Periods, name: str, cells: Array, max_rise: float) -> Iterator[Finding]:
    parts = periods.split(cells == "" if cells.dtype.hasobject else np.isnan(cells))
    newest = parts.pop(periods.newest)
    earlier = [own.mean() for p, own in parts.items() if p < periods.new.start and len(own)]
    if len(earlier) < MIN_EARLIER_PERIODS or not len(newest):
        return
    usual = max(sorted(earlier)[-2], earlier[-1])
    limit = max(max_rise, 2 / math.sqrt(len(newest)))  # That is four standard errors at the most.
    if (rise := float(newest.mean() - usual)) > limit:
        message = (
            f"From {periods.names[-1]}, column {name!r} is missing in {newest.mean():.0%} of rows, "
            f"where up to {usual:.0%} is usual. A join may have broken. {IF_RIGHT}"
        )
        yield Finding("missing_period", "refused", message, rise, limit)
