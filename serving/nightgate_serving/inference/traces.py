"""Traces a share of the calls: the whole call, its wait in the queue, and the model's run.

A call and its batch already hold every time that a trace needs. So the spans are made once the
call has been answered, and with traces off nothing here is imported or run.
"""

import gc
import threading
import time
from collections import deque
from random import random
from typing import NamedTuple

from nightgate_core.errors import StatusError
from nightgate_serving.inference.call import Batch, Call
from nightgate_serving.statuses import http_status
from nightgate_serving.telemetry.spans import Span, Spans

# In `traceparent`: the lower half of the trace id, and the flags of a trace that is not sampled.
_LOWER_ID, _UNSAMPLED_ENDINGS = slice(19, 35), ("-00", "-02")
_UNTRACED = "other"  # Health probes, scrapes and the dashboard.
# Spans are made many at a time, which is three times as quick as making each between two requests.
_CALLS_AT_ONCE, _MAX_WAIT_SECONDS = 128, 0.5
_MAX_WAITING_CALLS = 4096  # Past this, the oldest are dropped.


class _Run(NamedTuple):
    """The batch that a call was part of."""

    version: int
    rows: int
    started: float
    seconds: float
    has_failed: bool


class _Ended(NamedTuple):
    """What a trace needs of a call. The call itself would keep its request in memory."""

    headers: dict[str, str]
    may_begin_a_trace: bool
    api: str
    model: str
    request_id: str
    started: float
    ended: float
    error: StatusError | None
    run: _Run | None


class Traces:
    """Listens to the completion hook, after the answers have gone."""

    def __init__(self, exporter: str) -> None:
        self._spans = Spans(exporter)
        self._rate, self._follows_parent, self._headers = self._spans.sampling
        self._sees_all = not set(self._headers) <= {"traceparent", "tracestate"}
        obeys_flags = self._follows_parent and not self._sees_all
        self._unsampled_endings = _UNSAMPLED_ENDINGS if obeys_flags else ()
        self._highest_id = f"{min(round(self._rate * 2**64), 2**64 - 1):016x}"
        self._waiting: deque[_Ended] = deque(maxlen=_MAX_WAITING_CALLS)
        self._is_due, self._is_closing = threading.Event(), False
        self._thread = threading.Thread(target=self._send_all, daemon=True)
        self._thread.start()
        gc.freeze()  # Or each full collection would go through all that the SDK has imported.

    def add(self, calls: list[Call], batch: Batch | None) -> None:
        """Asking the SDK about each call would cost a third of a quick one, so few get that far."""
        unsampled = self._unsampled_endings
        for call in calls:
            parent = call.caller.header("traceparent")
            if not parent.endswith(unsampled):
                may_begin = random() < self._rate
                if may_begin or self._sees_all or (parent and self._may_keep(parent)):
                    self._note(call, batch, may_begin)

    def _may_keep(self, parent: str) -> bool:
        return self._follows_parent or parent[_LOWER_ID] <= self._highest_id

    def close(self, seconds: float) -> None:
        """Sends what is waiting, unless the collector takes too long."""
        self._is_closing = True
        self._is_due.set()
        self._thread.join(seconds)

    def _note(self, call: Call, batch: Batch | None, may_begin: bool) -> None:
        meter, header, run = call.meter, call.caller.header, None
        if meter.api == _UNTRACED:
            return
        if batch:
            has_failed = batch.feed is not None and batch.outputs is None
            seconds = batch.model_seconds or batch.seconds
            run = _Run(batch.source.version, batch.rows or 1, batch.started, seconds, has_failed)
        headers = {name: header(name) for name in self._headers}
        error = call.outcome if isinstance(call.outcome, StatusError) else None
        about = meter.api, meter.model, call.request_id, call.started, time.monotonic()
        self._waiting.append(_Ended(headers, may_begin, *about, error, run))
        if len(self._waiting) == _CALLS_AT_ONCE:
            self._is_due.set()

    def _send_all(self) -> None:
        is_last = False
        while not is_last:
            self._is_due.wait(_MAX_WAIT_SECONDS)
            self._is_due.clear()
            is_last, zero = self._is_closing, time.time_ns() - time.monotonic_ns()
            while self._waiting:
                self._send(self._waiting.popleft(), zero)
        self._spans.close()

    def _send(self, call: _Ended, zero: int) -> None:
        """`zero` is when the monotonic clock started, in Unix nanoseconds."""
        parent, is_sampled = self._spans.parent(call.headers)
        if not (is_sampled if parent else call.may_begin_a_trace):
            return
        started, ended, parts = zero + int(call.started * 1e9), zero + int(call.ended * 1e9), []
        about: dict[str, str | int] = {"nightgate.model.name": call.model} if call.model else {}
        if call.request_id:
            about["nightgate.request.id"] = call.request_id
        if run := call.run:
            about["nightgate.model.version"] = run.version
            facts = {"nightgate.model.version": run.version, "nightgate.batch.rows": run.rows}
            begun = zero + int(run.started * 1e9)
            model = Span("model", begun, begun + int(run.seconds * 1e9), facts, run.has_failed)
            parts = [Span("queue", started, begun, {}), model]
        if call.error:  # Its message is left out, because it may quote what the caller sent.
            about["error.type"] = call.error.code.name
        is_our_fault = call.error is not None and http_status(call.error) >= 500
        name = f"{call.api} {call.model}".rstrip()
        self._spans.send(parent, Span(name, started, ended, about, is_our_fault), parts)
