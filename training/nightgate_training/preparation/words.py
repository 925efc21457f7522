"""Learns which words of a text column to embed, and finds them and its amount in each row."""

import numpy as np
import polars as pl

from nightgate_core.data import text as patterns
from nightgate_core.data.tensors import Array
from nightgate_training.features.encoding import Text
from nightgate_training.tables.cells import decimal_votes

MAX_WORDS = 10_000  # Every training step updates each word's embedding.
MAX_SLOTS = 128
# A word must be in this many different texts, or rows. A rarer one may name someone.
_MIN_WORD_TEXTS, _MIN_WORD_ROWS = 3, 20
_WHOLE_SHARE = 0.99  # The slots hold every known word of this share of the rows.
_MAX_UNIT_CHARACTERS = 12


def learn_text(cells: pl.Series, first_word: int, decimal_mark: str | None = None) -> Text:
    """`cells` are a sample of the training rows, with "" for missing. The mark is the user's."""
    mark = _decimal_mark(cells.filter(cells != ""))
    mark = mark and (decimal_mark or mark)
    words = _words(cells, has_amount=mark is not None)
    uses = pl.DataFrame({"word": words.list.unique(), "is_new": cells.is_first_distinct()})
    counts = uses.explode("word").drop_nulls().group_by("word").agg(pl.len(), pl.sum("is_new"))
    counts = counts.filter(
        (pl.col("is_new") >= _MIN_WORD_TEXTS) | (pl.col("len") >= _MIN_WORD_ROWS)
    )
    known = counts.sort("len", "word", descending=[True, False])["word"].head(MAX_WORDS)
    lengths = words.list.eval(pl.element().is_in(known.implode())).list.sum().to_numpy()
    slots = np.quantile(lengths[lengths > 0], _WHOLE_SHARE) if lengths.any() else 1
    return Text(first_word, tuple(known), min(int(np.ceil(slots)), MAX_SLOTS), mark)


def find_words(cells: pl.Series, text: Text) -> Array:
    """As [rows, slots]."""
    words = _words(cells, has_amount=text.decimal_mark is not None).alias("word")
    place = pl.col("word").cast(pl.Enum(text.words), strict=False).to_physical()
    found = words.to_frame().with_row_index().explode("word").with_columns(place).drop_nulls()
    rows, places = (column.to_numpy().astype(np.int64) for column in found)
    slots = np.arange(len(rows)) - rows.searchsorted(rows)
    table, fits = np.zeros((len(cells), text.slots), np.float32), slots < text.slots
    table[rows[fits], slots[fits]] = text.first_word + places[fits]
    return table


def find_amounts(cells: pl.Series, decimal_mark: str) -> Array:
    """NaN where a text has none."""
    digits = _amount_digits(cells)
    for pattern, replacement in patterns.amount_replacements(decimal_mark):
        digits = digits.str.replace_all(pattern, replacement)
    return digits.str.extract(f"^({patterns.PLAIN_NUMBER_PATTERN})$").cast(pl.Float32).to_numpy()


def _amount_digits(cells: pl.Series) -> pl.Series:
    return cells.str.replace(patterns.AMOUNT_PATTERN, "${1}${2}")


def _words(cells: pl.Series, *, has_amount: bool) -> pl.Series:
    spaced = cells.str.to_lowercase().str.replace_all(patterns.LONE_WORD_PATTERN, " ${1} ")
    spaced = spaced.str.replace_all(patterns.separator_pattern(has_amount=has_amount), " ")
    return spaced.str.extract_all("[^ ]+")


def _decimal_mark(cells: pl.Series) -> str | None:
    """None unless most of the cells are one amount and at most a unit."""
    digits = _amount_digits(cells)
    rest = cells.str.replace(r"[0-9](?:[0-9.,']|\s[0-9])*", "")
    is_amount = (digits != "") & ~rest.str.contains(r"[0-9].|^\[|[|;]")
    is_amount &= rest.str.len_chars() <= _MAX_UNIT_CHARACTERS + 1
    if is_amount.sum() * 2 <= len(cells):
        return None
    return "," if decimal_votes(digits) < 0 else "."
