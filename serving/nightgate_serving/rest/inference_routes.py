"""Predict, classify and regress, answered on the event loop."""

import functools
import weakref
from collections.abc import Callable
from itertools import chain
from time import monotonic
from typing import Any

import msgspec

from nightgate_core.errors import StatusError
from nightgate_core.tensors import Tensors
from nightgate_serving.inference.catalog import Catalog, Served
from nightgate_serving.inference.lane import Call, Lane, spans
from nightgate_serving.inference.meters import Meter
from nightgate_serving.inference.requests import Method, example_inputs
from nightgate_serving.messages import Habit
from nightgate_serving.rest import json_answers, json_requests
from nightgate_serving.rest.bodies import gunzip
from nightgate_serving.rest.connection import JSON, OK, Connection
from nightgate_serving.rest.heads import Head, Target
from nightgate_serving.rest.json_values import parse_object
from nightgate_serving.rest.row_formats import RowFormat, Unsupported
from nightgate_serving.statuses import as_status, too_large

_MAX_ROW_LANES = 4  # For one version. Callers rarely have more ways of spelling a row.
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


class RowLane(Lane):
    """Its calls carry decoded rows, which become tensors and then JSON a batch at a time."""

    def __init__(self, like: Lane, habit: Habit, first_feed: Tensors) -> None:
        super().__init__(like.model, like.version, like.endpoint, like.observer, like.shared)
        self._habit = habit
        self._format = RowFormat(like.endpoint, habit, first_feed)
        self.decode = self._format.decode

    def gather(self, calls: list[Call]) -> Tensors:
        if len(calls) == 1:
            return self._format.gather(calls[0].payload)
        return self._format.gather(list(chain.from_iterable([call.payload for call in calls])))

    def answers(self, calls: list[Call], outputs: Tensors) -> list[Any]:
        self.note(self._habit, len(calls))
        if len(calls) == 1:
            return [json_answers.by_row(outputs)]
        rows = json_answers.rows(outputs)
        if len(rows) > len(calls):
            rows = [b",".join(rows[span]) for span in spans(calls)]
        return list(map(b'{"predictions":[%b]}'.__mod__, rows))


class _Shortcuts:
    """What ordinary requests to one version have been seen to look like."""

    def __init__(self) -> None:
        self.lanes: list[RowLane] = []
        self.forms: set[object] = set()

    def learn(self, lane: Lane, habit: Habit, feed: Tensors) -> None:
        form = (lane.endpoint.signature.name, habit, *(a.shape[1:] for a in feed.values()))
        if len(self.forms) < _MAX_ROW_LANES and form not in self.forms:
            self.forms.add(form)
            try:
                self.lanes.append(RowLane(lane, habit, feed))
            except Unsupported:
                return


class InferenceRoutes:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._settings = catalog, catalog.shared.settings
        self._timeout = self._settings.http_timeout_seconds
        self._max_values = self._settings.max_tensor_bytes // _BYTES_A_PARSED_VALUE
        self._shortcuts: weakref.WeakKeyDictionary[Served, _Shortcuts] = weakref.WeakKeyDictionary()
        self._resolved: dict[Target, tuple[Served, list[RowLane], Meter, bytes]] = {}
        catalog.on_change.append(self._resolved.clear)

    def handle(self, connection: Connection, head: Head, target: Target, body: bytes) -> None:
        call = connection.call = HttpCall()
        call.started = started = monotonic()
        call.deadline = started + self._timeout
        call.connection, call.request_id = connection, head.request_id
        try:
            served, lanes, call.meter, call.headers = self._resolved.get(target) or self._resolve(
                target
            )
            if head.is_gzipped:
                body = gunzip(body, self._settings.max_request_bytes)
            call.bytes = size = len(body)
            if size > self._max_values:
                self._check_values(body)
            for lane in lanes:
                try:
                    call.payload = rows = lane.decode(body).instances
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                    continue
                call.rows, call.group, call.wanted = len(rows), True, ()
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

    def _resolve(self, target: Target) -> tuple[Served, list[RowLane], Meter, bytes]:
        served = self._catalog.find(target.model, target.version, target.label)
        lanes = self._shortcuts.setdefault(served, _Shortcuts()).lanes
        if len(self._resolved) >= _MAX_TARGETS:
            self._resolved.clear()
        resolved = self._resolved[target] = (
            served,
            lanes if target.action == "predict" else [],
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
        call.writer = json_answers.by_row if "instances" in request else json_answers.columnar
        lane.submit_tensors(call, inputs, habit)
        if "instances" in request:
            self._shortcuts[served].learn(lane, habit, call.payload)

    def _run_examples(
        self, call: HttpCall, served: Served, request: dict[str, Any], method: Method
    ) -> None:
        lane = served.example_lane(json_requests.signature_name(request), method)
        batch = json_requests.example_batch(request, lane.endpoint)
        inputs = example_inputs(batch, self._settings.max_tensor_bytes)
        write = json_answers.classified if method == "classify" else json_answers.regressed
        call.writer = functools.partial(write, len(inputs["inputs"]))
        lane.submit_tensors(call, inputs, Habit())
