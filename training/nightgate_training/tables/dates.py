"""Dates as people write them, to ISO 8601."""

import polars as pl

from nightgate_training.tables.cells import without

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NUMBERS = {name: str(number) for number, name in enumerate(_MONTHS, 1)}
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)?)?$"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_CLEAR_FORMS = (
    r"^(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"^(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
    rf"^{_WEEKDAY}{_DAY}[- ]{_MONTH},?[- ]{_YEAR}",
    rf"^{_WEEKDAY}{_MONTH} {_DAY},? {_YEAR}",
    r"^(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",  # Nobody puts the month first with dots.
    r"^(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
    r"^(?P<year>\d{4})[年년] ?(?P<month>\d\d?)[月월] ?(?P<day>\d\d?)[日일]",
)
_ORDERED_FORMS = {
    "dmy": rf"^(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/]{_YEAR}",
    "mdy": rf"^(?P<month>\d\d?)[-/](?P<day>\d\d?)[-/]{_YEAR}",
}


def as_dates(text: pl.Series, order: str) -> pl.Series:
    """`2024-01-31`, or `2024-01-31T09:30:00` unless it is midnight. Null if it is no date.

    The clock time is kept as written, and a UTC offset is dropped: the local hour is what
    predicts, and it is what an exported graph reads from the same text.
    """
    distinct = text.drop_nulls().unique()
    # Trying every form is slow, and most text cannot even begin one.
    distinct = distinct.filter(distinct.str.contains(rf"(?i)^{_WEEKDAY}(?:\d|{_MONTH})"))
    unread, spellings, dates = distinct, [distinct.clear()], [distinct.clear()]
    for form in (*_CLEAR_FORMS, _ORDERED_FORMS[order]):
        if unread.is_empty():
            break
        found = _parse(unread, form)
        spellings.append(unread.filter(found.is_not_null()))
        dates.append(found.drop_nulls())
        unread = unread.filter(found.is_null())
    return text.replace_strict(
        pl.concat(spellings), pl.concat(dates), default=None, return_dtype=pl.String
    )


def order_shown_by(text: pl.Series) -> str | None:
    """A day above 12 tells whether the day or the month comes first."""
    text = text.unique()
    day_first, month_first = (as_dates(text, order).count() for order in _ORDERED_FORMS)
    return None if day_first == month_first else "dmy" if day_first > month_first else "mdy"


def needs_order(text: pl.Series) -> bool:
    return bool(text.str.contains(r"^\d\d?[-/]").any())


def _parse(text: pl.Series, form: str) -> pl.Series:
    parts = text.str.to_lowercase().str.extract_groups(form + _TIME).struct.unnest()
    year, hour = pl.col("year").cast(pl.Int32, strict=False), pl.col("hour").fill_null("0")
    century = pl.when(year < 69).then(2000).when(year < 100).then(1900).otherwise(0)  # As POSIX.
    hours = hour.cast(pl.Int32, strict=False)
    afternoon = (pl.col("half") == "pm").cast(pl.Int32) * 12
    spelled = pl.format(
        "{}-{}-{}T{}:{}:{}",
        year + century,
        pl.col("month").replace(_MONTH_NUMBERS).str.zfill(2),
        pl.col("day").str.zfill(2),
        pl.coalesce(hours % 12 + afternoon, hours).cast(pl.String).str.zfill(2),
        pl.col("minute").fill_null("00"),
        pl.col("second").fill_null("00"),
    )
    iso = parts.select(spelled).to_series().alias(text.name)
    moments = iso.str.to_datetime("%Y-%m-%dT%H:%M:%S", strict=False, cache=False)
    return without(iso, moments.is_null()).str.strip_suffix("T00:00:00")
