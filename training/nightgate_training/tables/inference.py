"""Decides what each column holds, from its name and a sample of its cells."""

import re
import shlex
from dataclasses import dataclass

import polars as pl

from nightgate_core.data.schema import Column
from nightgate_core.data.values import MISSING_DATE_SPELLINGS, MISSING_SPELLINGS
from nightgate_core.printable import shown
from nightgate_training.tables import cells, dates, free_text

MIN_IDENTIFIER_ROWS = 20  # In fewer rows, any column can be all different.
MIN_IDENTIFIER_SHARE = 0.98  # Of distinct values. It leaves room for a few duplicated rows.
# Up to this share of words, or this many different ones, are slips in a column of numbers.
MAX_STRAY_SHARE, MAX_STRAY_WORDS = 0.05, 3
MAX_SCALE_LEVELS = 20  # A scale such as 1, 2, 3, "4+" has few levels, and its words recur.
MIN_LONG_ID_SHARE = 0.9  # Ids are about equally long, while amounts that long are a tail.
# One 8-digit number in a thousand is a date of these years, so this many are no coincidence.
MIN_UNNAMED_DATES, FIRST_YEAR, LAST_YEAR = 5, "1850", "2100"
# Unix seconds lie between 1980 and 2100. With no name to say so, they must lie between 2010 and
# 2040 and within three years, which is too narrow a range for an amount.
NAMED_UNIX_RANGE, UNNAMED_UNIX_RANGE = (3.15e8, 4.1e9), (1.26e9, 2.21e9)
MAX_UNNAMED_UNIX_SPAN = 1e8
SPREADSHEET_DAYS = (36_526, 51_136)  # From 2000 to 2040.
# Two pairs of capitals may be words, as OK and KO are. In an input the mistake would be harmless,
# but in a label it would make a class of the rows that have none.
MIN_LABEL_CODES = 3

_CODE_WORDS = "id|uuid|key|code|zip|zipcode|postcode"
_CODE_NAME = re.compile(rf"(?i:(^|[\W_])({_CODE_WORDS}))$|[a-z](Id|ID)$")
_CLASS_NAME = re.compile(r"(^|[\W_])(class|category|cluster|type|sku)$", re.I)
_TIME_NAME = re.compile(
    r"(^| )(ts|dt|ds|t|when|day|dob|epoch|unix|created|updated|modified|fecha|datum|start|end)( |$)"
    r"| (at|on|since|until|seen|login)( (utc|s|ms|us|ns))?$|(?<!up)(?<!vali)(?<!candi)date"
    r"|(^| )(event|date|unix|start|end)?time|stamp"
)
_INDEX_NAME = re.compile(r"column_1|Unnamed: \d+|index|level_0")  # What pandas makes of its index.
_LEADING_ZERO, _LONG_DIGITS = r"^0\d+$", r"^-?\d{16,}(\.0+)?$"  # A float cannot hold 16 digits.
_PLACE_CODE = r"^([A-Z]{2}|EMEA|APAC|LATAM)$"
_REGIONS = ("EU", "EMEA", "APAC")
_HOUR_STAMP = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d$"  # 2024013109 is not a day in 2034.
_WORDY = r"^\D*$|\p{L}\p{L}"  # Spares plain text the slower search for written numbers.
_DATE_SAMPLE_ROWS = 1000  # Parsing dates is slow.


@dataclass(frozen=True)
class InferredColumns:
    """The types that a table's columns were found to have."""

    columns: tuple[Column, ...]  # The model's inputs, in the table's order.
    labels: tuple[Column, ...]  # A label of numbers can also be read as a category, for classes.
    notes: tuple[str, ...]  # What was left out and why, and what the user should look at.


@dataclass(frozen=True)
class Guess:
    """One column's type, with anything that the user should be told about it."""

    column: Column
    note: str = ""
    left_out_as: str = ""  # Why it would be of no use to a model.


