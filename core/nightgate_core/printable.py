"""Puts users' names and cells into messages, where none may start a line or drive a terminal."""

import itertools
from collections.abc import Callable, Collection


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shown(value: object) -> str:
    """A cell in a message: quoted, with control characters escaped, and short."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: Collection[str], limit: int = 30, show: Callable[[str], str] = shown) -> str:
    """The first few names for a message, and how many more there are."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(show, itertools.islice(names, limit))) + more
