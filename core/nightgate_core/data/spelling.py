"""Matches a JSON number or boolean to a category, however the table spelled it: 7 to "007"."""

from collections.abc import Iterable
from decimal import Decimal, InvalidOperation

_MAX_DIGITS = 40


def plain_spelling(value: str | float | bool) -> str | None:
    """The one spelling that equal numbers or booleans share. None for any other text."""
    text = str(value).strip().lower()
    if text in ("true", "false"):
        return text
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    if not number.is_finite() or abs(number.adjusted()) > _MAX_DIGITS:
        return None
    digits = f"{number:f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def unusual_spellings(vocabulary: Iterable[str]) -> dict[str, str]:
    """Plain spelling to category, for the categories that are not spelled plainly."""
    categories = list(vocabulary)
    known = set(categories)
    pairs = ((plain_spelling(category), category) for category in reversed(categories))
    return {plain: category for plain, category in pairs if plain and plain not in known}
