"""Queues the calls to one signature, and runs those that arrive together as one batch."""

import asyncio
import math
import signal
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from time import monotonic
from typing import Any

from nightgate_core.data.rows import row_count, take
from nightgate_core.data.tensors import Tensors
from nightgate_core.errors import Code, StatusError
from nightgate_core.runtime.endpoint import Endpoint
from nightgate_core.runtime.feed import Feed
from nightgate_serving.config.settings import Settings
from nightgate_serving.inference.call import BatchCodec, Call, expired, spans
from nightgate_serving.inference.prediction_log import PredictionLog
from nightgate_serving.ipc.messages import RequestShape
from nightgate_serving.monitoring.observer import Observer
from nightgate_serving.statuses import as_status
from nightgate_serving.telemetry import logs
from nightgate_serving.telemetry.counters import Counters

# A hand-off to a thread costs about 0.1 ms, so shorter runs than this stay on the event loop.
_QUICK_SECONDS = 0.004
_STALL_SECONDS, _STALL_PENALTY_SECONDS = 0.2, 60
_ENOUGH_ROWS = 128  # Merging more costs more in copying than it gains, unless the model is slow.
_TENSORS = BatchCodec()
_NO_FEED = Feed({})


@dataclass(frozen=True)
class WorkerContext:
    """What all the lanes of a worker share."""

    settings: Settings
    counters: Counters
    threads: Executor
    prediction_log: PredictionLog | None


@dataclass(slots=True)
class _Batch:
    calls: list[Call]
    rows: int | None
    bytes: int
    started: float
    feed: Feed
    outputs: Tensors
    answers: Sequence[Any] = ()
    error: StatusError | None = None
    model_seconds: float = 0
    seconds: float = 0


