"""Reads dates as people and databases write them, and spells them in ISO 8601."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import polars as pl

from nightgate_core.data import values
from nightgate_training.tables import cells, zones

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NUMBERS = {name: str(number) for number, name in enumerate(_MONTHS, 1)}
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_OFFSET = r"(?:z|utc|gmt)|(?:utc|gmt)?[-+]\d\d(?::?\d\d)?(?: utc)?"
_AFTER_CLOCK = rf" ?(?P<half>[ap]m)? ?(?P<offset>{_OFFSET})?"
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?"
    rf"{_AFTER_CLOCK})?$"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_BASIC_DATE = r"^(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)"
_BASIC_CLOCK = r"(?P<hour>\d\d)(?P<minute>\d\d)"
_BASIC_SECOND = r"(?P<second>\d\d)(?:[.,]\d+)?"
_CLEAR_FORMS = (
    rf"^(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_TIME}",
    rf"{_BASIC_DATE}(?:\.0)?{_TIME}",
    rf"{_BASIC_DATE}[t ]{_BASIC_CLOCK}(?:{_BASIC_SECOND})?{_AFTER_CLOCK}$",
    rf"{_BASIC_DATE}{_BASIC_CLOCK}{_BASIC_SECOND}{_AFTER_CLOCK}$",
    rf"^{_WEEKDAY}{_DAY}[- ]{_MONTH},?[- ]{_YEAR}{_TIME}",
    rf"^{_WEEKDAY}{_MONTH} {_DAY},? {_YEAR}{_TIME}",
    # Nobody puts the month first with dots.
    rf"^(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{{4}}){_TIME}",
    rf"^(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d){_TIME}",
    rf"^(?P<year>\d{{4}})[年년] ?(?P<month>\d\d?)[月월] ?(?P<day>\d\d?)[日일]{_TIME}",
)
_ORDERED_FORMS = {
    "dmy": rf"^(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/]{_YEAR}{_TIME}",
    "mdy": rf"^(?P<month>\d\d?)[-/](?P<day>\d\d?)[-/]{_YEAR}{_TIME}",
}
_ENDS_IN_OFFSET = rf"(?i)(?::\d\d|\d{{8}}[t ]\d{{4}}|\d{{14}})[\d.,]* ?(?:[ap]m ?)?({_OFFSET})$"
_UNIX_TIME = rf"^(?:{values.UNIX_TIME_PATTERN})$"
_ISO_FORMAT = "%Y-%m-%dT%H:%M:%S"
_MOMENT_SCHEMA = {"text": pl.String, "clock": pl.Int64, "offset": pl.Int64}


def as_dates(text: pl.Series, order: str, zone: str | None = None) -> pl.Series:
    """`2024-01-31`, or `2024-01-31T09:30:00` unless it is midnight. Null if it is no date.

    A Unix time, or one with a UTC offset, is given as the clocks of `zone` show it. With no zone,
    the clock is kept as written, because the local hour is what predicts.
    """
    found = _moments(text, order, takes_unix_times=bool(zone))
    clock = found["clock"]
    if zone:
        instants = clock - found["offset"]
        offsets = zones.offsets_at(zone, instants.fill_null(0).to_numpy())
        clock = (instants + pl.Series(offsets)).fill_null(clock)
    iso = pl.from_epoch(clock, "s").dt.strftime(_ISO_FORMAT).str.strip_suffix("T00:00:00")
    return text.replace_strict(found["text"], iso, default=None, return_dtype=pl.String)


def clocks_of(words: Sequence[str]) -> list[int]:
    """The words that are dates, as seconds since 1970 on the clock that they were written by."""
    return _moments(pl.Series(words, dtype=pl.String), "dmy")["clock"].to_list()


def has_clock_in(text: pl.Series, order: str, clocks: Sequence[int]) -> pl.Series:
    found = _moments(text, order)
    return text.is_in(found["text"].filter(found["clock"].is_in(clocks)).implode())


def order_shown_by(text: pl.Series) -> str | None:
    """A day above 12 tells whether the day or the month comes first."""
    day_first, month_first = (len(_moments(text, order)) for order in _ORDERED_FORMS)
    return None if day_first == month_first else "dmy" if day_first > month_first else "mdy"


def needs_order(text: pl.Series) -> bool:
    return bool(text.str.contains(r"^\d\d?[-/]").any())


def has_offset(text: pl.Series) -> pl.Series:
    return text.str.contains(_ENDS_IN_OFFSET)


def is_unix_time(text: pl.Series) -> pl.Series:
    return text.str.contains(_UNIX_TIME)


def unix_seconds(text: pl.Series) -> pl.Series:
    """Whole seconds, from times in any of the units."""
    numbers = text.cast(pl.Float64).to_numpy()
    units = np.searchsorted(values.UNIX_UNIT_LIMITS, np.abs(numbers), side="right")
    seconds = numbers / np.take(values.UNIX_UNITS_A_SECOND, units) + values.UNIX_ROUNDING_SECONDS
    return pl.Series(np.floor(seconds).astype(np.int64))


def zone_of(chunks: Iterable[pl.Series], find_order: Callable[[], str | None]) -> str | None:
    """The one zone of a whole column's raw cells. None if their offsets fit no single zone."""
    named: set[str] = set()
    seen = []
    for raw in chunks:
        if isinstance(raw.dtype, pl.Datetime) and raw.dtype.time_zone:
            named.add(raw.dtype.time_zone)
            continue
        text = cells.as_text(raw, ())
        offsets = text.str.extract(_ENDS_IN_OFFSET)
        # The first and last cell of each run of one offset show when the clocks change.
        text, offsets = text.filter(offsets.is_not_null()), offsets.drop_nulls()
        is_edge = offsets.ne_missing(offsets.shift(1)) | offsets.ne_missing(offsets.shift(-1))
        order = (needs_order(text) and find_order()) or "dmy"
        seen.append(_moments(text.filter(is_edge), order).drop("text").drop_nulls())
    found = pl.concat([pl.DataFrame(schema=_MOMENT_SCHEMA).drop("text"), *seen])
    instants, written = (found["clock"] - found["offset"]).to_numpy(), found["offset"].to_numpy()
    if not named:
        return zones.zone_with(instants, written) if len(found) else None
    zone = named.pop()
    return zone if not named and (zones.offsets_at(zone, instants) == written).all() else None


