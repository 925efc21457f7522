"""Overlaps making the items of an iterator with using them."""

from collections.abc import Iterator
from concurrent.futures import Executor
from typing import TypeVar

T = TypeVar("T")


def ahead(items: Iterator[T], threads: Executor) -> Iterator[T]:
    """One of the `threads` makes the next item while the caller works on this one."""
    coming = threads.submit(next, items, None)
    while (item := coming.result()) is not None:
        coming = threads.submit(next, items, None)
        yield item
