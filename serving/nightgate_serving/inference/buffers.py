"""Bounds the memory that one worker holds for its callers, over all models and both ports."""

import contextlib
import ctypes
from time import monotonic
from typing import Protocol

from nightgate_core.errors import Code, StatusError

# The kernel takes this much at once, and the limits on connections and queues bound the total.
SMALL_BYTES = 64 << 10
_WORTH_GIVING_BACK_BYTES = 16 << 20
_STALLED_SECONDS = 2.0  # A slow link still shows progress within this time.


def give_back_memory() -> None:
    """Returns freed memory to the system. glibc keeps it otherwise, and only glibc has the call."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


class Reader(Protocol):
    """A caller that has been answered, and has yet to take all of the answer."""

    def drop(self) -> None:
        """Ends the connection or the call, which frees the answer."""


class Buffers:
    """Counts the bytes of requests in hand, and of answers that are not yet sent.

    Whoever holds a request adds its size to `request_bytes`, and takes it off afterwards.
    """

    def __init__(self, max_request_bytes: int, max_unsent_bytes: int) -> None:
        self.request_bytes = 0
        self.is_short_for_answers = False
        self._max_request_bytes, self._max_unsent_bytes = max_request_bytes, max_unsent_bytes
        self._unsent: dict[Reader, tuple[int, float]] = {}  # The longest stalled comes first.
        self._unsent_bytes = self._peak_bytes = 0

    def check_requests(self) -> None:
        """Raises if no further request may be kept waiting."""
        if self.request_bytes > self._max_request_bytes:
            message = "Too many bytes of requests are waiting at once. See --max-request-bytes."
            raise StatusError(Code.UNAVAILABLE, message)

    def has_emptied(self) -> bool:
        """Whether much was held, and is now free. It says so once. Ask every second or so."""
        held = self.request_bytes + self._unsent_bytes
        peak, self._peak_bytes = self._peak_bytes, max(self._peak_bytes, held)
        if is_empty := peak > _WORTH_GIVING_BACK_BYTES and held <= SMALL_BYTES:
            self._peak_bytes = 0
        return is_empty

    def check_answers(self) -> None:
        """Drops stalled readers while there is too much unsent. Raises if that is not enough."""
        self._drop_stalled()
        if self.is_short_for_answers:
            message = "Too many large answers are waiting to be read. See --max-unsent-bytes."
            raise StatusError(Code.UNAVAILABLE, message)

    def hold_answer(self, reader: Reader, size: int, *, has_read: bool = True) -> None:
        """Sets how much is held for `reader`. Unless it `has_read` some, it stays as stalled."""
        before, since = self._unsent.get(reader, (0, monotonic()))
        if has_read or not size:
            self._unsent.pop(reader, None)
            since = monotonic()
        if size:
            self._unsent[reader] = size, since
        self._unsent_bytes += size - before
        self._peak_bytes = max(self._peak_bytes, self._unsent_bytes)
        self.is_short_for_answers = self._unsent_bytes > self._max_unsent_bytes

    def _drop_stalled(self) -> None:
        while self.is_short_for_answers:
            reader, (_, since) = next(iter(self._unsent.items()))
            if monotonic() - since < _STALLED_SECONDS:
                return
            self.hold_answer(reader, 0)
            reader.drop()
