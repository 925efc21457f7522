"""What a cell's text means: whether it is missing, and which category or moment it stands for.

This is the one definition. The table reader and the trainer call it, and an export's graph is
built from its patterns and tables. The server and the client only turn typed values into text,
and leave the meaning to the graph, so a row gets one answer however it arrives.
"""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

# These are missing in every column.
MISSING_SPELLINGS = (
    *("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "\\N"),
    *("NaN", "nan", "NAN", "NaT", "null", "NULL", "Null"),
)
# Databases write these for a date that is not set.
MISSING_DATE_SPELLINGS = ("0", "0.0", "00000000", "0000-00-00", "0000-00-00 00:00:00")

# These words are true or false in any column. The others can be codes, such as F for female.
FLAG_WORDS = {"true": True, "yes": True, "false": False, "no": False}
FLAGS = FLAG_WORDS | {"t": True, "y": True, "1": True, "f": False, "n": False, "0": False}
# Flags with a few more answers, such as "unknown". Among more, `1` and `T` are unrelated codes.
_MAX_FLAG_CATEGORIES = 6

# Python, Polars and TensorFlow must read each of these patterns alike.
_SPACE = "[\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]"
PADDING_PATTERN = f"^{_SPACE}+|{_SPACE}+$"
# Replacing a match by its groups strips padding, and the zeros that do not change a number.
KEY_PATTERN = rf"^{_SPACE}*(-?)0*([0-9]+)(?:(\.[0-9]*[1-9])0*|\.0*)?{_SPACE}*$|{PADDING_PATTERN}"
KEY_REPLACEMENT = r"\1\2\3"
# With 8 or 14 digits, a number is a date in ISO 8601's basic form instead.
UNIX_TIME_PATTERN = r"-?(?:(?:[0-9]{9,13}|[0-9]{15,19})(?:\.[0-9]+)?|[0-9]\.[0-9]+e\+?1[5-8])"
# A Unix time counts seconds below the first limit, then milli-, micro- and nanoseconds. Each unit
# then covers the years 1973 to 5138.
UNIX_UNIT_LIMITS = (1e11, 1e14, 1e17)
UNIX_UNITS_A_SECOND = (1.0, 1e3, 1e6, 1e9)
UNIX_ROUNDING_SECONDS = 1e-5  # A float's rounding must not turn midnight into the day before.

MAX_EXACT_FLOAT = 2**53  # From here on, a float64 cannot tell neighbouring ids apart.
MAX_EXACT_FLOAT32 = 2**24
LOST_DIGITS_ADVICE = "an id that lost digits when it became a float. Keep ids as integers or text."
UNKNOWN = -1  # The place of a category that is not in a vocabulary.

_KEY = re.compile(KEY_PATTERN)
_ZERO_FRACTION = re.compile(r"(-?[0-9]+)\.0+")
_CODE = re.compile(r".{0,2}|\S*[0-9]\S*", re.DOTALL)
_MAX_KEYED_LENGTH = 1000  # Python's patterns take quadratic time on long runs of spaces or zeros.


def category_key(text: str) -> str:
    """What is left without padding, letter case and needless zeros: `7` for ` 007.0`."""
    if len(text) > _MAX_KEYED_LENGTH:
        return text.strip().lower()
    # Most text is no number and has no padding, and this test is quicker than the pattern.
    if text[:1].isalpha() and not text[-1].isspace():
        return text.lower()
    return _KEY.sub(KEY_REPLACEMENT, text).lower()


def category_identity(spelling: str, *, among_flags: bool = False) -> str:
    """A name shared by the spellings that training takes for one category.

    `Oslo` is `OSLO`, and `7` is `7.0`. Codes that one column writes in two ways stay apart, as
    `aa` and `Aa`, `x1` and `X1`, or `7` and `007` may well differ.
    """
    if "." in spelling and (whole := _ZERO_FRACTION.fullmatch(spelling)):
        spelling = whole[1]
    lower = spelling.lower()
    if (truth := (FLAGS if among_flags else FLAG_WORDS).get(lower)) is not None:
        return "true" if truth else "false"
    return spelling if lower == spelling or _CODE.fullmatch(spelling) else lower


def are_flags(spellings: Iterable[str]) -> bool:
    """Whether a column holds true and false, and nothing else."""
    truths = set()
    for spelling in filter(None, spellings):
        if (truth := _truth(spelling)) is None:
            return False
        truths.add(truth)
    return len(truths) == 2


class Spellings:
    """Finds the category of a vocabulary that a text stands for.

    The text as it is comes first, then without its padding, and then its `category_key`.
    `places` answers all three, with an index into the categories.
    """

    def __init__(self, categories: Sequence[str], missing_words: Collection[str] = ()) -> None:
        """The commonest category comes first, and "" is the category of missing values."""
        exact = {category: place for place, category in enumerate(categories)}
        # `NA` is a category only among codes. With no other gap in the table, it may mean one.
        missing = exact.get("", exact.get("NA", UNKNOWN))
        for word in ("", *missing_words):
            exact.setdefault(word, missing)
        self.places = dict(exact)
        # Whether two categories differ only in case or zeros, so that the key alone would not do.
        self.needs_exact_match = False
        for spelling, place in exact.items():
            if self.places.setdefault(category_key(spelling), place) != place:
                self.needs_exact_match = True
            if not spelling.isascii():
                decomposed = unicodedata.normalize("NFD", spelling)
                for other in (decomposed, *map(category_key, (decomposed, spelling.upper()))):
                    self.places.setdefault(other, place)
        self._add_flags([category for category in categories if category], exact)

    def place(self, text: str) -> int:
        for form in (text, text.strip(), category_key(text)):
            if form in self.places:
                return self.places[form]
        return UNKNOWN

    def _add_flags(self, categories: Sequence[str], places: dict[str, int]) -> None:
        """In a column of flags, every spelling of true finds the table's own."""
        if len(categories) > _MAX_FLAG_CATEGORIES:
            flags, truths = FLAG_WORDS, [FLAG_WORDS.get(name.lower()) for name in categories]
        else:
            truths = list(map(_truth, categories))
            flags = FLAGS if None not in truths or {True, False} <= set(truths) else FLAG_WORDS
        for category, truth in zip(categories, truths, strict=True):
            if truth is not None and category_key(category) in flags:
                for word in (word for word, meaning in flags.items() if meaning is truth):
                    self.places.setdefault(word, places[category])


def _truth(spelling: str) -> bool | None:
    return FLAGS.get(spelling.lower().removesuffix(".0"))


def missing_spellings(codes: Iterable[str]) -> tuple[str, ...]:
    """The usual spellings and the user's own. A number such as -999 also stands for -999.0."""
    return tuple(dict.fromkeys((*MISSING_SPELLINGS, *code_spellings(codes))))


def code_spellings(codes: Iterable[str]) -> list[str]:
    spellings = []
    for code in map(str.strip, codes):
        spellings.append(code)
        if re.fullmatch(r"-?(0|[1-9][0-9]*)(\.0*)?", code):
            spellings += [whole := code.partition(".")[0], f"{whole}.0"]
    return spellings


def missing_numbers(words: Iterable[str]) -> list[float]:
    """The words that are numbers. They are compared as float32, which is what a model takes."""
    numbers = set()
    for word in words:
        try:
            numbers.add(float(word.replace(",", ".") if re.search(r",\d\d?$", word) else word))
        except ValueError:
            continue
    return sorted(filter(math.isfinite, numbers))
