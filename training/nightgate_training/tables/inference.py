"""Decides what each column holds, from a sample of its cells."""

import re
import shlex
from dataclasses import dataclass

import polars as pl

from nightgate_core.data.schema import Column
from nightgate_training.tables import cells, dates
from nightgate_training.tables.source import shown

MIN_IDENTIFIER_ROWS = 20  # In fewer rows, any column can be all different.
MIN_IDENTIFIER_SHARE = 0.98  # Of distinct values. It leaves room for a few duplicated rows.
MAX_STRAY_SHARE = 0.05
MAX_STRAY_WORDS = 3
MAX_SCALE_LEVELS = 20  # A scale such as 1, 2, 3, "4+" has few levels, and its words recur.

_CODE_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|key|code|zip|zipcode|postcode))$|[a-z](Id|ID)$")
_CODE = r"^(0\d+|\d{16,})$"  # A leading zero, or more digits than a float holds.
_WORDY = r"^\D*$|\p{L}\p{L}"  # Spares plain text the slower search for written numbers.
_NUMBER_WITH_UNIT = r"^-?\d[\d.,]*( ?%| [\p{L}°][\p{L}/²³]{0,3})$"


@dataclass(frozen=True)
class InferredColumns:
    columns: tuple[Column, ...]  # The model's inputs, in the table's order.
    labels: tuple[Column, ...]  # A label of numbers can also be read as a category, for classes.
    notes: tuple[str, ...]  # What was left out and why, and what the user should look at.


@dataclass(frozen=True)
class Guess:
    column: Column
    note: str = ""
    left_out_as: str = ""  # Why it would be of no use to a model.


def guess(name: str, text: pl.Series, *, is_label: bool = False) -> Guess:
    """`text` is the column's sampled cells that are not missing."""
    values = cells.as_value_text(text, ()).drop_nulls()
    if text.is_empty():
        return Guess(Column(name, "number"), left_out_as="it is empty")
    if width := _vector_width(values):
        return Guess(Column(name, "number", width))
    numbers = _numbers(values)
    if numbers.count() * 2 > len(values) or (numbers.count() and len(values) == 2):
        return _guess_numeric(name, values, numbers, is_label=is_label)
    head = values.head(1000)
    if max(dates.as_dates(head, order).count() for order in ("dmy", "mdy")) * 2 > len(head):
        return Guess(Column(name, "date"), _date_note(name, head))
    if values.str.contains(_NUMBER_WITH_UNIT).sum() * 2 > len(values):
        note = f"{shown(name)} has units in its cells, such as {shown(values[0])}, so it is text."
        return _category(name, text, f"{note} Remove them to have it read as numbers.")
    return _category(name, text)


def _date_note(name: str, text: pl.Series) -> str:
    """Other spellings are understood in files alone."""
    others = text.filter(~text.str.contains(r"^\d{4}-\d\d-\d\d"))
    if others.is_empty():
        return ""
    return (
        f"{shown(name)} has dates such as {shown(others[0])}. "
        "Requests to a server must spell them as 2024-01-31 or 2024-01-31T09:30:00."
    )


def _vector_width(values: pl.Series) -> int | None:
    if values.str.starts_with("[").sum() * 2 <= len(values):
        return None
    lengths = cells.as_lists(values, cells.MISSING_SPELLINGS)[0].list.len().drop_nulls()
    return int(lengths.mode().max()) if len(lengths) * 2 > len(values) else None  # type: ignore[arg-type]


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
        return _category(name, values, f"{note} ({override(name, 'number')} drops the signs).")
    if values.str.contains(_CODE).any() and not values.str.contains(r"[.,]\d").any():
        return _category(name, values)
    is_whole = bool((numbers == numbers.floor()).all())
    is_code = is_whole and not is_label and bool(_CODE_NAME.search(name))
    if len(words) > max(MAX_STRAY_SHARE * len(values), 1):
        is_scale = is_whole and numbers.n_unique() <= MAX_SCALE_LEVELS
        if is_scale or words.n_unique() > MAX_STRAY_WORDS:
            note = f"{shown(name)} mixes numbers with words such as {shown(words[0])}"
            return _category(name, values, f"{note}, so it is a category.")
    if is_code:
        note = f"{shown(name)} is named like a code, so it is a category"
        return _category(name, values, f"{note} ({override(name, 'number')} changes that).")
    steps = numbers.diff().drop_nulls()
    is_counter = len(values) >= MIN_IDENTIFIER_ROWS and (
        (steps == 1).sum() >= MIN_IDENTIFIER_SHARE * len(steps)
        or (name == "column_1" and is_whole and _is_near_unique(values))  # pandas's index.
    )
    is_counter = is_counter and (_is_near_unique(values) or name == "column_1")
    return Guess(Column(name, "number"), left_out_as="it numbers the rows" if is_counter else "")


def _category(name: str, text: pl.Series, note: str = "") -> Guess:
    reason = "nearly every row has its own value" if _is_near_unique(text) else ""
    return Guess(Column(name, "category"), note, reason)


def _is_near_unique(text: pl.Series) -> bool:
    return len(text) >= MIN_IDENTIFIER_ROWS and text.n_unique() >= MIN_IDENTIFIER_SHARE * len(text)


def override(name: str, kind: str) -> str:
    return f"--type {shlex.quote(f'{name}={kind}') if name.isprintable() else f'COL={kind}'}"
