"""The calls that are waiting for one signature, and the decision whether another may join them.

A full queue that is served in order starts each call just as its caller gives up, and so answers
nobody. So a call is taken only if it can be expected to finish before its deadline.
"""

import asyncio
import math
import signal
from collections import deque
from time import monotonic

from nightgate_core.errors import Code, StatusError
from nightgate_serving.inference.call import Batch, Call, expired
from nightgate_serving.inference.context import WorkerContext
from nightgate_serving.inference.estimates import Patience, RunTimes, ThreadLimit
from nightgate_serving.telemetry import logs

_WAIT_SHARE = 1 / 2  # Of a call's spare time. Runs take twice as long once other workers get busy.
_LONG_WAIT_SECONDS = 1.0  # A queue that will empty sooner than this is a burst, not an overload.
_HALF_CLOSED_SECONDS = 0.25


class Backlog:
    """A `BatchQueue` keeps `calls`, `bytes` and `running` up to date, and asks here for advice.

    It asks only while it is behind, so a server with time to spare pays for none of this.
    """

    def __init__(self, model: str, max_rows: int, shared: WorkerContext) -> None:
        self.calls: deque[Call] = deque()
        self.bytes = 0
        self.running: dict[asyncio.Future[None], Batch] = {}  # On threads.
        self.run_times, self.threads = RunTimes(), ThreadLimit(shared.settings.model_threads)
        self.slowdown = 1.0  # The time that passes for each second of running on the event loop.
        self._model, self._max_rows = model, max_rows
        self._settings, self._buffers = shared.settings, shared.buffers
        self._patience = Patience()
        self._charged_bytes = 0
        self._half_closed = 0  # Calls that will be dropped unless they start very soon.
        self._full_until, self._refused_seconds = -math.inf, 0.0

    def admit(self, call: Call, *, merges: bool) -> None:
        """Raises if the call should be refused."""
        now, limit = monotonic(), self._settings.max_queue
        if is_busy := len(self.running) >= self.threads.at(now):
            self._check_not_stuck(now)
        self.charge()
        self._buffers.check_requests()
        wait, run = self._forecast(call, now, merges)
        if len(self.calls) >= limit and (is_busy or wait > _LONG_WAIT_SECONDS):
            raise StatusError(
                Code.UNAVAILABLE,
                f"Model {self._model!r} is overloaded: {len(self.calls)} requests are waiting. "
                f"Try again shortly. See --max-queue, which is {limit}.",
            )
        allowed = self._deadline(call, now) - now
        # One that seems too slow even without waiting is tried only when nothing else is running.
        affordable = _WAIT_SHARE * (allowed - run)
        if wait > affordable and (self.running or wait):
            self._full_until, self._refused_seconds = now + (wait - max(affordable, 0)) / 2, allowed
            raise self.too_busy()

    def would_refuse(self, call: Call) -> bool:
        """Whether a call like this was just refused, in which case it need not be decoded."""
        if call.started > self._full_until:
            return False
        return self._deadline(call, call.started) - call.started < 1.1 * self._refused_seconds

    def too_busy(self) -> StatusError:
        message = f"Model {self._model!r} is overloaded, and could not answer in time."
        return StatusError(Code.UNAVAILABLE, f"{message} Try again shortly.")

    def seconds_left(self, call: Call, now: float) -> float:
        """For the run of a call whose turn has come. Raises if others can use the time better."""
        if call.deadline < now or call.outcome is not None:
            raise expired()
        if not self.calls:
            return math.inf
        if self.run_times.expect(call.bytes, now) > (left := self._deadline(call, now) - now):
            raise self.too_busy()
        return left

    def learn_from(self, batch: Batch, now: float) -> None:
        """Call this for a batch that succeeded, before its calls end."""
        self._patience.answered += sum([bool(call.queue) for call in batch.calls])
        if batch.started < self.threads.lowered_at:
            return  # It ran in a crowd that is now gone.
        self.run_times.add(batch.bytes, now - batch.started, now)
        # Runs that mostly wait for a processor, and use up their callers' time, are too many.
        first, crowd = batch.calls[0], len(self.running) + 1
        is_starved = batch.seconds > 1.5 * batch.cpu_seconds > 0
        if is_starved and 2 * batch.seconds > self._deadline(first, now) - first.started:
            self.threads.lower(crowd, batch.seconds, now)
            self.run_times.scale(self.threads.at(now) / crowd)

    def charge(self) -> None:
        """Tells the worker's memory budget what is held here."""
        held = self.bytes + sum([batch.bytes for batch in self.running.values()])
        self._buffers.request_bytes += held - self._charged_bytes
        self._charged_bytes = held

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
        self._half_closed += 1
        asyncio.get_running_loop().call_later(_HALF_CLOSED_SECONDS, drop_unless_started)

    def _remove(self, call: Call) -> bool:
        if is_waiting := call in self.calls:
            self.calls.remove(call)
            self.bytes -= call.bytes
        return is_waiting

    def _note_departure(self, call: Call) -> None:
        now, call.queue = monotonic(), None
        # A caller who leaves sooner than a run takes could not have been served by any queue.
        is_telling = 0 < self.run_times.expect(call.bytes, now) < now - call.started
        if is_telling and not call.caller.states_deadline:
            self._patience.add_departure(now - call.started, now)

    def _deadline(self, call: Call, now: float) -> float:
        if call.caller.states_deadline:
            return call.deadline
        return min(call.deadline, call.started + self._patience.seconds(now))

    def _forecast(self, call: Call, now: float, merges: bool) -> tuple[float, float]:
        """How long the call would wait for its run to start, and how long the run would take."""
        running = self.running.values()
        # Until a run has ended, the best guess is how long the first has taken so far.
        so_far = now - next(iter(running)).started if running else 0

        def expect(size: float, now: float) -> float:
            return self.run_times.expect(size, now) or so_far

        waiting = max(len(self.calls) - self._half_closed, 0)
        if merges and call.rows:
            size = self.bytes + call.bytes
            batches = math.ceil(call.rows * size / call.bytes / self._max_rows)
            run = expect(size / batches, now)
            ahead = (batches - 1) * run
        else:
            run = expect(call.bytes, now)
            ahead = waiting * expect(self.bytes / len(self.calls), now) if waiting else 0
        if not running:
            return ahead * self.slowdown, run
        threads = self.threads.at(now)
        if len(running) + waiting < threads:
            return 0, run
        # A run that is overdue is expected to take as long again.
        next_free = min(abs(b.started + self.run_times.expect(b.bytes, now) - now) for b in running)
        return next_free + ahead / threads, run

    def _check_not_stuck(self, now: float) -> None:
        """TensorFlow cannot interrupt a run on its caller's thread, so only a restart helps."""
        if all(
            now - batch.started > 2 * self._settings.drain_seconds
            and all(call.outcome is not None for call in batch.calls)
            for batch in self.running.values()
        ):
            message = f"Model {self._model!r} is stuck on abandoned calls. The worker will restart."
            logs.warning(message, event="stuck", model=self._model)
            while self.calls:
                self.calls.popleft().fail(StatusError(Code.UNAVAILABLE, message))
            self.bytes = 0
            signal.raise_signal(signal.SIGTERM)
            raise StatusError(Code.UNAVAILABLE, message)
