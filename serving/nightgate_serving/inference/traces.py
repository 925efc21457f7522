"""Traces a share of the calls: the whole call, its wait in the queue, and the model's run.

A call and its batch already note every time that a trace needs. So the spans are made once the
call has been answered, and with traces off nothing here is imported or run.
"""

import time
from random import random

from nightgate_core.errors import StatusError
from nightgate_serving.inference.call import Batch, Call
from nightgate_serving.statuses import http_status
from nightgate_serving.telemetry.spans import Span, Spans

# In `traceparent`: the lower half of the trace id, and the digit that holds the sampled flag.
_LOWER_ID, _FLAGS = slice(19, 35), slice(54, 55)
_SAMPLED_DIGITS = frozenset("13579bdf")
_UNTRACED = "other"  # Health probes, scrapes and the dashboard.


class Traces:
    """Listens to the completion hook, after the answers have gone."""

    def __init__(self, exporter: str) -> None:
        self._spans = Spans(exporter)
        self._rate, self._follows_parent, self._is_w3c_only = self._spans.sampling
        self._highest_id = f"{min(round(self._rate * 2**64), 2**64 - 1):016x}"

    def add(self, calls: list[Call], batch: Batch | None) -> None:
        """Asking the SDK about each call would cost a third of a quick one, so few get that far."""
        rate, follows_parent, sees_all = self._rate, self._follows_parent, not self._is_w3c_only
        for call in calls:
            if random() < rate:
                self._trace(call, batch, may_begin=True)
                continue
            parent = call.caller.header("traceparent")
            if sees_all or (
                parent[_FLAGS] in _SAMPLED_DIGITS
                if follows_parent
                else "" < parent[_LOWER_ID] <= self._highest_id
            ):
                self._trace(call, batch, may_begin=False)

    def close(self, seconds: float) -> None:
        self._spans.close(seconds)

    def _trace(self, call: Call, batch: Batch | None, *, may_begin: bool) -> None:
        meter = call.meter
        if meter.api == _UNTRACED:
            return
        parent, is_sampled = self._spans.parent(call.caller.header)
        if not (is_sampled if parent else may_begin):
            return
        now = time.time_ns()
        zero = now - time.monotonic_ns()
        started, parts = zero + int(call.started * 1e9), []
        about: dict[str, str | int] = {"nightgate.model.name": meter.model} if meter.model else {}
        if call.request_id:
            about["nightgate.request.id"] = call.request_id
        if batch:
            about["nightgate.model.version"] = batch.source.version
            begun = zero + int(batch.started * 1e9)
            has_failed = batch.feed is not None and batch.outputs is None
            ended = begun + int((batch.model_seconds or batch.seconds) * 1e9)
            run = {
                "nightgate.model.version": batch.source.version,
                "nightgate.batch.rows": batch.rows or 1,
            }
            parts = [
                Span("queue", started, begun, {}),
                Span("model", begun, ended, run, has_failed),
            ]
        is_our_fault = False
        if isinstance(call.outcome, StatusError):
            # The message is left out, because it may quote what the caller sent.
            about["error.type"] = call.outcome.code.name
            is_our_fault = http_status(call.outcome) >= 500
        name = f"{meter.api} {meter.model}".rstrip()
        self._spans.send(parent, Span(name, started, now, about, is_our_fault), parts)
