"""The opt-in record of inputs and outputs. It is written on a thread, and never fails a request."""

import base64
import contextlib
import fcntl
import itertools
import logging
import os
import queue
import random
import threading
import time
from logging.handlers import RotatingFileHandler
from pathlib import Path

import orjson

from nightgate_core.data.rows import take
from nightgate_serving.inference.call import Batch, Call, spans
from nightgate_serving.telemetry.counters import Counters
from nightgate_serving.telemetry.meters import new_request_id

KEPT_FILES = 5
_MAX_WAITING_RECORDS = 10_000
_MAX_WAITING_BYTES = 64 << 20
_LOST = "nightgate_prediction_log_lost_total"


class _Files(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        raise OSError("The record was not written.")


class PredictionLog:
    """Writes a share of the answered calls to rotating files that no other worker writes to."""

    def __init__(self, folder: Path, rate: float, max_bytes: int, counters: Counters) -> None:
        self._folder, self._rate, self._max_bytes = folder, rate, max_bytes
        self._waiting: queue.Queue[tuple[dict[str, object], int] | None] = queue.Queue()
        self._offered_bytes = self._taken_bytes = 0  # Each has one writer, so neither needs a lock.
        self._dropped = counters.counter(_LOST, reason="backlog")
        self._unwritten = counters.counter(_LOST, reason="write_failed")
        self._thread = threading.Thread(target=self._write_all, daemon=True)
        self._thread.start()

    def add(self, calls: list[Call], batch: Batch | None) -> None:
        """Listens to the completion hook."""
        if not batch or batch.error or batch.feed is None or batch.outputs is None:
            return
        for call, span in zip(batch.calls, spans(batch.calls), strict=True):
            if not isinstance(call.outcome, bytes) or random.random() >= self._rate:
                continue
            backlog = self._offered_bytes - self._taken_bytes
            if backlog > _MAX_WAITING_BYTES or self._waiting.qsize() > _MAX_WAITING_RECORDS:
                self._dropped[0] += 1
                continue
            feed, outputs = batch.feed, batch.outputs
            if len(batch.calls) > 1:
                feed, outputs = feed.take(span), take(outputs, span)
            self._offered_bytes += (size := call.bytes + len(call.outcome))
            record = {
                "time": time.time(),
                "request_id": call.request_id or new_request_id(),
                **({"trace_id": trace_id} if (trace_id := call.trace_id) else {}),
                "model": batch.source.model,
                "version": batch.source.version,
                "signature": batch.source.signature,
                "inputs": feed.inputs(),
                "outputs": outputs,
            }
            self._waiting.put((record, size))

    def close(self, seconds: float) -> None:
        self._waiting.put(None)
        self._thread.join(seconds)

    def _write_all(self) -> None:
        files = None
        for record, size in iter(self._waiting.get, None):
            try:
                files = files or _Files(
                    self._claim(), "a", self._max_bytes, KEPT_FILES - 1, "utf-8"
                )
                line = orjson.dumps(record, _plain, orjson.OPT_SERIALIZE_NUMPY).decode()
                files.emit(logging.makeLogRecord({"msg": line}))
            except (OSError, TypeError):
                self._unwritten[0] += 1
            self._taken_bytes += size

    def _claim(self) -> Path:
        """The first file name that no living worker holds, on this server or on another."""
        for number in itertools.count():
            lock = os.open(self._folder / f".predictions-{number}.lock", os.O_RDWR | os.O_CREAT)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Held until the process ends.
                break
            except BlockingIOError:
                os.close(lock)
            except OSError:  # The folder has no locks, so the name must be unique by itself.
                os.close(lock)
                return self._folder / f"predictions-{os.uname().nodename}-{os.getpid()}.jsonl"
        return self._folder / f"predictions-{number}.jsonl"


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        with contextlib.suppress(UnicodeDecodeError):
            return value.decode()
        return {"b64": base64.b64encode(value).decode()}
    return value.tolist() if hasattr(value, "tolist") else str(value)
