"""Gives up on storage that has stopped answering.

A read from a hard NFS mount whose server is gone never returns, and cannot be interrupted. So each
call runs on a thread of its own, which is left behind if it makes no progress.
"""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from nightgate_core.errors import Code, StatusError

T = TypeVar("T")


class StorageTimeout(StatusError):
    """The storage made no progress for the whole of the deadline."""


class StorageCall(threading.Thread, Generic[T]):
    """One call to the storage. `outcome` gets its result or its exception."""

    def __init__(self, subject: Hashable, work: Callable[[], T]) -> None:
        super().__init__(daemon=True)
        self.subject, self._work = subject, work
        self.outcome: Future[T] = Future()
        self.outcome.set_running_or_notify_cancel()
        self.started = self.progressed = time.monotonic()

    def run(self) -> None:
        try:
            self.outcome.set_result(self._work())
        except BaseException as error:
            self.outcome.set_exception(error)


def note_progress() -> None:
    """Restarts the deadline of the call on this thread, so that a long copy is not cut off."""
    progress_callback()()


def progress_callback() -> Callable[[], None]:
    """A `note_progress` for this thread's call, which other threads can use."""
    call = threading.current_thread()

    def note() -> None:
        if isinstance(call, StorageCall):
            call.progressed = time.monotonic()

    return note


class Deadline:
    """Runs the calls to one location, and allows each `seconds` without progress."""

    def __init__(self, location: str, seconds: float) -> None:
        self._location, self._seconds = location, seconds
        self._hung: dict[Hashable, list[StorageCall[object]]] = {}

    def run(self, subject: Hashable, work: Callable[[], T]) -> T:
        """Waits for `work`. Within another call it runs at once, under that call's deadline."""
        if isinstance(threading.current_thread(), StorageCall):
            note_progress()
            return work()
        call = self.start(subject, work)
        while not call.outcome.done():
            wait([call.outcome], self.seconds_left(call))
        return call.outcome.result()

    def start(self, subject: Hashable, work: Callable[[], T]) -> StorageCall[T]:
        """For a caller that cannot block. It must ask `seconds_left` until the call is done.

        While calls about the same subject hang, the pause before another doubles each time, so
        that a long outage leaves only a few threads behind.
        """
        if hung := [call for call in self._hung.pop(subject, ()) if call.is_alive()]:
            self._hung[subject] = hung
            if time.monotonic() - hung[-1].started < self._seconds * 2 ** len(hung):
                raise self._timeout()
        call = StorageCall(subject, work)
        call.start()
        return call

    def seconds_left(self, call: StorageCall[T]) -> float:
        """Raises `StorageTimeout` if there are none."""
        if (left := call.progressed + self._seconds - time.monotonic()) > 0:
            return left
        self._hung.setdefault(call.subject, []).append(call)  # type: ignore[arg-type]
        raise self._timeout()

    def _timeout(self) -> StorageTimeout:
        advice = "Check the network." if "://" in self._location else "Check its mount."
        message = f"{self._location} has not answered for {self._seconds:g} s. {advice}"
        return StorageTimeout(Code.UNAVAILABLE, message)
