"""Predict, classify and regress, answered on the event loop."""

import contextlib
import functools
import weakref
from collections.abc import Callable
from time import monotonic
from typing import Any

from nightgate_core.errors import StatusError
from nightgate_core.rows import row_count
from nightgate_core.tensors import Tensors
from nightgate_serving.inference.catalog import Catalog, Served
from nightgate_serving.inference.lane import Call, Lane, spans
from nightgate_serving.inference.meters import Meter
from nightgate_serving.inference.requests import Method, example_inputs
from nightgate_serving.messages import Habit
from nightgate_serving.rest import bulk_numbers, json_answers, json_requests
from nightgate_serving.rest.bodies import gunzip
from nightgate_serving.rest.connection import JSON, OK, Connection
from nightgate_serving.rest.formats import UNFIT, Format, Unsupported
from nightgate_serving.rest.heads import Head, Target
from nightgate_serving.rest.json_values import parse_object
from nightgate_serving.statuses import as_status, too_large

_MAX_FORMS = 6  # For one version. Callers rarely have more ways of spelling a request.
_WRITERS = {True: json_answers.by_row, False: json_answers.columnar}
_MAX_TARGETS = 1024
_BYTES_A_PARSED_VALUE = 32


class HttpCall(Call):
    __slots__ = ("connection", "headers", "writer")
    connection: Connection
    headers: bytes
    writer: Callable[[Tensors], bytes]

    def encode(self, outputs: Tensors) -> bytes:
        return self.writer(outputs)

    def succeed(self, answer: bytes) -> None:
        self.connection.reply(OK, self.headers, answer)

    def fail(self, error: StatusError) -> None:
        self.deadline = 0.0
        if self.connection.call is self:
            self.meter.failed(error, self.connection.reply_error(error))


class FormatLane(Lane):
    """Its calls carry decoded values, which become tensors and then JSON a batch at a time."""

    def __init__(self, like: Lane, habit: Habit, first_feed: Tensors, *, by_row: bool) -> None:
        super().__init__(like.model, like.version, like.endpoint, like.observer, like.shared)
        self._habit, self._by_row = habit, by_row
        self._format = Format(like.endpoint, habit, first_feed, by_row=by_row)
        self.decode = self._format.decode

    def gather(self, calls: list[Call]) -> Tensors:
        return self._format.gather([call.payload for call in calls])

    def answers(self, calls: list[Call], outputs: Tensors) -> list[Any]:
        self.note(self._habit, len(calls))
        if len(calls) == 1:
            return [_WRITERS[self._by_row](outputs)]
        is_one_each = row_count(outputs) == len(calls)
        write = json_answers.each_by_row if self._by_row else json_answers.each_columnar
        return write(outputs, None if is_one_each else spans(calls))


class _Shortcuts:
    """What ordinary requests to one version have been seen to look like."""

    def __init__(self) -> None:
        self.lanes: list[FormatLane] = []
        self.numeric: Lane | None = None
        self._forms: set[object] = set()

    def learn(self, lane: Lane, habit: Habit, feed: Tensors, *, by_row: bool) -> None:
        if not lane.endpoint.packing and bulk_numbers.suits(lane.endpoint.signature):
            self.numeric = lane
        form = (lane.endpoint.signature.name, by_row, habit, *(a.shape[1:] for a in feed.values()))
        if len(self._forms) < _MAX_FORMS and form not in self._forms:
            self._forms.add(form)
            with contextlib.suppress(Unsupported):
                self.lanes.append(FormatLane(lane, habit, feed, by_row=by_row))


class InferenceRoutes:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._settings = catalog, catalog.shared.settings
        self._timeout = self._settings.http_timeout_seconds
        self._max_values = self._settings.max_tensor_bytes // _BYTES_A_PARSED_VALUE
        self._shortcuts: weakref.WeakKeyDictionary[Served, _Shortcuts] = weakref.WeakKeyDictionary()
        self._resolved: dict[Target, tuple[Served, _Shortcuts, Meter, bytes]] = {}
        catalog.on_change.append(self._resolved.clear)

    def handle(self, connection: Connection, head: Head, target: Target, body: bytes) -> None:
        call = connection.call = HttpCall()
        call.started = started = monotonic()
        call.deadline = started + self._timeout
        call.connection, call.request_id = connection, head.request_id
        try:
            served, known, call.meter, call.headers = self._resolved.get(target) or self._resolve(
                target
            )
            if head.is_gzipped:
                body = gunzip(body, self._settings.max_request_bytes)
            call.bytes = size = len(body)
            if size > self._max_values:
                self._check_values(body)
            if size > bulk_numbers.MIN_BYTES and known.numeric and _bulk(call, known.numeric, body):
                return
            for lane in known.lanes:
                try:
                    call.payload, call.rows = lane.decode(body)
                except UNFIT:
                    continue
                call.group, call.wanted = True, ()
                lane.submit(call)
                return
            if target.action == "predict":
                self._predict(call, served, parse_object(body))
            else:
                method: Method = "classify" if target.action == "classify" else "regress"
                self._run_examples(call, served, parse_object(body), method)
        except Exception as error:
            call.meter = self._catalog.meter(target.model, target.action, "REST")
            call.fail(as_status(error))

    def _resolve(self, target: Target) -> tuple[Served, _Shortcuts, Meter, bytes]:
        served = self._catalog.find(target.model, target.version, target.label)
        known = self._shortcuts.setdefault(served, _Shortcuts())
        if len(self._resolved) >= _MAX_TARGETS:
            self._resolved.clear()
        resolved = self._resolved[target] = (
            served,
            known if target.action == "predict" else _Shortcuts(),
            self._catalog.meter(target.model, target.action, "REST"),
            JSON + b"X-Model-Version: %d\r\n" % served.version,
        )
        return resolved

    def _check_values(self, body: bytes) -> None:
        """Two bytes of JSON can take dozens once parsed."""
        values = body.count(b",") + 2 * body.count(b"[") + 4 * body.count(b"{")
        if values > self._max_values:
            size, limit = values * _BYTES_A_PARSED_VALUE, self._settings.max_tensor_bytes
            raise too_large("The parsed body", size, limit, "--max-tensor-bytes")

    def _predict(self, call: HttpCall, served: Served, request: dict[str, Any]) -> None:
        lane = served.lane(json_requests.signature_name(request))
        inputs, habit = json_requests.predict_inputs(request, lane.endpoint)
        by_row = "instances" in request
        call.writer = _WRITERS[by_row]
        lane.submit_tensors(call, inputs, habit)
        if call.rows:
            self._shortcuts[served].learn(lane, habit, call.payload, by_row=by_row)

    def _run_examples(
        self, call: HttpCall, served: Served, request: dict[str, Any], method: Method
    ) -> None:
        lane = served.example_lane(json_requests.signature_name(request), method)
        batch = json_requests.example_batch(request, lane.endpoint)
        inputs = example_inputs(batch, self._settings.max_tensor_bytes)
        write = json_answers.classified if method == "classify" else json_answers.regressed
        call.writer = functools.partial(write, len(inputs["inputs"]))
        lane.submit_tensors(call, inputs, Habit())


def _bulk(call: HttpCall, lane: Lane, body: bytes) -> bool:
    if found := bulk_numbers.read(body, lane.endpoint.signature):
        inputs, habit, by_row = found
        call.writer = _WRITERS[by_row]
        lane.submit_tensors(call, inputs, habit)
    return bool(found)
