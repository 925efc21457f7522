"""Queues the calls to one signature, and runs those that arrive together as one batch."""

import asyncio
import math
from time import monotonic, thread_time
from typing import Any

from nightgate_core.data.rows import row_count
from nightgate_core.errors import Code, StatusError
from nightgate_core.runtime.endpoint import Endpoint
from nightgate_serving.inference.backlog import Backlog
from nightgate_serving.inference.buffers import SMALL_BYTES
from nightgate_serving.inference.call import Batch, BatchCodec, Call, Decoded, Source, expired
from nightgate_serving.inference.context import WorkerContext
from nightgate_serving.statuses import kept_status
from nightgate_serving.telemetry.meters import new_request_id

# A hand-off to a thread costs about 0.1 ms, so shorter runs than this stay on the event loop.
_QUICK_SECONDS = 0.004
_STALL_SECONDS, _STALL_PENALTY_SECONDS = 0.2, 60
# How long one queue may run batches before the loop reads requests again. A queue that is behind
# takes short turns, so that new calls are seen, and if need be refused, as they come.
_TURN_SECONDS, _SHORT_TURN_SECONDS = 0.02, 0.004
# A call of this many rows is merged only if it is a few small arrays, or if the model is slow.
# Otherwise its values would leave the processor's cache, which costs more than merging gains.
_ENOUGH_ROWS = 128
# Calls that would keep the model busy this long are shared out over the threads, to use idle cores.
_HEAVY_SECONDS = 0.001
_MIN_SHARE_ROWS = 32  # With fewer, a run mostly waits for its weights, and takes nearly as long.
# After so many calls in a row have come alone, only one in a few waits to see if others follow.
_LONE_CALLS, _LONE_CALLS_A_LOOK = 16, 8
_DECODED = BatchCodec()


