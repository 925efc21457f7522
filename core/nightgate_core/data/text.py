"""The patterns that find a text's words and its amount, in the trainer and in its exports.

Polars and TensorFlow must read each of them alike. So they list their characters, since classes
such as `\\w` differ between the two, and between versions of Unicode.
"""

MAX_CHARACTERS = 2000  # The rest of a text is not read.

# Each is a word by itself: Thai, symbols, kana, Chinese characters and emoji.
WORD_CHARACTERS = "\u0e00-\u0e7f\u2600-\u27bf\u3040-\u30ff\u3400-\u9fff\U0001f300-\U0001faff"
LONE_WORD_PATTERN = f"([{WORD_CHARACTERS}])"
# Spaces and punctuation, but for `#$%+_`, which tell `C#` from `C++` and `5%` from `$5`.
_SEPARATORS = (
    r"""\x00-\x22\x26-\x2a\x2c-\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\xa1\xab\xb7\xbb\xbf"""
    "\u060c\u061f\u0964\u1680\u2000-\u206f\u3000-\u303f\ufe00-\ufe0f\uff01-\uff0f\uff1a-\uff20"
)
# A unit or a currency may stand before the number. Its digits may be grouped.
_AMOUNT = r"^[^0-9-]{0,4}(-?)[^0-9]{0,4}([0-9]{1,18}(?:[.,][0-9]{1,18}){0,6})"
AMOUNT_PATTERN = rf"(?s){_AMOUNT}.*$|^.*$"  # Replacing it by its groups leaves the amount or "".
PLAIN_NUMBER_PATTERN = r"-?[0-9]{1,30}(?:\.[0-9]+)?"


def separator_pattern(*, has_amount: bool) -> str:
    """Beside an amount, the words are only its unit."""
    return f"[{_SEPARATORS}{'0-9' if has_amount else ''}]+"


def amount_replacements(decimal_mark: str) -> list[tuple[str, str]]:
    """What to replace in an amount's digits, in this order, to leave a plain number."""
    return [(",", "")] if decimal_mark == "." else [(r"\.", ""), (",", ".")]
