"""Keeps what looks like personal data out of logs, webhooks, pages and made-up rows.

No rule can know who a value is about. So a table's value is shown only if it is plainly harmless,
and sentences, which should quote no values anyway, lose whatever has a telltale form.
"""

import functools
import hashlib
import re
from collections.abc import Collection
from typing import Any

_TELLTALE = re.compile(
    r"(?<![\w.%+-])[\w.%+-]{1,64}@(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,24}"  # An email address.
    r"|(?<![\w.+])\+\d(?:[ .()-]{0,2}\d){7,14}\b"  # An international telephone number.
    r"|(?<![\w.-])(?:\(\d{3}\) ?|\d{3}-)\d{3}-\d{4}\b"  # A North American one.
    r"|(?<![\w.-])\d{3}-\d{2}-\d{4}\b"  # A Social Security number.
    r"|(?<![\w.-])\d{4}(?:[ -]\d{4}){3}\b"  # A payment card.
)
# One short word or a few, such as "basic", "two year" or "DSL-2", or else an ISO date.
_LABEL = re.compile(r"[\w +&/<>=%$()-]{0,24}|-?\d{1,4}\.\d{1,4}|\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]*)?")
_QUOTATION = re.compile(
    r"""(?P<column>[Cc]olumn )?(?<!\w)(?P<quoted>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_MAX_LABEL_DIGITS = 4  # A postcode has five, and telephone and account numbers have more.
_PERSONAL_WORDS = {
    *("name", "firstname", "lastname", "surname", "fullname", "username", "nickname", "login"),
    *("email", "mail", "phone", "telephone", "tel", "mobile", "msisdn", "contact", "ip", "imei"),
    *("address", "addr", "street", "zip", "zipcode", "postcode", "postal", "lat", "lon", "lng"),
    *("latitude", "longitude", "ssn", "passport", "iban", "birth", "birthday", "birthdate", "dob"),
    *("id", "uid", "uuid", "userid", "password", "token", "secret", "salary"),
}
# These name a person only at the end: "sales_agent" does, and "customer_type" does not.
_PEOPLE = {
    *("user", "customer", "client", "agent", "owner", "rep", "employee", "manager", "patient"),
    *("doctor", "driver", "author", "assignee", "member", "person", "seller", "buyer", "by"),
}
_PERSONAL_SHARE = 0.25  # In a column with this many odd values, the rest are not trusted either.


def is_personal_column(name: str) -> bool:
    """Whether its name says that it identifies somebody."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    return bool(words) and (not _PERSONAL_WORDS.isdisjoint(words) or words[-1] in _PEOPLE)


def harmless_values(column: str, values: Collection[str]) -> list[str]:
    """Those of a text column's values that may be shown."""
    harmless = [] if is_personal_column(column) else list(filter(_is_label, values))
    return harmless if len(harmless) > (1 - _PERSONAL_SHARE) * len(values) else []


def harmless_number(column: str, value: float) -> float:
    """A number that could identify somebody keeps only its first two digits."""
    if abs(value) < 1e6 and not is_personal_column(column):
        return value
    return float(re.sub(r"(?<=\.\d)\d+", "", f"{value:e}"))


def _is_label(value: str) -> bool:
    if not _LABEL.fullmatch(value):
        return False
    capitalised = sum(word[:1].isupper() and len(word) > 1 for word in re.split("[ _]", value))
    digits = sum(map(str.isdigit, value))
    return bool(_DATE.match(value)) or (capitalised < 2 and digits <= _MAX_LABEL_DIGITS)


def without_quoted_values(text: str, names: Collection[str]) -> str:
    """Blanks each quotation in an error, unless it is one of `names` or is called a column."""
    kept = set(map(repr, names))
    return _QUOTATION.sub(
        lambda found: found[0] if found["column"] or found["quoted"] in kept else "'...'", text
    )


def has_telltale(text: str) -> bool:
    return _TELLTALE.search(text) is not None


def masked(content: Any) -> Any:
    """A copy of a string, or of nested lists and dicts, with each telltale value replaced."""
    if isinstance(content, str):
        return _TELLTALE.sub(lambda found: _stand_in(found[0]), content)
    if isinstance(content, dict):
        return {masked(key): masked(value) for key, value in content.items()}
    return list(map(masked, content)) if isinstance(content, list | tuple) else content


@functools.lru_cache(maxsize=1024)
def _stand_in(value: str) -> str:
    """Its few digits keep two classes apart in a report, and are too few to find anyone by."""
    return f"hidden-{hashlib.sha256(value.encode(errors='replace')).hexdigest()[:4]}"
