"""What a run tells the person watching it, or the log that cron keeps."""

import math
import os
import sys
import time
from typing import Protocol

from nightgate_core.buckets.mirror import with_urls

_DRAW_SECONDS = 0.2
_MIN_TIMED_SECONDS = 1  # Any sooner, the time left would be a wild guess.
_ERASE_LINE = "\r\x1b[K"


class Tell(Protocol):
    """Takes a line for the log, or the share of the work that is done. Any call shows progress."""

    def __call__(self, text: str = "", done: float | None = None) -> None: ...


def within(tell: Tell, start: float, end: float) -> Tell:
    """For the part of the work that lies between these two shares of it."""
    return lambda text="", done=None: tell(text, done and start + done * (end - start))


def unlogged(tell: Tell) -> Tell:
    """For work whose lines would only crowd the log."""
    return lambda text="", done=None: tell(done=done)


def silent(tell: Tell) -> Tell:
    """For one of many small pieces of work, which only shows that it is not stuck."""
    return lambda text="", done=None: tell()


class ProgressLine:
    """Logs what training tells. On a terminal, it keeps a last line with the time that is left."""

    def __init__(self) -> None:
        self._is_shown = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._first: tuple[float, float] | None = None
        self._line, self._drawn = "", 0.0

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._draw("")

    def tell(self, text: str = "", done: float | None = None) -> None:
        if text:
            line = self._line
            self._draw("")
            say(text)
            self._draw(line)
        if done and self._is_shown and (now := time.monotonic()) - self._drawn > _DRAW_SECONDS:
            # The pace is taken from the first report on, since the time before it was compiling.
            self._first, self._drawn = self._first or (now, done), now
            self._draw(progress_text(done, done - self._first[1], now - self._first[0]))

    def _draw(self, line: str) -> None:
        if line or self._line:
            print(_ERASE_LINE + line, end="", file=sys.stderr, flush=True)
        self._line = line


def progress_text(done: float, gained: float, seconds: float) -> str:
    """`gained` is the share of the work that these seconds did."""
    text = f"Training: {done:.0%}"
    if seconds < _MIN_TIMED_SECONDS or gained <= 0:
        return text
    left = math.ceil((1 - done) * seconds / gained)
    return f"{text}, about {f'{left} s' if left < 100 else f'{round(left / 60)} min'} left"


def say(text: str) -> None:
    stamp = "" if sys.stderr.isatty() else time.strftime("%Y-%m-%d %H:%M:%S ")
    print(f"{stamp}{with_urls(text)}", file=sys.stderr, flush=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