def guess(
    name: str, text: pl.Series, *, is_label: bool = False, digits_may_be_dates: bool = True
) -> Guess:
    """`text` is the column's sampled cells that are not missing."""
    values = cells.as_value_text(text, ()).drop_nulls()
    if text.is_empty():
        return Guess(Column(name, "number"), left_out_as="it is empty")
    if width := _vector_width(values):
        return Guess(Column(name, "number", width))
    numbers = _numbers(values)
    if numbers.count() * 2 > len(values) or (numbers.count() and len(values) == 2):
        if digits_may_be_dates and not is_label and _are_dates(name, values, numbers):
            note = f"{shown(name)} holds dates such as {shown(_dated(values)[0])}"
            return Guess(Column(name, "date"), f"{note} ({override(name, 'number')} changes that).")
        return _guess_numeric(name, values, numbers, is_label=is_label)
    head = _dated(values).head(_DATE_SAMPLE_ROWS)
    if max(dates.as_dates(head, order).count() for order in ("dmy", "mdy")) * 2 > len(head):
        return Guess(Column(name, "date"), _date_note(name, head))
    if not is_label and free_text.is_text(name, values):
        return Guess(Column(name, "text"))
    return _category(name, text)


def has_place_codes(text: pl.Series, *, is_label: bool) -> bool:
    """Whether a column holds codes of countries or regions, among which `NA` is one more."""
    distinct = text.unique()
    codes = distinct.filter(distinct.str.contains(_PLACE_CODE))
    is_telling = len(codes) >= (MIN_LABEL_CODES if is_label else 1) or codes.is_in(_REGIONS).any()
    return bool(is_telling) and len(codes) * 2 >= len(distinct)


def has_digit_dates(text: pl.Series) -> bool:
    """Whether a column of dates writes any as 20240131, or as Unix times."""
    return bool(_dated(text).str.contains(r"^-?\d{8}").any() or dates.is_unix_time(text).any())


def is_near_unique(text: pl.Series) -> bool:
    return len(text) >= MIN_IDENTIFIER_ROWS and text.n_unique() >= MIN_IDENTIFIER_SHARE * len(text)


def override(name: str, kind: str) -> str:
    """The flag that gives a column this type, quoted for a shell."""
    return f"--type {shlex.quote(f'{name}={kind}') if name.isprintable() else f'COL={kind}'}"


def _dated(text: pl.Series) -> pl.Series:
    return text.filter(~text.is_in(MISSING_DATE_SPELLINGS))


def _is_named_like_a_time(name: str) -> bool:
    return bool(_TIME_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower()))


