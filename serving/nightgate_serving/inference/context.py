"""What all the calls of one worker share, and what happens when any of them ends."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from time import monotonic

from nightgate_core.errors import StatusError
from nightgate_serving.config.settings import Settings
from nightgate_serving.inference.answer_log import AnswerLog
from nightgate_serving.inference.buffers import Buffers
from nightgate_serving.inference.call import Batch, Call, CompletionHook, Listener, spans
from nightgate_serving.inference.decoding import Decoders
from nightgate_serving.telemetry.counters import Counters
from nightgate_serving.telemetry.meters import Meters

_MAX_MODEL_THREADS = 256  # Started only as needed. Each queue has its own, smaller, limit.


class WorkerContext:
    """A worker's settings, threads, memory budget, metrics and completion hook."""

    def __init__(
        self,
        settings: Settings,
        counters: Counters,
        recorders: Sequence[Listener],
        crash_trail: Counters,
    ) -> None:
        """`recorders` are the listeners that were turned on, such as the prediction log."""
        self.crash_trail = crash_trail
        self.settings, self.counters, self.meters = settings, counters, Meters(counters)
        self.threads = ThreadPoolExecutor(_MAX_MODEL_THREADS)
        self.buffers = Buffers(settings.max_waiting_bytes, settings.max_unsent_bytes)
        self.answers = AnswerLog(counters)
        self.decoders = Decoders(self.buffers)
        # Counting comes first, so that whoever has an answer finds it in the metrics. The rest
        # comes after the answers, which need not wait for it.
        self.hook = CompletionHook([_count, _respond, _observe, *recorders])


def _count(calls: list[Call], batch: Batch | None) -> None:
    if batch and not batch.error:
        now = monotonic()
        batch.source.rows[0] += 1 if batch.rows is None else batch.rows
        first = batch.calls[0].meter
        first.runtime.add(batch.model_seconds * 1e6)
        if len(calls) > 1:
            # Nearly always, they all came by one route, and can be counted in one step.
            if latencies := [(now - call.started) * 1e6 for call in calls if call.meter is first]:
                first.successes[0] += len(latencies)
                first.latency.add_all(latencies)
            if len(latencies) == len(calls):
                return
            calls = [call for call in calls if call.meter is not first]
        for call in calls:
            call.meter.successes[0] += 1
            call.meter.latency.add((now - call.started) * 1e6)
        return
    for call in calls:
        if isinstance(call.outcome, StatusError):
            call.meter.failed(call.outcome, call.request_id, call.trace_id)
        elif call.meter.counts_queries:
            call.meter.successes[0] += 1


def _respond(calls: list[Call], batch: Batch | None) -> None:
    for call in calls:
        call.caller.respond(call)


def _observe(calls: list[Call], batch: Batch | None) -> None:
    """Shows the gate what the model was asked and what it gave, even if the callers have left."""
    if not batch or batch.feed is None:
        return
    source, observer = batch.source, batch.source.observer
    for shape, count in batch.calls[0].codec.request_shapes(batch.calls):
        if shape.extra_fields:
            source.ignored_fields[0] += len(shape.extra_fields) * count
        if observer:
            observer.note(shape)
    if observer and batch.outputs is None:
        observer.failed(batch.feed)
    elif observer and batch.outputs is not None and not batch.error:
        observer.answered(batch.feed, batch.outputs, batch.bytes)
    # This is no listener of its own, which would cost every model a call.
    if source.answers and batch.outputs is not None and not batch.error:
        ids = batch.calls[0].codec.row_ids(batch.calls)
        if ids and len(calls) < len(batch.calls):  # Callers who had left were told nothing.
            ids = list(ids)
            for call, rows in zip(batch.calls, spans(batch.calls), strict=True):
                if isinstance(call.outcome, StatusError):
                    ids[rows] = [None] * (call.rows or 0)
        if ids:
            source.answers.add(ids, batch.outputs, batch.bytes)
