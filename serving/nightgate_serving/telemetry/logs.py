"""One line for each event on stderr: JSON for collectors, or text for a terminal.

A thread does the writing, so a log that nobody reads holds up nothing. Its lines are dropped.
"""

import contextlib
import logging
import os
import queue
import select
import sys
import threading
import time

import orjson

from nightgate_core.personal import masked
from nightgate_core.printable import printable

_MAX_WAITING_BYTES = 1 << 20  # Some thousands of lines, which rides out a collector's restart.
_FLUSH_SECONDS = 0.5

_logger = logging.getLogger("nightgate")


class _Lines(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message = masked(record.getMessage().encode(errors="replace").decode())
        fields = masked(getattr(record, "fields", {}))
        trace = masked(self.formatException(record.exc_info)) if record.exc_info else ""
        if self._as_json:
            moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
            line = {"time": f"{moment}.{int(record.msecs):03}Z", "level": record.levelname.lower()}
            line |= {"message": message, **fields} | ({"trace": trace} if trace else {})
            return orjson.dumps(line, default=str).decode()
        clock = time.strftime("%H:%M:%S", time.localtime(record.created))
        level = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
        return f"{clock} {level}{printable(message)}\n{trace}".rstrip()


class _Stderr(logging.Handler):
    """Queues lines up to a bound. Once there is room again, it says how many it dropped."""

    def __init__(self) -> None:
        super().__init__()
        self.dropped = memoryview(bytearray(8)).cast("d")
        self._reset()
        os.register_at_fork(after_in_child=self._reset)  # The thread does not survive a fork.

    def _reset(self) -> None:
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._queued_bytes = self._written_bytes = 0  # Each has one writer, so needs no lock.
        self._unreported = 0

    def emit(self, record: logging.LogRecord) -> None:
        if self._queued_bytes - self._written_bytes > _MAX_WAITING_BYTES:
            self._unreported += 1
            self.dropped[0] += 1
            return
        if count := self._unreported:
            self._unreported = 0
            warning(f"Dropped {count} lines that were not read in time.", event="log_dropped")
        line = f"{self.format(record)}\n".encode(errors="replace")
        self._queued_bytes += len(line)
        self._lines.put(line)
        if not self._thread:
            self._thread = threading.Thread(target=self._write_all, daemon=True)
            self._thread.start()

    def flush(self, seconds: float = _FLUSH_SECONDS) -> None:
        deadline = time.monotonic() + seconds
        while self._written_bytes < self._queued_bytes and time.monotonic() < deadline:
            time.sleep(0.002)

    def _write_all(self) -> None:
        # It bypasses `sys.stderr`, whose lock a blocked thread would hold through a fork or exit.
        while True:
            line = rest = self._lines.get()
            with contextlib.suppress(OSError, ValueError):  # The reader has gone for good.
                while rest:
                    try:
                        rest = rest[os.write(sys.stderr.fileno(), rest) :]
                    except BlockingIOError:
                        select.select([], [sys.stderr], [])
            self._written_bytes += len(line)


_handler = _Stderr()
flush = _handler.flush  # Waits briefly for the queued lines. Call it before an abrupt exit.


def configure(*, as_json: bool) -> None:
    _handler.setFormatter(_Lines(as_json=as_json))
    logging.basicConfig(level=logging.WARNING, handlers=[_handler], force=True)
    logging.getLogger("gunicorn.error").handlers = [_handler]
    _logger.setLevel(logging.INFO)


def count_dropped_in(counter: "memoryview[float]") -> None:
    _handler.dropped = counter


def info(message: str, **fields: object) -> None:
    _logger.info(message, extra={"fields": fields})


def warning(message: str, **fields: object) -> None:
    _logger.warning(message, extra={"fields": fields})


def bug(message: str, error: BaseException) -> None:
    _logger.error(message, exc_info=error)
