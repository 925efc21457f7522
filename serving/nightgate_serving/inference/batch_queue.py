"""Queues the calls to one signature, and runs those that arrive together as one batch."""

import asyncio
import contextlib
import math
import signal
from collections import deque
from time import monotonic, thread_time
from typing import Any

from nightgate_core.data.rows import row_count
from nightgate_core.errors import Code, StatusError
from nightgate_core.runtime.endpoint import Endpoint
from nightgate_serving.inference.admission import Patience, RunTimes, ThreadLimit
from nightgate_serving.inference.buffers import SMALL_BYTES
from nightgate_serving.inference.call import Batch, BatchCodec, Call, Decoded, Source, expired
from nightgate_serving.inference.context import WorkerContext
from nightgate_serving.statuses import as_status
from nightgate_serving.telemetry import logs
from nightgate_serving.telemetry.meters import new_request_id

# A hand-off to a thread costs about 0.1 ms, so shorter runs than this stay on the event loop.
_QUICK_SECONDS = 0.004
_STALL_SECONDS, _STALL_PENALTY_SECONDS = 0.2, 60
# How long one queue may run batches before the loop reads requests again. A queue that is behind
# takes short turns, so that new calls are seen, and if need be refused, as they come.
_TURN_SECONDS, _SHORT_TURN_SECONDS = 0.02, 0.004
_ENOUGH_ROWS = 128  # Merging more costs more in copying than it gains, unless the model is slow.
_WAIT_SHARE = 0.75  # Of a call's spare time. The rest allows for runs that are slower than usual.
_LONG_WAIT_SECONDS = 1.0  # A queue that will empty sooner than this is a burst, not an overload.
_HALF_CLOSED_SECONDS = 0.25
_DECODED = BatchCodec()


