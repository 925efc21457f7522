"""Lets the master read the models' stores before it forks.

A bucket's client has threads, and would hang in every process that was forked after its first use.
"""

import multiprocessing
from collections.abc import Callable
from typing import TypeVar, cast

from nightgate_core.errors import NightgateError

A = TypeVar("A")
T = TypeVar("T")

_EXIT_SECONDS = 1  # A child with a thread that is stuck on a lost mount may never end.


def in_child_process(function: Callable[[A], T], argument: A) -> T:
    """Returns or raises what the call does, which must be picklable."""
    # A process pool would need /dev/shm, which some containers lack.
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def run() -> None:
        try:
            sender.send((function(argument), None))
        except BaseException as error:
            sender.send((None, error))

    with receiver:
        with sender:
            (child := multiprocessing.get_context("fork").Process(target=run)).start()
        try:
            result, error = receiver.recv()
        except EOFError:
            raise NightgateError("The process that reads the models' stores has died.") from None
    child.join(_EXIT_SECONDS)
    if error:
        raise error
    return cast(T, result)
