"""Queues the calls to one signature, and runs those that arrive together as one batch."""

import asyncio
import functools
import itertools
import math
from collections import deque
from concurrent.futures import Executor
from dataclasses import dataclass
from time import monotonic
from typing import Any

from nightgate_core.errors import Code, StatusError
from nightgate_core.rows import join, row_count, take
from nightgate_core.tensors import Tensors
from nightgate_serving.counters import Counters
from nightgate_serving.inference.endpoint import Endpoint
from nightgate_serving.inference.meters import Meter
from nightgate_serving.inference.observer import Observer
from nightgate_serving.inference.prediction_log import PredictionLog
from nightgate_serving.messages import Habit
from nightgate_serving.settings import Settings
from nightgate_serving.statuses import as_status

# A hand-off to a thread costs about 0.1 ms, so shorter runs than this stay on the event loop.
_QUICK_SECONDS = 0.004
_ENOUGH_ROWS = 128  # A request this large gains less from merging than the copying costs.
_ENOUGH_CALLS = 32
_STALL_SECONDS, _STALL_PENALTY_SECONDS = 0.2, 60


class Call:
    """One request on its way through a lane. Each protocol adds how it is answered."""

    __slots__ = (
        "bytes",
        "deadline",
        "group",
        "meter",
        "payload",
        "request_id",
        "rows",
        "started",
        "wanted",
    )
    payload: Any  # What the lane's `gather` takes.
    rows: int | None
    bytes: int
    group: object  # Calls of one group can be merged. None runs alone.
    wanted: tuple[str, ...]
    started: float
    deadline: float  # Zero once nobody is waiting for the answer.
    meter: Meter
    request_id: str
    patience = 0  # Idle turns of the event loop that may yet bring calls that have arrived.

    def encode(self, outputs: Tensors) -> Any:
        return outputs

    def succeed(self, answer: Any) -> None:
        raise NotImplementedError

    def fail(self, error: StatusError) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Facilities:
    """What all the lanes of a worker share."""

    settings: Settings
    counters: Counters
    threads: Executor
    prediction_log: PredictionLog | None


def expired() -> StatusError:
    return StatusError(
        Code.DEADLINE_EXCEEDED,
        "The deadline passed before the model answered. For HTTP, see --rest_api_timeout_in_ms.",
    )


