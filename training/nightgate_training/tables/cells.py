"""Converts raw cells to text, numbers and vectors.

A cell that cannot be read becomes null here. The caller tells those from the missing ones.
"""

from collections.abc import Sequence

import polars as pl

from nightgate_core.data.values import FLAG_WORDS

# These can be real categories, so they are missing only among numbers and dates.
MISSING_NUMBER_SPELLINGS = ("none", "na", "n/a", "n.a.", "nil", "-nan", "missing", "-", "--", ".")

MAX_NUMBER = 3.4028234e38  # Models take float32.
CURRENCY = r"\p{Sc}"
_TRUTHS = {word: str(int(truth)) for word, truth in FLAG_WORDS.items()}
_OTHER_MARK = {".": ",", ",": "."}


def as_text(cells: pl.Series, missing: Sequence[str]) -> pl.Series:
    """Stripped, in one Unicode form, and null where missing."""
    text = _spelled(cells).str.strip_chars()
    if text.str.len_bytes().sum() != text.str.len_chars().sum():
        text = text.str.normalize("NFC")
    return without(text, text.is_in(missing))


def as_value_text(cells: pl.Series, missing: Sequence[str]) -> pl.Series:
    """The text of cells that should be numbers or dates."""
    text = as_text(cells, missing)
    return without(text, text.str.to_lowercase().is_in(MISSING_NUMBER_SPELLINGS))


def without(cells: pl.Series, unwanted: pl.Series) -> pl.Series:
    """The cells, with null in place of the unwanted ones."""
    if not unwanted.any():
        return cells
    return pl.select(pl.when(~unwanted).then(cells)).to_series().alias(cells.name)


def _spelled(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_float():  # A code or a class that was stored as 7.0 is "7".
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if isinstance(cells.dtype, pl.List | pl.Array):
        if cells.dtype.inner.is_nested():
            raise pl.exceptions.InvalidOperationError("lists of lists are not supported")
        items = cells.cast(pl.List(pl.String)).list.eval(pl.element().fill_null("null"))
        return "[" + items.list.join(",") + "]"
    if isinstance(cells.dtype, pl.Struct):
        return without(cells.struct.json_encode(), cells.is_null())
    if isinstance(cells.dtype, pl.Duration):
        return _spelled(cells.dt.total_seconds(fractional=True))
    return cells.cast(pl.String)


def plain_numbers(cells: pl.Series) -> pl.Series:
    """The cells that are stored as numbers, or written as a program would write them."""
    numbers = cells.cast(pl.Float64, strict=False)
    return without(numbers, ~(numbers.abs() <= MAX_NUMBER))


def written_numbers(text: pl.Series, mark: str) -> pl.Series:
    """Numbers as people write them, with `mark` before the decimals."""
    text = text.str.normalize("NFKC").str.replace("\u2212", "-", literal=True)
    text = text.str.to_lowercase().replace(_TRUTHS)
    text = text.str.replace(rf"^([-+(]?){CURRENCY} ?| ?{CURRENCY}$", "${1}")
    # Accountants write a loss in brackets, or with the sign last. `2-` alone may be a grade, and a
    # column with nothing but `(212)` holds codes.
    bracketed = r"\d[\d.,' ]*" if not text.str.starts_with("(").all() else r"\d[\d.,' ]*[.,]\d+"
    text = text.str.replace(rf"^\(({bracketed})\)$|^(\d[\d.,' ]*[.,]\d+)-$", "-${1}${2}")
    group = f"[{_OTHER_MARK[mark]} '\u2019]"
    # In India, groups above the first thousand have two digits.
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    valid = text.str.contains(rf"^[-+]?(?:{grouped}|\d*)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?$")
    digits = text.str.replace_all(group, "").str.replace(",", ".", literal=True)
    return plain_numbers(without(digits, ~valid))


def decimal_votes(text: pl.Series) -> int:
    """Above zero if more cells need a decimal point than need a decimal comma."""
    marked = text.filter(text.str.contains("[.,]"))
    return written_numbers(marked, ".").count() - written_numbers(marked, ",").count()


def as_lists(cells: pl.Series, missing: Sequence[str]) -> tuple[pl.Series, pl.Series]:
    """Lists of numbers, and which cells are present. Text must look like `[1, 2.5]`."""
    if isinstance(cells.dtype, pl.List | pl.Array) and cells.dtype.inner.is_numeric():
        return cells.cast(pl.List(pl.Float64)), cells.is_not_null()
    text = as_value_text(cells, [*missing, "[]"])
    items = text.str.extract(r"^\[(.*)\]$").str.split(",")
    item = pl.element().str.strip_chars().replace(list(missing), ["nan"] * len(missing))
    lists = items.list.eval(item.cast(pl.Float64, strict=False))
    return without(lists, lists.list.drop_nulls().list.len() < lists.list.len()), text.is_not_null()