class BatchQueue:
    """Runs calls in order of arrival, on the event loop if they are quick and else on threads.

    While it is behind, it takes only the calls that it expects to answer in time. The methods
    that take a call raise `StatusError` to refuse it.
    """

    def __init__(self, source: Source, endpoint: Endpoint, shared: WorkerContext) -> None:
        self.source, self.endpoint = source, endpoint
        self._shared, self._buffers = shared, shared.buffers
        self._loop = asyncio.get_running_loop()
        self._queue: deque[Call] = deque()
        self._running: dict[asyncio.Future[None], Batch] = {}
        self._queued_bytes = self._charged_bytes = self._answer_bytes = 0
        self._half_closed = 0  # Queued calls that will be dropped unless they start very soon.
        self._is_scheduled = self._is_behind = self._is_slow = False
        self._quick_bytes = 0  # Batches up to this size have been quick.
        self._threads_only_until = -math.inf if endpoint.has_steady_cost else math.inf
        self._turn_started = self._turn_seconds = 0.0
        self._slowdown = 1.0  # Time that passes for each second of running on the loop.
        self._run_times, self._patience = RunTimes(), Patience()
        self._threads = ThreadLimit(shared.settings.model_threads)
        self._full_until, self._refused_seconds = -math.inf, 0.0

    def submit(self, call: Call, decoded: Decoded) -> None:
        feed = decoded.feed
        call.bytes = max(call.bytes, feed.nbytes)
        group = (decoded.wanted, feed.row_form) if feed.rows and self.endpoint.merges else None
        self.submit_payload(call, _DECODED, decoded, feed.rows, group)

    def submit_payload(
        self, call: Call, codec: BatchCodec, payload: Any, rows: int | None, group: object
    ) -> None:
        """`codec` will get the payloads of adjacent calls whose `group` is equal, and not None."""
        call.codec, call.payload, call.rows, call.group = codec, payload, rows, group
        if self._is_behind:
            self._admit(call)
        call.queue = self
        self._queue.append(call)
        self._queued_bytes += call.bytes
        if not self._is_scheduled:
            self._is_scheduled = True
            self._loop.call_soon(self._take_turn)
        if rows and rows >= _ENOUGH_ROWS and not self._is_behind:
            self._start_batches()  # While its values are still in the processor's cache.

    def would_refuse(self, call: Call) -> bool:
        """Whether a call like this was just refused, in which case it need not be decoded."""
        if call.started > self._full_until:
            return False
        return self._deadline(call, call.started) - call.started < 1.1 * self._refused_seconds

    def too_busy(self) -> StatusError:
        return StatusError(
            Code.UNAVAILABLE,
            f"Model {self.source.model!r} is overloaded, and could not answer in time. "
            "Try again shortly.",
        )

    def leave(self, call: Call) -> None:
        """Forgets a call that nobody is waiting for."""
        self._note_departure(call)
        self._remove(call)

    def may_leave(self, call: Call) -> None:
        """A client that closes its half of a connection may still be reading, but rarely is."""

        def drop_unless_started() -> None:
            self._half_closed -= 1
            if self._remove(call):
                call.fail(StatusError(Code.CANCELLED, "The caller closed the connection."))

        self._note_departure(call)
        call.queue = None  # It has been counted as gone.
        self._half_closed += 1
        self._loop.call_later(_HALF_CLOSED_SECONDS, drop_unless_started)

    def _remove(self, call: Call) -> bool:
        with contextlib.suppress(ValueError):
            self._queue.remove(call)
            self._queued_bytes -= call.bytes
            return True
        return False

    def _note_departure(self, call: Call) -> None:
        now = monotonic()
        # A caller who leaves sooner than a run takes could not have been served by any queue.
        is_telling = 0 < self._run_times.expect(call.bytes, now) < now - call.started
        if is_telling and self._is_behind and not call.caller.states_deadline:
            self._patience.add_departure(now - call.started, now)

    def _deadline(self, call: Call, now: float) -> float:
        if call.caller.states_deadline:
            return call.deadline
        return min(call.deadline, call.started + self._patience.seconds(now))

    def _admit(self, call: Call) -> None:
        now, waiting, limit = monotonic(), len(self._queue), self._shared.settings.max_queue
        if is_busy := len(self._running) >= self._threads.at(now):
            self._check_not_stuck(now)
        self._charge()
        self._buffers.check_requests()
        wait, run = self._forecast(call, now)
        if waiting >= limit and (is_busy or wait > _LONG_WAIT_SECONDS):
            raise StatusError(
                Code.UNAVAILABLE,
                f"Model {self.source.model!r} is overloaded: {waiting} requests are waiting. Try "
                f"again shortly. See --max-queue, which is {limit}.",
            )
        allowed = self._deadline(call, now) - now
        if wait > (affordable := max(_WAIT_SHARE * (allowed - run), 0)):
            self._full_until, self._refused_seconds = now + (wait - affordable) / 2, allowed
            raise self.too_busy()

    def _forecast(self, call: Call, now: float) -> tuple[float, float]:
        """How long the call would wait for its run to start, and how long the run would take."""
        expect, running = self._run_times.expect, self._running.values()
        waiting, size = max(len(self._queue) - self._half_closed, 0), self._queued_bytes
        if call.rows and self._merges(call):
            size += call.bytes
            batches = math.ceil(call.rows * size / call.bytes / self.endpoint.max_rows)
            run = expect(size / batches, now)
            ahead = (batches - 1) * run
        else:
            run = expect(call.bytes, now)
            ahead = waiting and waiting * expect(size / len(self._queue), now)
        if not running:
            return ahead * self._slowdown, run
        threads = self._threads.at(now)
        if len(running) + waiting < threads:
            return 0, run
        # A run that is overdue is expected to take as long again.
        next_free = min(abs(b.started + expect(b.bytes, now) - now) for b in running)
        return next_free + ahead / threads, run

    def _check_not_stuck(self, now: float) -> None:
        """TensorFlow cannot interrupt a run on its caller's thread, so only a restart helps."""
        if all(
            now - batch.started > 2 * self._shared.settings.drain_seconds
            and all(call.outcome is not None for call in batch.calls)
            for batch in self._running.values()
        ):
            model = self.source.model
            message = f"Model {model!r} is stuck on abandoned calls. The worker will restart."
            logs.warning(message, event="stuck", model=model)
            while self._queue:
                self._queue.popleft().fail(StatusError(Code.UNAVAILABLE, message))
            self._queued_bytes = 0
            signal.raise_signal(signal.SIGTERM)
            raise StatusError(Code.UNAVAILABLE, message)

    def _charge(self) -> None:
        held = self._queued_bytes + sum([batch.bytes for batch in self._running.values()])
        self._buffers.request_bytes += held - self._charged_bytes
        self._charged_bytes = held

    def _take_turn(self) -> None:
        self._is_scheduled = False
        if self._is_behind:
            started, self._turn_started = self._turn_started, monotonic()
            if started and self._turn_seconds >= _SHORT_TURN_SECONDS:
                slowdown = (self._turn_started - started) / self._turn_seconds
                self._slowdown += (slowdown - self._slowdown) / 8
            self._turn_seconds = 0
        self._start_batches()
        if not self._is_behind:
            self._turn_started = self._turn_seconds = 0

    def _start_batches(self) -> None:
        queue, running = self._queue, self._running
        while queue and not (running and len(running) >= self._threads.at(monotonic())):
            if self._turn_seconds >= (_SHORT_TURN_SECONDS if self._is_behind else _TURN_SECONDS):
                if not self._is_scheduled:
                    self._is_scheduled = True
                    self._loop.call_soon(self._take_turn)
                break
            self._start_batch()
        if queue or running or self._is_behind:
            self._is_behind = bool(queue or running)
            self._charge()

    def _merges(self, call: Call) -> bool:
        is_small = (call.rows or 0) < _ENOUGH_ROWS or self._is_slow
        return is_small and call.group is not None and self.endpoint.merges

    def _start_batch(self) -> None:
        queue, now = self._queue, monotonic()
        first = queue.popleft()
        calls, rows, size = [first], first.rows, first.bytes
        self._queued_bytes -= size
        try:
            spare_seconds = self._check_start(first, now)
        except StatusError as error:
            first.fail(error)
            return
        if queue and rows and self._merges(first):
            group, max_rows, is_behind = first.group, self.endpoint.max_rows, self._is_behind
            while queue and (call := queue[0]).group == group:
                total = rows + (call.rows or 0)
                if total > max_rows or call.deadline < now:
                    break
                if is_behind and self._run_times.expect(size + call.bytes, now) > spare_seconds:
                    break
                rows, size = total, size + call.bytes
                calls.append(queue.popleft())
            self._queued_bytes -= size - first.bytes
        batch = Batch(self.source, calls, rows, size, now)
        if size <= self._quick_bytes and now > self._threads_only_until:
            self._run(batch)
            self._turn_seconds += batch.seconds
            self._finish(batch)
        else:
            done = self._loop.run_in_executor(self._shared.threads, self._run_on_thread, batch)
            self._running[done] = batch
            done.add_done_callback(self._return)

    def _check_start(self, call: Call, now: float) -> float:
        """Raises if the call should not be run after all. Returns the time that it has left."""
        if call.deadline < now or call.outcome is not None:
            raise expired()
        if self._buffers.is_short_for_answers and self._answer_bytes > SMALL_BYTES:
            self._buffers.check_answers()
        if not self._is_behind:
            return math.inf
        left = self._deadline(call, now) - now
        if self._queue and self._run_times.expect(call.bytes, now) > left:
            raise self.too_busy()  # The time is better spent on those behind it.
        return left if self._queue and left > 0 else math.inf

    def _run(self, batch: Batch) -> None:
        calls, started = batch.calls, monotonic()
        codec = calls[0].codec
        try:
            feed, wanted = codec.gather(calls)
            batch.feed = feed
            batch.outputs = outputs = self.endpoint.run(feed, wanted)
            batch.model_seconds = monotonic() - started
            if len(calls) > 1 and row_count(outputs) != batch.rows:
                self.endpoint.merges = False
                raise StatusError(Code.FAILED_PRECONDITION, "The outputs are not rows.")
            batch.answers = codec.answers(calls, outputs)
        except Exception as error:
            batch.error = as_status(error).with_traceback(None)
        batch.seconds = monotonic() - started

    def _run_on_thread(self, batch: Batch) -> None:
        started = thread_time()
        self._run(batch)
        batch.cpu_seconds = thread_time() - started

    def _return(self, done: "asyncio.Future[None]") -> None:
        batch, now = self._running.pop(done), monotonic()
        first = batch.calls[0]
        # Runs that mostly wait for a processor, and use up their callers' time, are too many.
        is_starved = batch.seconds > 1.5 * batch.cpu_seconds
        if is_starved and 2 * batch.seconds > self._deadline(first, now) - first.started:
            self._threads.lower(len(self._running) + 1, now)
        try:
            self._finish(batch)
        finally:
            self._start_batches()

    def _finish(self, batch: Batch) -> None:
        calls, now = batch.calls, monotonic()
        self._learn_speed(batch, now)
        if not batch.error:
            for call in calls:
                if call.deadline < now:
                    call.fail(expired())
            self._answer_bytes = len(batch.answers[0])
            self._shared.hook.end(calls, batch.answers, batch)
        elif len(calls) == 1:
            calls[0].request_id = calls[0].request_id or new_request_id()
            self._shared.hook.end(calls, [batch.error], batch)
        else:
            for call in reversed(calls):  # Each goes again alone, so that only the bad one fails.
                call.group = None
                self._queued_bytes += call.bytes
                self._queue.appendleft(call)

    def _learn_speed(self, batch: Batch, now: float) -> None:
        size, seconds = batch.bytes, batch.seconds
        self._is_slow = batch.model_seconds > _QUICK_SECONDS * len(batch.calls)
        if self._is_behind and not batch.error:
            self._run_times.add(size, now - batch.started, now)
            self._patience.answered += sum([c.queue is self and not c.outcome for c in batch.calls])
        if seconds < _QUICK_SECONDS and not batch.error:  # A slow model, too, can fail quickly.
            if self._quick_bytes < 2 * size:
                self._quick_bytes = 2 * size
        elif size <= self._quick_bytes and seconds > 2 * _QUICK_SECONDS:
            self._quick_bytes = size // 2
            if seconds > _STALL_SECONDS:  # Its time depends on the values after all.
                until = now + _STALL_PENALTY_SECONDS
                self._threads_only_until = max(self._threads_only_until, until)
