"""The opt-in record of inputs and outputs. It is written on a thread, and never fails a request."""

import base64
import contextlib
import logging
import queue
import random
import threading
import time
from logging.handlers import RotatingFileHandler
from pathlib import Path

import orjson

from nightgate_core.data.tensors import Tensors
from nightgate_core.runtime.feed import Feed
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
    def __init__(self, path: Path, rate: float, max_bytes: int, counters: Counters) -> None:
        self._rate = rate
        self._files = _Files(path, "a", max_bytes, KEPT_FILES - 1, "utf-8", delay=True)
        self._waiting: queue.Queue[tuple[dict[str, object], int] | None] = queue.Queue()
        self._offered_bytes = self._taken_bytes = 0  # Each has one writer, so neither needs a lock.
        self._dropped = counters.counter(_LOST, reason="backlog")
        self._unwritten = counters.counter(_LOST, reason="write_failed")
        self._thread = threading.Thread(target=self._write_all, daemon=True)
        self._thread.start()

    def wants_next(self) -> bool:
        return random.random() < self._rate

    def write(
        self,
        request_id: str,
        model: str,
        version: int,
        signature: str,
        feed: Feed,
        outputs: Tensors,
    ) -> None:
        backlog = self._offered_bytes - self._taken_bytes
        if backlog > _MAX_WAITING_BYTES or self._waiting.qsize() > _MAX_WAITING_RECORDS:
            self._dropped[0] += 1
            return
        size = feed.nbytes + sum(array.nbytes for array in outputs.values())
        self._offered_bytes += size
        record = {
            "time": time.time(),
            "request_id": request_id or new_request_id(),
            "model": model,
            "version": version,
            "signature": signature,
            "inputs": feed.inputs(),
            "outputs": outputs,
        }
        self._waiting.put((record, size))

    def close(self, seconds: float) -> None:
        self._waiting.put(None)
        self._thread.join(seconds)

    def _write_all(self) -> None:
        for record, size in iter(self._waiting.get, None):
            try:
                line = orjson.dumps(record, _plain, orjson.OPT_SERIALIZE_NUMPY).decode()
                self._files.emit(logging.makeLogRecord({"msg": line}))
            except (OSError, TypeError):
                self._unwritten[0] += 1
            self._taken_bytes += size


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        with contextlib.suppress(UnicodeDecodeError):
            return value.decode()
        return {"b64": base64.b64encode(value).decode()}
    return value.tolist() if hasattr(value, "tolist") else str(value)