def _moments(text: pl.Series, order: str, *, takes_unix_times: bool = False) -> pl.DataFrame:
    """Each distinct date's `text`, its `clock` since 1970 and its UTC `offset`, in seconds."""
    unread = text.drop_nulls().unique().alias("text")
    parts = [pl.DataFrame(schema=_MOMENT_SCHEMA)]
    if takes_unix_times and (is_unix := is_unix_time(unread)).any():
        unix, unread = unread.filter(is_unix), unread.filter(~is_unix)
        zero = pl.lit(0, pl.Int64)
        parts.append(unix.to_frame().with_columns(clock=unix_seconds(unix), offset=zero))
    # Trying every form is slow, and most text cannot even begin one.
    unread = unread.filter(unread.str.contains(rf"(?i)^{_WEEKDAY}(?:\d|{_MONTH})"))
    for form in (*_CLEAR_FORMS, _ORDERED_FORMS[order]):
        if unread.is_empty():
            break
        found = _parse(unread, form)
        parts.append(found.drop_nulls("clock"))
        unread = unread.filter(found["clock"].is_null())
    return pl.concat(parts)


def _parse(text: pl.Series, form: str) -> pl.DataFrame:
    parts = text.str.to_lowercase().str.extract_groups(form).struct.unnest()
    year, hour = pl.col("year").cast(pl.Int32, strict=False), pl.col("hour").fill_null("0")
    century = pl.when(year < 69).then(2000).when(year < 100).then(1900).otherwise(0)  # As POSIX.
    has_century = pl.col("year").str.len_bytes() > 2
    hours = hour.cast(pl.Int32, strict=False)
    afternoon = (pl.col("half") == "pm").cast(pl.Int32) * 12
    spelled = pl.format(
        "{}-{}-{}T{}:{}:{}",
        pl.when(has_century).then("year").otherwise((year + century).cast(pl.String)),
        pl.col("month").replace(_MONTH_NUMBERS).str.zfill(2),
        pl.col("day").str.zfill(2),
        pl.coalesce(hours % 12 + afternoon, hours).cast(pl.String).str.zfill(2),
        pl.col("minute").fill_null("00"),
        pl.col("second").fill_null("00"),
    )
    moments = spelled.str.to_datetime(_ISO_FORMAT, strict=False, cache=False)
    offsets = {word: _offset_seconds(word) for word in parts["offset"].drop_nulls().unique()}
    offset = pl.col("offset").replace_strict(offsets, default=None, return_dtype=pl.Int64)
    return parts.select(text, clock=moments.dt.epoch("s"), offset=offset)


def _offset_seconds(word: str) -> int:
    digits = "".join(filter(str.isdecimal, word)).ljust(4, "0")
    return (-1 if "-" in word else 1) * (3600 * int(digits[:2]) + 60 * int(digits[2:]))
