"""Writes a number or a boolean as text, in the one way that equal values share."""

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
