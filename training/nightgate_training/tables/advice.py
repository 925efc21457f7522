"""Explains a cell that cannot be read. The advice never suggests throwing good data away."""

import shlex

import polars as pl

from nightgate_core.data.schema import Column
from nightgate_core.printable import shown
from nightgate_training.tables import cells
from nightgate_training.tables.inference import MAX_STRAY_WORDS, override
from nightgate_training.tables.source import skip_advice

_MAX_WORD_LENGTH = 30


def explain_unreadable(column: Column, faulty: pl.Series, rows: int, *, may_retype: bool) -> str:
    """`faulty` is the column's unreadable cells in a chunk of `rows` rows.

    `may_retype` says whether `--type` has any effect. It has none if a model fixes the types.
    """
    text = cells.as_text(faulty, ())
    value = text[0]
    is_number = bool(text.head(1).cast(pl.Float64, strict=False).count())
    wanted = f"list of {column.width} numbers" if column.width else column.kind
    if wanted == "number" and is_number:
        wanted = "finite number that float32 can hold, under this file's decimal mark"
    advice = [f"{shown(value)} is not a {wanted}."]
    if wanted == "date" and is_number:
        advice.append("If it counts days, as a spreadsheet does, save the column as dates.")
    if may_retype and not column.width and not (is_number and column.kind == "number"):
        kind, held = ("number", "numbers") if is_number else ("category", "codes or text")
        advice.append(f"If the column holds {held}, pass {override(column.name, kind)}.")
    if _may_stand_for_missing(value, text):
        advice.append(f"If it means a missing value, pass --missing={shlex.quote(value)}.")
    advice.append("Otherwise correct it." if len(advice) > 1 else "Correct it.")
    return " ".join([*advice, skip_advice(len(faulty), rows)])


def _may_stand_for_missing(value: str, faulty: pl.Series) -> bool:
    """Text with digits, or one of many different words, is data. `#DIV/0!` is not."""
    is_word = value.isprintable() and (value.endswith("!") or not any(map(str.isdecimal, value)))
    return is_word and len(value) <= _MAX_WORD_LENGTH and faulty.n_unique() <= MAX_STRAY_WORDS
