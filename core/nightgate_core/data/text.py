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
    r"""\x00-\x22\x26-\x2a\x2c-\x2f\x3a\x3b\x3d\x3f\x40\x5b-\x5e\x60\x7b-\xa1\xab\xb7\xbb\xbf"""
    "\u060c\u061f\u0964\u1680\u2000-\u206f\u3000-\u303f\ufe00-\ufe0f\uff01-\uff0f\uff1a-\uff20"
)
_MINUS = "\u2212"
_SPACED_GROUPS = "[ '\xa0\u2019\u202f]"  # As in 1 200 and 1'200.
_DIGITS = rf"\.?[0-9]{{1,18}}(?:[.,][0-9]{{1,18}}|{_SPACED_GROUPS}[0-9]{{3}}){{0,6}}"
# A unit or a currency may stand before the number. The groups are its sign and its digits.
_AMOUNT = rf"^[^0-9{_MINUS}-]{{0,4}}?(?:([{_MINUS}-])[^0-9.]{{0,4}})?({_DIGITS})"
AMOUNT_PATTERN = rf"(?s){_AMOUNT}.*$|^.*$"  # Replacing it by its groups leaves the amount or "".
PLAIN_NUMBER_PATTERN = r"-?(?:[0-9]{1,30}(?:\.[0-9]+)?|\.[0-9]+)"


def separator_pattern(*, has_amount: bool) -> str:
    """Beside an amount, the words are only its unit and a sign such as `<`."""
    return f"[{_SEPARATORS}{f'0-9{_MINUS}' if has_amount else '<>'}]+"


def amount_replacements(decimal_mark: str) -> list[tuple[str, str]]:
    """What to replace in an amount's digits, in this order, to leave a plain number."""
    marks = [(",", "")] if decimal_mark == "." else [(r"\.", ""), (",", ".")]
    return [(_MINUS, "-"), (_SPACED_GROUPS, ""), *marks]
