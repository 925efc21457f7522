"""When rows happened: the table's time column, the rows that it rules out, and its periods."""

import datetime
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from nightgate_core.data.schema import Column
from nightgate_core.data.tensors import Array
from nightgate_core.errors import InputError
from nightgate_training.config.settings import Learning, plain_delay, seconds_in
from nightgate_training.features.dates import SECONDS_A_DAY
from nightgate_training.tables import Table

# Such a date describes someone, and a label may rightly depend on how recent it is.
_ATTRIBUTE_DATE = re.compile(
    r"birth|born|dob|last|latest|prev|first|since|until|expir|due|renew|sign.?up|signed|join|regist"
    r"|hire|start.?date|open|built|(^|[\W_])end|clos|cancel|updat|modif|export",
    re.IGNORECASE,
)
_EVENT_DATE = re.compile(r"^(date|time|ts|day|dt|month|week)|event|snapshot|created", re.IGNORECASE)
_COUNTED_TIME = re.compile(
    r"(time|timestamp|ts|t|step|day|week)([\W_]?(no|num|number|index))?", re.I
)
_MIN_DAYS = 4  # With fewer, days are too few to compare, and periods are equal numbers of rows.
_MIN_DAY_ROWS, _MIN_PERIOD_ROWS = 12, 24  # Fewer rows show nothing, so such periods are merged.
_MAX_PERIODS = 2000


@dataclass(frozen=True)
class TimeRange:
    """The times of the rows to use. Later ones have labels that are not yet final."""

    earliest: float = -math.inf
    latest: float = math.inf


def guess_time_column(table: Table, inputs: Sequence[Column]) -> Column | None:
    """The input that says when a row happened, for a job with no `--time-column`."""
    if dates := [c for c in inputs if c.kind == "date" and not _ATTRIBUTE_DATE.search(c.name)]:
        return max(dates, key=lambda column: bool(_EVENT_DATE.search(column.name)))
    numbers = (c for c in inputs if c.kind == "number" and not c.width)
    # A `day` may also be the day of the month, but then the table is not in its order.
    counted = (c for c in numbers if _COUNTED_TIME.fullmatch(c.name) and _only_rises(table, c))
    return next(counted, None)


def _only_rises(table: Table, column: Column) -> bool:
    latest = -math.inf
    for frame in table.batches([column]):
        values = times(frame[column.name])
        if not (np.diff(values, prepend=latest) >= 0).all():
            return False
        latest = values[-1]
    return True


def time_range(tables: Sequence[Table], time: Column | None, learning: Learning) -> TimeRange:
    """Both `--window` and `--label-delay` count back from the newest row."""
    window = learning.window if learning.time_column and isinstance(learning.window, str) else None
    delay = _delay(time, learning.label_delay)
    if not (time and (window or delay)):
        return TimeRange()
    if window and time.kind != "date":
        raise InputError(
            f"--window {window} needs dates in {time.name!r}, which holds numbers. "
            "Give the window as a number of files."
        )
    newest = [_newest(table, time) for table in tables]
    earliest = newest[0] - seconds_in(window, "--window") + 1 if window else -math.inf
    return TimeRange(earliest, max(newest) - delay if delay else math.inf)


def _delay(time: Column | None, given: str | None) -> float:
    """In seconds, or in the unit of a time column that holds numbers."""
    if given is None or (plain := plain_delay(given)) == 0:
        return 0.0
    if not time:
        raise InputError("--label-delay needs to know when each row happened. Add --time-column.")
    if time.kind == "date":
        return seconds_in(given, "--label-delay")
    if plain is None:
        raise InputError(
            f"--label-delay {given} needs dates in {time.name!r}, which holds numbers. "
            "Give the delay as a plain number, in the unit of that column."
        )
    return plain


def _newest(table: Table, time: Column) -> float:
    batches = (times(frame[time.name]) for frame in table.batches([time]))
    return max((float(np.nan_to_num(b, nan=-np.inf).max()) for b in batches), default=-math.inf)


def times(values: pl.Series) -> Array:
    """Numbers as they are, and dates as seconds. NaN where missing."""
    if values.dtype == pl.String:
        values = moments(values)
    if values.dtype == pl.Datetime:
        values = values.dt.epoch("s")
    return values.cast(pl.Float64).to_numpy()


def moments(dates: pl.Series) -> pl.Series:
    return (dates + "T00:00:00").str.head(19).str.to_datetime("%Y-%m-%dT%H:%M:%S")


def spelled_time(time: float, column: Column) -> str:
    if column.kind != "date":
        return f"{time:.15g}"
    moment = np.datetime64(int(time), "s").astype(datetime.datetime)
    return str(moment).replace(" ", "T").removesuffix("T00:00:00")


def period_starts(sampled: Array, column: Column, learned_until: float | None) -> Array:
    """Cuts time into days if it can, and otherwise into stretches like the one that is new tonight.

    `sampled` are the times of a sample of the rows, and the result is in order.
    """
    sampled = sampled[np.isfinite(sampled)]
    days = sampled // SECONDS_A_DAY * SECONDS_A_DAY
    is_daily = column.kind == "date" and len(np.unique(days)) >= _MIN_DAYS
    values, counts = np.unique(days if is_daily else sampled, return_counts=True)
    if is_daily or len(values) * _MIN_DAY_ROWS <= len(sampled):  # Such as numbered days.
        size = _MIN_DAY_ROWS
    else:
        new = 0 if learned_until is None else int(np.count_nonzero(sampled > learned_until))
        size = max(min(new or len(sampled) // 64, len(sampled) // 16), _MIN_PERIOD_ROWS)
    size = max(size, len(sampled) // _MAX_PERIODS)
    # Counting back from the newest row leaves the odd remainder to the oldest period.
    totals, starts, taken = counts[::-1].cumsum(), [], 0
    while (place := int(totals.searchsorted(taken + size))) < len(totals):
        starts.append(values[-1 - place])
        taken = totals[place]
    return np.array([*values[:1], *starts[-2::-1]])