class Lane:
    """Its calls carry tensors. A subclass may take another form, and answer in bulk."""

    def __init__(
        self,
        model: str,
        version: int,
        endpoint: Endpoint,
        observer: Observer | None,
        shared: Facilities,
    ) -> None:
        self.model, self.version, self.endpoint = model, version, endpoint
        self.observer, self.shared = observer, shared
        self._loop = asyncio.get_running_loop()
        self._queue: deque[Call] = deque()
        self._queued_bytes = 0
        self._is_scheduled = False
        self._free_threads = shared.settings.model_threads
        self._quick_bytes, self._threads_only_until = 0, -math.inf
        self._rows = shared.counters.counter("nightgate_rows_total", model=model)
        self._ignored = shared.counters.counter("nightgate_ignored_fields_total", model=model)

    def submit_tensors(self, call: Call, inputs: Tensors, habit: Habit) -> None:
        self.submit_feed(call, self.endpoint.feed(inputs), habit, ())

    def submit_feed(self, call: Call, feed: Tensors, habit: Habit, wanted: tuple[str, ...]) -> None:
        endpoint, call.payload = self.endpoint, feed
        call.rows, call.wanted, call.group = row_count(feed), wanted, None
        call.bytes = max(call.bytes, sum([array.nbytes for array in feed.values()]))
        if call.rows and endpoint.merges:
            call.group = wanted, [array.shape[1:] for _, array in sorted(feed.items())]
        self.note(habit, 1)
        self.submit(call)

    def note(self, habit: Habit, requests: int) -> None:
        if habit.extra_fields:
            self._ignored[0] += len(habit.extra_fields) * requests
        if self.observer:
            self.observer.note(habit)

    def submit(self, call: Call) -> None:
        if not self._free_threads:
            self._make_room()
        elif not self._is_scheduled:
            self._is_scheduled = True
            if call.patience and call.group and (call.rows or 0) < _ENOUGH_ROWS:
                self._loop.call_soon(self._linger, call.patience, call.patience, 1)
            else:
                self._loop.call_soon(self._flush)
        self._queue.append(call)
        self._queued_bytes += call.bytes

    def gather(self, calls: list[Call]) -> Tensors:
        return join([call.payload for call in calls]) if len(calls) > 1 else calls[0].payload

    def answers(self, calls: list[Call], outputs: Tensors) -> list[Any]:
        if len(calls) == 1:
            return [calls[0].encode(outputs)]
        return [
            call.encode(take(outputs, rows)) for call, rows in zip(calls, spans(calls), strict=True)
        ]

    def _make_room(self) -> None:
        queue, settings, now = self._queue, self.shared.settings, monotonic()
        while queue and queue[0].deadline < now:
            self._queued_bytes -= queue[0].bytes
            queue.popleft().fail(expired())
        if len(queue) >= settings.max_queue or self._queued_bytes > settings.max_waiting_bytes:
            raise StatusError(
                Code.UNAVAILABLE,
                f"Model {self.model!r} is overloaded: {len(queue)} requests are waiting. Try again "
                f"shortly. See --max-queue, which is {settings.max_queue}.",
            )

    def _linger(self, patience: int, turns_left: int, known: int) -> None:
        waiting = len(self._queue)
        turns_left = patience if waiting > known else turns_left - 1
        if turns_left and waiting < _ENOUGH_CALLS:
            self._loop.call_soon(self._linger, patience, turns_left, waiting)
        else:
            self._flush()

    def _flush(self) -> None:
        self._is_scheduled = True
        try:
            while self._queue and self._free_threads:
                self._start_batch()
        finally:
            self._is_scheduled = False

    def _start_batch(self) -> None:
        queue, now, max_rows = self._queue, monotonic(), self.endpoint.max_rows
        first = queue.popleft()
        calls, rows, size = [first], first.rows, first.bytes
        if first.deadline < now:
            self._queued_bytes -= size
            first.fail(expired())
            return
        if (
            rows
            and rows < _ENOUGH_ROWS
            and (group := first.group) is not None
            and self.endpoint.merges
        ):
            while queue and (call := queue[0]).group == group and call.deadline >= now:
                if (total := rows + (call.rows or 0)) > max_rows:
                    break
                rows, size = total, size + call.bytes
                calls.append(queue.popleft())
        self._queued_bytes -= size
        if size <= self._quick_bytes and now > self._threads_only_until:
            self._finish(calls, rows, size, *self._run(calls, rows))
        else:
            self._free_threads -= 1
            running = self._loop.run_in_executor(self.shared.threads, self._run, calls, rows)
            running.add_done_callback(functools.partial(self._return, calls, rows, size))

    def _run(
        self, calls: list[Call], rows: int | None
    ) -> tuple[Tensors, Tensors | StatusError, float]:
        feed: Tensors = {}
        started = monotonic()
        try:
            feed = self.gather(calls)
            return feed, self.endpoint.run(feed, rows, calls[0].wanted), monotonic() - started
        except Exception as error:
            return feed, as_status(error).with_traceback(None), monotonic() - started

    def _return(
        self, calls: list[Call], rows: int | None, size: int, running: "asyncio.Future[Any]"
    ) -> None:
        self._free_threads += 1
        self._finish(calls, rows, size, *running.result())
        self._flush()

    def _finish(
        self,
        calls: list[Call],
        rows: int | None,
        size: int,
        feed: Tensors,
        outputs: Tensors | StatusError,
        seconds: float,
    ) -> None:
        self._learn_speed(size, seconds)
        if isinstance(outputs, StatusError):
            if self.observer and len(calls) == 1:
                self.observer.failed(feed)
            self._fail(calls, outputs)
            return
        try:
            if len(calls) > 1 and row_count(outputs) != rows:
                self.endpoint.merges = False
                raise StatusError(Code.FAILED_PRECONDITION, "The outputs are not rows.")
            answers = self.answers(calls, outputs)
        except Exception as error:
            self._fail(calls, as_status(error))
            return
        # Counted first, so that whoever has an answer finds it in the metrics.
        self._rows[0] += 1 if rows is None else rows
        calls[0].meter.runtime.add(seconds * 1e6)
        now = monotonic()
        for call, answer in zip(calls, answers, strict=True):
            if call.deadline < now:
                call.fail(expired())
                continue
            meter = call.meter
            meter.successes[0] += 1
            meter.latency.add((now - call.started) * 1e6)
            call.succeed(answer)
        if self.observer:
            self.observer.answered(feed, outputs, size)
        if log := self.shared.prediction_log:
            for call, span in zip(calls, spans(calls), strict=True):
                if log.wants_next():
                    parts = (take(t, span) if len(calls) > 1 else t for t in (feed, outputs))
                    log.write(call.request_id, self.model, self.version, self.endpoint, *parts)

    def _fail(self, calls: list[Call], error: StatusError) -> None:
        if len(calls) == 1:
            calls[0].fail(error)
            return
        for call in reversed(calls):  # Each goes again alone, so that only the bad one fails.
            call.group = None
            self._queued_bytes += call.bytes
            self._queue.appendleft(call)

    def _learn_speed(self, size: int, seconds: float) -> None:
        if seconds < _QUICK_SECONDS:
            self._quick_bytes = max(self._quick_bytes, 2 * size)
        elif size <= self._quick_bytes and seconds > 2 * _QUICK_SECONDS:
            self._quick_bytes = size // 2
            if seconds > _STALL_SECONDS:  # Its time depends on the values, not only on their size.
                self._threads_only_until = monotonic() + _STALL_PENALTY_SECONDS


def spans(calls: list[Call]) -> list[slice]:
    """Where each call's rows are in their batch."""
    ends = itertools.accumulate([call.rows or 0 for call in calls], initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))
