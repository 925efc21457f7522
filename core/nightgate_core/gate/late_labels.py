"""Notices that a table's newest labels are unfinished, as when a fraud is 0 until it is reported.

A model would learn that recent rows are never frauds, and all of tomorrow's rows are recent. Late
labels make the events fade to almost nothing at the table's newest edge. A real change is told
apart by being gradual, or by being no worse than something that the table has done before.
"""

import math
from dataclasses import dataclass

import numpy as np

from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Array
from nightgate_core.gate.advice import earlier_finding
from nightgate_core.gate.periods import Periods
from nightgate_core.versions.manifest import Manifest
from nightgate_core.versions.verdict import Finding

CHECK = "late_labels"
# The newest stretch must have under this share of the events of the poorest stretch before it. A
# rate that falls tenfold over the table, at an even pace, keeps 0.56 in its last quarter.
MAX_KEPT_SHARE = 0.45
_MAX_KEPT_SHARE_IF_LONG = 0.15  # Over more than a quarter of the table, a real fall can be deeper.
_MAX_TAIL_SHARE = 0.6
_MIN_DEVIATIONS = 3.4  # That is one chance in 3,000, and some ten lengths of stretch are tried.
_MIN_SWING_DEVIATIONS = 3.3  # The same, but against the swings of the earlier periods.
_MIN_EARLIER_PERIODS, _MIN_COMPARED_PERIODS = 3, 120
_SECONDS_A_DAY, _SECONDS_AN_HOUR = 86_400, 3600


@dataclass(frozen=True)
class _Fade:
    """The last `length` periods have few rows outside the class `default`."""

    length: int
    default: int
    rate: float
    lowest_earlier_rate: float


def judge_late_labels(periods: Periods, schema: Schema, incumbent: Manifest | None) -> Finding:
    fade = None if periods.are_final else _find_fade(periods.counts, bool(schema.classes))
    if not fade:
        return Finding(CHECK, "passed", "")
    kept, first = fade.rate / fade.lowest_earlier_rate, len(periods.names) - fade.length
    # If the incumbent's table faded too, a person promoted it, and so said that the fall is real.
    if (before := earlier_finding(incumbent, CHECK)) and before.value is not None:
        return Finding(CHECK, "passed", "", kept, MAX_KEPT_SHARE)
    default = repr(schema.classes[fade.default]) if schema.classes else "0"
    message = (
        f"The newest labels look unfinished. From {periods.names[first]}, {_percent(fade.rate)} of "
        f"labels are other than {default}, where at least {_percent(fade.lowest_earlier_rate)} "
        "is usual. If labels arrive late, leave the youngest rows out with --label-delay "
        f"{_suggested_delay(periods, fade)}. If the fall is real, pass --label-delay 0."
    )
    return Finding(CHECK, "refused", message, kept, MAX_KEPT_SHARE)


def _find_fade(counts: Array, are_classes: bool) -> _Fade | None:
    """Tries ever longer stretches at the table's end, and returns the longest that has faded."""
    rows, found = counts.sum(axis=1), None
    longest = min(len(rows) - _MIN_EARLIER_PERIODS, _MAX_TAIL_SHARE * len(rows))
    for length in sorted({round(1.3**power) for power in range(30)}):
        if length > longest:
            break
        default = int(counts[-length:].sum(axis=0).argmax()) if are_classes else 0
        events = rows - counts[:, default]
        # What the table did long ago, such as before labelling began, is no excuse today.
        earlier = slice(-length - max(8 * length, _MIN_COMPARED_PERIODS), -length)
        lowest = _lowest_rate(events[earlier], rows[earlier], length)
        seen, expected = int(events[-length:].sum()), lowest * rows[-length:].sum()
        limit = MAX_KEPT_SHARE if 4 * length <= len(rows) else _MAX_KEPT_SHARE_IF_LONG
        if seen >= limit * expected or _deviations(seen, expected) <= _MIN_DEVIATIONS:
            continue
        # Where whole days are good or bad, as in a market, a short history may lack a bad one.
        usual = events[earlier].sum() / rows[earlier].sum() * rows[-length:].sum()
        swing = _overdispersion(events[earlier], rows[earlier])
        if _deviations(seen, usual) > _MIN_SWING_DEVIATIONS * math.sqrt(swing):
            found = _Fade(length, default, seen / int(rows[-length:].sum()), lowest)
    return found


def _lowest_rate(events: Array, rows: Array, length: int) -> float:
    """Over any `length` periods in a row, with an allowance for the luck of being the lowest."""
    window = np.ones(min(length, len(rows)))
    each_events, each_rows = (np.convolve(a, window, "valid") for a in (events, rows))
    rates = (each_events + 1.5 * np.sqrt(each_events)) / np.maximum(each_rows, 1)
    return float(min(rates.min(), events.sum() / max(rows.sum(), 1)))


def _overdispersion(events: Array, rows: Array) -> float:
    """How many times more the rate varies from one period to the next than chance would have it."""
    rows = np.maximum(rows, 1)
    chance = events.sum() / rows.sum() * (1 / rows[1:] + 1 / rows[:-1])
    return float(np.mean(np.diff(events / rows) ** 2 / chance))


def _deviations(seen: int, expected: float) -> float:
    """The root of a Poisson count's deviance, which reads as a number of standard errors."""
    return math.sqrt(2 * (expected - seen + (seen * math.log(seen / expected) if seen else 0)))


def _suggested_delay(periods: Periods, fade: _Fade) -> str:
    """Half as long again as the stretch in which most events are missing."""
    rows = periods.counts.sum(axis=1)
    surplus = rows - periods.counts[:, fade.default] - 0.6 * fade.lowest_earlier_rate * rows
    length = int(surplus[::-1].cumsum().argmin()) + 1
    span = 1.5 * (periods.starts[-1] - periods.starts[max(-1 - length, -len(rows))])
    if not periods.are_dates:
        return f"{span:.12g}"
    if span < _SECONDS_A_DAY:
        return f"{math.ceil(span / _SECONDS_AN_HOUR)}h"
    return f"{math.ceil(span / _SECONDS_A_DAY)}d"


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
