"""Lets the master read the models' stores before it forks.

A bucket's client has threads, and would hang in every process that was forked after its first use.
"""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

A = TypeVar("A")
T = TypeVar("T")


def in_child_process(function: Callable[[A], T], argument: A) -> T:
    """Returns or raises what the call does. All three of them must be picklable."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(function, argument).result()
