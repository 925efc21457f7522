"""Tells a column of text from a column of categories.

A category is learned as a whole. Text is learned by its parts, which suits sentences, lists of tags
and numbers with units.
"""

import polars as pl

from nightgate_core.data.text import WORD_CHARACTERS
from nightgate_core.personal import is_personal_column

_SAMPLED_VALUES = 2000
_FEW_VALUES = 20  # So few are best learned one by one, however they are written.
_MIN_PROSE_WORDS = 2.5  # On average. A name or a place has fewer.
# A phrase that recurs in this many rows, as a product's name does, is a category unless it is long.
_MIN_CATEGORY_ROWS, _MAX_CATEGORY_WORDS = 10, 8
_MAX_PERSONAL_WORDS = 6  # Under a name such as `full_name` or `address`, fewer identify someone.
_MAX_UNITS = 10
_NUMBER = r"^[<>~]?[-+\u2212]?\.?\d(?:[\d.,']| \d)*"
_UNIT_APART = rf"{_NUMBER}(?: ?%| [\p{{L}}°][\p{{L}}/²³. ]{{0,11}})$"
# A longer run of digits before a letter is an id with a check letter.
_UNIT_JOINED = r"^-?[\d.,]{1,7}[\p{L}°][\p{L}/²³]{0,3}$"
_TAG = r"""[^\[\]{}|;,"'\s](?:[^\[\]{}|;,"']*[^\[\]{}|;,"'\s])?"""


def is_text(name: str, cells: pl.Series) -> bool:
    """`cells` are a sample of the column, with none missing."""
    distinct = cells.unique(maintain_order=True)
    values = distinct.head(_SAMPLED_VALUES)
    if _have_units(cells.head(_SAMPLED_VALUES), is_varied=len(values) > _FEW_VALUES):
        return True
    if values.str.contains(r"^\[.*\]$").sum() * 2 > len(values):
        return True
    return len(values) > _FEW_VALUES and (
        _are_tags(values) or _are_prose(name, values, len(cells) / len(distinct))
    )


def _have_units(cells: pl.Series, *, is_varied: bool) -> bool:
    """With no space, as in `12A`, a few values are more likely to be codes."""
    pattern = f"{_UNIT_APART}|{_UNIT_JOINED}" if is_varied else _UNIT_APART
    units = cells.filter(cells.str.contains(pattern)).str.replace(f"{_NUMBER} ?", "")
    return len(units) * 2 > len(cells) and units.n_unique() <= _MAX_UNITS


def _are_tags(values: pl.Series) -> bool:
    """Tags recur in many lists, while the parts of `Oslo, Norway` outnumber such values."""
    tags = values.str.extract_all(_TAG)
    has_lists = (tags.list.len() > 1).sum() * 2 > len(values)
    return has_lists and tags.explode().n_unique() < len(values)


def _are_prose(name: str, values: pl.Series, rows_a_value: float) -> bool:
    """Only words of letters count, so that a telephone or account number is no phrase."""
    lone = f"[{WORD_CHARACTERS}]"
    spaced = values.str.replace_all(lone, " ").str.count_matches(r"\S*\p{L}\S*")
    # In Chinese and Japanese, a word has about two characters.
    words = float((spaced + values.str.count_matches(lone) / 2).sum()) / len(values)
    if rows_a_value >= _MIN_CATEGORY_ROWS:
        return words >= _MAX_CATEGORY_WORDS
    return words >= (_MAX_PERSONAL_WORDS if is_personal_column(name) else _MIN_PROSE_WORDS)