class BatchQueue:
    """Runs calls in order of arrival, on the event loop if they are quick and else on threads.

    A call waits only for the rest of the loop's turn, in which others may arrive to be merged with
    it. A connection reaches only one worker, so heavy work is shared out over its threads.
    The two methods that take a call raise `StatusError` to refuse it.
    """

    def __init__(
        self,
        source: Source,
        endpoint: Endpoint,
        shared: WorkerContext,
        *,
        runs_on_loop: bool = True,
    ) -> None:
        self.source, self.endpoint = source, endpoint
        self.backlog = Backlog(source.model, endpoint.max_rows, shared)
        self._waiting, self._running = self.backlog.calls, self.backlog.running
        self._hook, self._buffers, self._threads = shared.hook, shared.buffers, shared.threads
        self._loop = asyncio.get_running_loop()
        self._is_scheduled = self._is_behind = self._is_slow = False
        self._quick_bytes = 0  # Batches up to this size have been quick.
        self._has_cores = shared.settings.model_threads > 1
        self._heavy_rows = math.inf  # From this many rows on, a run takes `_HEAVY_SECONDS`.
        self._threads_only_until = (
            -math.inf if runs_on_loop and endpoint.has_steady_cost else math.inf
        )
        self._turn_started = self._turn_seconds = 0.0
        self._lone_calls = self._answer_bytes = 0

    def submit(self, call: Call, decoded: Decoded) -> None:
        feed = decoded.feed
        call.bytes = max(call.bytes, feed.nbytes)
        group = (decoded.wanted, feed.row_form) if feed.rows and self.endpoint.merges else None
        self.submit_payload(call, _DECODED, decoded, feed.rows, group)

    def submit_payload(
        self, call: Call, codec: BatchCodec, payload: Any, rows: int | None, group: object
    ) -> None:
        """`codec` will get the payloads of adjacent calls whose `group` is equal, and not None."""
        call.codec, call.payload, call.rows = codec, payload, rows
        call.group, backlog = group, self.backlog
        if is_behind := self._is_behind:
            backlog.admit(call, merges=self._merges(call))
        call.queue = backlog
        self._waiting.append(call)
        backlog.bytes += call.bytes
        if not self._is_scheduled:
            lone = self._lone_calls
            if lone > _LONE_CALLS and lone % _LONE_CALLS_A_LOOK and not is_behind:
                self._lone_calls, self._turn_seconds = lone + 1, 0
                self._start_batches()
                return
            self._schedule()
        if rows and rows >= _ENOUGH_ROWS and codec.holds_objects and not is_behind:
            self._start_batches()  # While its values are still in the processor's cache.

    def _schedule(self) -> None:
        self._is_scheduled = True
        self._loop.call_soon(self._take_turn)

    def _take_turn(self) -> None:
        self._is_scheduled = False
        is_alone = len(self._waiting) == 1 and not self._is_behind
        self._lone_calls = self._lone_calls + 1 if is_alone else 0
        if self._is_behind:
            started, self._turn_started = self._turn_started, monotonic()
            if started and self._turn_seconds >= _SHORT_TURN_SECONDS:
                slowdown = (self._turn_started - started) / self._turn_seconds
                self.backlog.slowdown += (slowdown - self.backlog.slowdown) / 8
        if self._is_behind or is_alone:
            self._turn_seconds = 0
        self._start_batches()
        if not self._is_behind:
            self._turn_started = self._turn_seconds = 0

    def _start_batches(self) -> None:
        waiting, running = self._waiting, self._running
        while waiting and not (running and len(running) >= self.backlog.threads.at(monotonic())):
            if self._turn_seconds >= (_SHORT_TURN_SECONDS if self._is_behind else _TURN_SECONDS):
                if not self._is_scheduled:
                    self._schedule()
                break
            self._start_batch()
        if waiting or running or self._is_behind:
            self._is_behind = bool(waiting or running)
            self.backlog.charge()

    def _merges(self, call: Call) -> bool:
        gains = (call.rows or 0) < _ENOUGH_ROWS or self._is_slow
        gains = gains or (call.bytes <= SMALL_BYTES and not call.codec.holds_objects)
        return gains and call.group is not None and self.endpoint.merges

    def _start_batch(self) -> None:
        backlog, now, seconds_left = self.backlog, monotonic(), math.inf
        first = self._waiting.popleft()
        backlog.bytes -= first.bytes
        try:
            if self._is_behind or first.deadline < now:
                seconds_left = backlog.seconds_left(first, now)
            if self._buffers.is_short_for_answers and self._answer_bytes > SMALL_BYTES:
                self._buffers.check_answers()
        except StatusError as error:
            first.fail(error)
            return
        batch = Batch(self.source, [first], first.rows, first.bytes, now)
        if self._waiting and first.rows and self._merges(first):
            self._merge_into(batch, first.rows, seconds_left)
        is_shared = (batch.rows or 1) >= self._heavy_rows and (self._waiting or self._running)
        if batch.bytes <= self._quick_bytes and now > self._threads_only_until and not is_shared:
            self._run(batch)
            self._turn_seconds += batch.seconds
            self._finish(batch)
        else:
            done = self._loop.run_in_executor(self._threads, self._run_on_thread, batch)
            self._running[done] = batch
            done.add_done_callback(self._return)

    def _merge_into(self, batch: Batch, rows: int, seconds_left: float) -> None:
        """Adds the calls that follow, as long as the first would still be answered in time."""
        waiting, calls, size, now = self._waiting, batch.calls, batch.bytes, batch.started
        group, max_rows, is_timed = calls[0].group, self.endpoint.max_rows, seconds_left < math.inf
        share = self._share(rows * (len(waiting) + 1), now)
        while waiting and rows < share and (call := waiting[0]).group == group:
            total = rows + (call.rows or 0)
            if total > max_rows or call.deadline < now:
                break
            if is_timed and self.backlog.run_times.expect(size + call.bytes, now) > seconds_left:
                break
            rows, size = total, size + call.bytes
            calls.append(waiting.popleft())
        self.backlog.bytes -= size - batch.bytes
        batch.rows, batch.bytes = rows, size

    def _share(self, waiting_rows: int, now: float) -> float:
        """The rows for one batch, if each free thread is to get as many."""
        free = max(self.backlog.threads.at(now) - len(self._running), 1)
        return max(waiting_rows / free, self._heavy_rows, _MIN_SHARE_ROWS) if free > 1 else math.inf

    def _run(self, batch: Batch) -> None:
        calls, started = batch.calls, monotonic()
        codec = calls[0].codec
        self.source.runs[0] += 1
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
            batch.error = kept_status(error)
        self.source.runs[0] -= 1
        batch.seconds = monotonic() - started

    def _run_on_thread(self, batch: Batch) -> None:
        started = thread_time()
        self._run(batch)
        batch.cpu_seconds = thread_time() - started

    def _return(self, done: "asyncio.Future[None]") -> None:
        try:
            self._finish(self._running.pop(done))
        finally:
            self._start_batches()

    def _finish(self, batch: Batch) -> None:
        calls = batch.calls
        self._learn_speed(batch)
        if not batch.error:
            if self._is_behind:  # Otherwise the run was quick, and no deadline can be long past.
                self.backlog.learn_from(batch, now := monotonic())
                for call in calls:
                    if call.deadline < now:
                        call.fail(expired())
            self._answer_bytes = len(batch.answers[0])
            self._hook.end(calls, batch.answers, batch)
        elif len(calls) == 1:
            calls[0].request_id = calls[0].request_id or new_request_id()
            self._hook.end(calls, [batch.error], batch)
        else:
            for call in reversed(calls):  # Each goes again alone, so that only the bad one fails.
                call.group = None
                self.backlog.bytes += call.bytes
                self._waiting.appendleft(call)

    def _learn_speed(self, batch: Batch) -> None:
        size, seconds = batch.bytes, batch.seconds
        self._is_slow = batch.model_seconds > _QUICK_SECONDS * len(batch.calls)
        if self._has_cores and not batch.error:
            # On a thread, time spent waiting for a core or for the interpreter does not count.
            busy = min(batch.model_seconds, batch.cpu_seconds or math.inf)
            if busy > _HEAVY_SECONDS or (batch.rows or 1) >= self._heavy_rows:
                self._heavy_rows = (batch.rows or 1) * _HEAVY_SECONDS / max(busy, 1e-6)
        if seconds < _QUICK_SECONDS and not batch.error:  # A slow model, too, can fail quickly.
            if self._quick_bytes < 2 * size:
                self._quick_bytes = 2 * size
        elif size <= self._quick_bytes and seconds > 2 * _QUICK_SECONDS:
            self._quick_bytes = size // 2
            if seconds > _STALL_SECONDS:  # Its time depends on the values after all.
                until = monotonic() + _STALL_PENALTY_SECONDS
                self._threads_only_until = max(self._threads_only_until, until)