def _are_dates(name: str, values: pl.Series, numbers: pl.Series) -> bool:
    """Whether numbers are dates such as 20240131, or Unix times."""
    if not (numbers.abs() >= 1e7).any():
        return False
    is_named = _is_named_like_a_time(name)
    if _CODE_NAME.search(name) and not is_named:
        return False
    text = _dated(values)
    text = text.gather_every(-(-len(text) // _DATE_SAMPLE_ROWS))
    enough = (1 - MAX_STRAY_SHARE) * len(text)
    basic = dates.as_dates(text, "dmy").drop_nulls()
    # 9999-12-31 is how warehouses write "not yet".
    basic = basic.filter(((basic >= FIRST_YEAR) & (basic < LAST_YEAR)) | (basic >= "9999"))
    if len(basic) >= enough:
        return is_named or basic.n_unique() >= MIN_UNNAMED_DATES
    if text.str.contains(_HOUR_STAMP).all():
        return False
    seconds = dates.unix_seconds(text.filter(dates.is_unix_time(text)))
    if seconds.is_between(*(NAMED_UNIX_RANGE if is_named else UNNAMED_UNIX_RANGE)).sum() < enough:
        return False
    is_narrow = seconds.sort()[-1] - seconds.sort()[0] <= MAX_UNNAMED_UNIX_SPAN
    # Ids that count up also lie close together, but they do not spread over hours.
    is_spread = seconds.n_unique() >= MIN_IDENTIFIER_ROWS and (seconds // 3600).n_unique() > 24
    return is_named or bool(is_narrow and is_spread)


def _date_note(name: str, text: pl.Series) -> str:
    """Other spellings are understood in files alone."""
    others = text.filter(~text.str.contains(r"^\d{4}-\d\d-\d\d|^\d{8}"))
    if others.is_empty():
        return ""
    return (
        f"{shown(name)} has dates such as {shown(others[0])}. "
        "Requests to a server must spell them as 2024-01-31 or 2024-01-31T09:30:00."
    )


def _vector_width(values: pl.Series) -> int | None:
    if values.str.starts_with("[").sum() * 2 <= len(values):
        return None
    lengths = cells.as_lists(values, MISSING_SPELLINGS)[0].list.len().drop_nulls()
    if len(lengths) * 2 <= len(values):
        return None
    width = int(lengths.mode().max())  # type: ignore[arg-type]
    # A few lists of another length are slips. If there are many, the numbers are tags.
    return width if (lengths != width).sum() <= max(MAX_STRAY_SHARE * len(lengths), 1) else None


def _numbers(values: pl.Series) -> pl.Series:
    """Under either decimal mark. True and false are categories unless they stand among numbers."""
    numbers = cells.plain_numbers(values)
    if not numbers.has_nulls() or values.str.contains(_WORDY).all():
        return numbers
    for mark in ".,":
        numbers = numbers.fill_null(cells.written_numbers(values, mark))
    return numbers


def _guess_numeric(name: str, values: pl.Series, numbers: pl.Series, *, is_label: bool) -> Guess:
    words = values.filter(numbers.is_null())
    if values.str.extract(cells.CURRENCY, 0).drop_nulls().n_unique() > 1:
        note = f"{shown(name)} has amounts in several currencies, so it is text"
        note += f" ({override(name, 'number')} drops the signs)."
        return Guess(Column(name, "category" if is_label else "text"), note)
    if values.str.contains(_LEADING_ZERO).any() and not values.str.contains(r"[.,]\d").any():
        return _category(name, values)
    if values.str.contains(_LONG_DIGITS).sum() >= MIN_LONG_ID_SHARE * len(values):
        return _category(name, values)
    is_whole = bool((numbers == numbers.floor()).all())
    if len(words) > max(MAX_STRAY_SHARE * len(values), 1):
        is_scale = is_whole and numbers.n_unique() <= MAX_SCALE_LEVELS
        if is_scale or words.n_unique() > MAX_STRAY_WORDS:
            note = f"{shown(name)} mixes numbers with words such as {shown(words[0])}"
            return _category(name, values, f"{note}, so it is a category.")
    if is_whole and is_label and (_CODE_NAME.search(name) or _CLASS_NAME.search(name)):
        note = f"{shown(name)} is named like a code, so its values are classes"
        return _category(name, values, f"{note} (--task regression changes that).")
    if is_whole and _CODE_NAME.search(name):
        note = f"{shown(name)} is named like a code, so it is a category"
        return _category(name, values, f"{note} ({override(name, 'number')} changes that).")
    reason = "it numbers the rows" if is_whole and _numbers_the_rows(name, values, numbers) else ""
    note = ""
    if _is_named_like_a_time(name) and numbers.is_between(*SPREADSHEET_DAYS).all():
        note = f"{shown(name)} is read as numbers. If it is spreadsheet days, save it as dates."
    return Guess(Column(name, "number"), note, reason)


def _numbers_the_rows(name: str, values: pl.Series, numbers: pl.Series) -> bool:
    steps = numbers.diff().drop_nulls()
    counts_up = (steps == 1).sum() >= MIN_IDENTIFIER_SHARE * len(steps)
    if _INDEX_NAME.fullmatch(name):  # It may start again in each file, or have gaps.
        return (counts_up and len(values) >= MIN_IDENTIFIER_ROWS) or is_near_unique(values)
    return counts_up and is_near_unique(values)


def _category(name: str, text: pl.Series, note: str = "") -> Guess:
    reason = "nearly every row has its own value" if is_near_unique(text) else ""
    return Guess(Column(name, "category"), note, reason)