class BatchQueue:
    def __init__(
        self,
        model: str,
        version: int,
        endpoint: Endpoint,
        observer: Observer | None,
        shared: WorkerContext,
    ) -> None:
        self.model, self.version, self.endpoint = model, version, endpoint
        self.observer, self.shared = observer, shared
        self._loop = asyncio.get_running_loop()
        self._queue: deque[Call] = deque()
        self._queued_bytes = 0
        self._is_scheduled = self._is_slow = False
        self._running: dict[asyncio.Future[None], _Batch] = {}
        self._max_threads = shared.settings.model_threads
        self._quick_bytes, self._threads_only_until = 0, -math.inf
        self._rows = shared.counters.counter("nightgate_rows_total", model=model)
        self._ignored = shared.counters.counter("nightgate_ignored_fields_total", model=model)

    def submit_tensors(self, call: Call, inputs: Tensors, request_shape: RequestShape) -> None:
        self.submit_feed(call, self.endpoint.encode(inputs), request_shape, ())

    def submit_feed(
        self, call: Call, feed: Feed, request_shape: RequestShape, wanted: tuple[str, ...]
    ) -> None:
        call.form, call.payload = _TENSORS, feed
        call.rows, call.wanted, call.group = feed.rows, wanted, None
        call.bytes = max(call.bytes, feed.nbytes)
        if call.rows and self.endpoint.merges:
            call.group = wanted, feed.row_form
        self._note(request_shape, 1)
        self.submit(call)

    def submit(self, call: Call) -> None:
        if is_busy := len(self._running) == self._max_threads:
            self._make_room()
        self._queue.append(call)
        self._queued_bytes += call.bytes
        if is_busy or self._is_scheduled:
            return
        if (call.rows or 0) >= _ENOUGH_ROWS:
            self._flush()  # While its values are still in the processor's cache.
        else:
            self._is_scheduled = True
            self._loop.call_soon(self._flush)

    def _note(self, request_shape: RequestShape, requests: int) -> None:
        if request_shape.extra_fields:
            self._ignored[0] += len(request_shape.extra_fields) * requests
        if self.observer:
            self.observer.note(request_shape)

    def _make_room(self) -> None:
        queue, settings, now = self._queue, self.shared.settings, monotonic()
        is_stuck = all(
            now - batch.started > 2 * settings.drain_seconds
            and all(call.deadline < now for call in batch.calls)
            for batch in self._running.values()
        )
        while queue and (is_stuck or queue[0].is_late(now)):
            self._queued_bytes -= queue[0].bytes
            queue.popleft().fail(expired())
        if is_stuck:  # TensorFlow cannot interrupt a run on its caller's thread.
            message = f"Model {self.model!r} is stuck on abandoned calls. The worker will restart."
            logs.warning(message, event="stuck", model=self.model)
            signal.raise_signal(signal.SIGTERM)
            raise StatusError(Code.UNAVAILABLE, message)
        if len(queue) >= settings.max_queue or self._queued_bytes > settings.max_waiting_bytes:
            raise StatusError(
                Code.UNAVAILABLE,
                f"Model {self.model!r} is overloaded: {len(queue)} requests are waiting. Try again "
                f"shortly. See --max-queue, which is {settings.max_queue}.",
            )

    def _flush(self) -> None:
        self._is_scheduled = True
        try:
            while self._queue and len(self._running) < self._max_threads:
                self._start_batch()
        finally:
            self._is_scheduled = False

    def _start_batch(self) -> None:
        queue, now, max_rows = self._queue, monotonic(), self.endpoint.max_rows
        first = queue.popleft()
        calls, rows, size, group = [first], first.rows, first.bytes, first.group
        if first.is_late(now):
            self._queued_bytes -= size
            first.fail(expired())
            return
        if rows and (rows < _ENOUGH_ROWS or self._is_slow) and group and self.endpoint.merges:
            while queue and (call := queue[0]).group == group:
                total = rows + (call.rows or 0)
                if total > max_rows or call.is_late(now):
                    break
                rows, size = total, size + call.bytes
                calls.append(queue.popleft())
        self._queued_bytes -= size
        batch = _Batch(calls, rows, size, now, _NO_FEED, {})
        if size <= self._quick_bytes and now > self._threads_only_until:
            self._run(batch)
            self._finish(batch)
        else:
            running = self._loop.run_in_executor(self.shared.threads, self._run, batch)
            self._running[running] = batch
            running.add_done_callback(self._return)

    def _run(self, batch: _Batch) -> None:
        calls, started = batch.calls, monotonic()
        form = calls[0].form
        try:
            batch.feed = form.gather(calls)
            batch.outputs = outputs = self.endpoint.run(batch.feed, calls[0].wanted)
            batch.model_seconds = monotonic() - started
            if len(calls) > 1 and row_count(outputs) != batch.rows:
                self.endpoint.merges = False
                raise StatusError(Code.FAILED_PRECONDITION, "The outputs are not rows.")
            batch.answers = form.answers(calls, outputs)
        except Exception as error:
            batch.error = as_status(error).with_traceback(None)
        batch.seconds = monotonic() - started

    def _return(self, running: "asyncio.Future[None]") -> None:
        try:
            self._finish(self._running.pop(running))
        finally:
            self._flush()

    def _finish(self, batch: _Batch) -> None:
        calls, feed, outputs = batch.calls, batch.feed, batch.outputs
        self._learn_speed(batch)
        if batch.error:
            self._fail(calls, batch.error)
            if self.observer and len(calls) == 1 and not outputs:
                self.observer.failed(feed)
            return
        # Counted first, so that whoever has an answer finds it in the metrics.
        if request_shape := calls[0].form.request_shape:
            self._note(request_shape, len(calls))
        self._rows[0] += 1 if batch.rows is None else batch.rows
        calls[0].meter.runtime.add(batch.model_seconds * 1e6)
        now = monotonic()
        for call, answer in zip(calls, batch.answers, strict=True):
            if call.deadline < now:
                call.fail(expired())
                continue
            meter = call.meter
            meter.successes[0] += 1
            meter.latency.add((now - call.started) * 1e6)
            call.succeed(answer)
        if self.observer:
            self.observer.answered(feed, outputs, batch.bytes)
        if log := self.shared.prediction_log:
            for call, span in zip(calls, spans(calls), strict=True):
                if log.wants_next():
                    own = (feed.take(span), take(outputs, span)) if calls[1:] else (feed, outputs)
                    signature = self.endpoint.signature.name
                    log.write(call.request_id, self.model, self.version, signature, *own)

    def _fail(self, calls: list[Call], error: StatusError) -> None:
        if len(calls) == 1:
            calls[0].fail(error)
            return
        for call in reversed(calls):  # Each goes again alone, so that only the bad one fails.
            call.group = None
            self._queued_bytes += call.bytes
            self._queue.appendleft(call)

    def _learn_speed(self, batch: _Batch) -> None:
        size, seconds = batch.bytes, batch.seconds
        self._is_slow = batch.model_seconds > _QUICK_SECONDS * len(batch.calls)
        if seconds < _QUICK_SECONDS and not batch.error:  # A slow model, too, can fail quickly.
            self._quick_bytes = max(self._quick_bytes, 2 * size)
        elif size <= self._quick_bytes and seconds > 2 * _QUICK_SECONDS:
            self._quick_bytes = size // 2
            if seconds > _STALL_SECONDS:  # Its time depends on the values, not only on their size.
                self._threads_only_until = monotonic() + _STALL_PENALTY_SECONDS
