"""Predict, classify and regress over HTTP."""

import contextlib
import functools
import weakref
from collections.abc import Callable
from time import monotonic
from typing import Any

from nightgate_core.data.rows import row_count
from nightgate_core.data.tensors import Tensors
from nightgate_core.errors import StatusError
from nightgate_core.runtime.feed import Feed
from nightgate_serving.http.bodies import gunzip
from nightgate_serving.http.connection import JSON, OK, Connection
from nightgate_serving.http.heads import Head, Target
from nightgate_serving.inference.batch_queue import BatchQueue
from nightgate_serving.inference.call import BatchCodec, Call, spans
from nightgate_serving.inference.catalog import Catalog, Served
from nightgate_serving.inference.decoding import EXAMPLE_EFFORT, Run
from nightgate_serving.inference.requests import Method, example_inputs
from nightgate_serving.ipc.messages import RequestShape
from nightgate_serving.protocols.tf_serving import bulk_numbers, json_answers, json_requests
from nightgate_serving.protocols.tf_serving.compiled_decoders import (
    ROWS_IN_CACHE,
    UNFIT,
    CompiledDecoder,
    Unsupported,
)
from nightgate_serving.protocols.tf_serving.json_values import parse_object
from nightgate_serving.statuses import as_status, too_large
from nightgate_serving.telemetry.meters import Meter

_MAX_FORMS = 6  # For one version. Callers rarely have more ways of spelling a request.
_WRITERS = {True: json_answers.by_row, False: json_answers.columnar}
_MAX_TARGETS = 1024
_BYTES_A_PARSED_VALUE = 32
_GZIP_EFFORT = 1000  # The most that it can expand.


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
        self.abandon()
        if self.connection.call is self:
            self.connection.reply_error(error)


class _CompiledCodec(BatchCodec):
    """Its calls carry decoded values, which become tensors and then JSON a batch at a time."""

    request_shape: RequestShape

    def __init__(
        self,
        batch_queue: BatchQueue,
        request_shape: RequestShape,
        first_feed: Feed,
        *,
        by_row: bool,
    ) -> None:
        self.batch_queue, self.request_shape, self._by_row = batch_queue, request_shape, by_row
        self._format = CompiledDecoder(
            batch_queue.endpoint, request_shape, first_feed, by_row=by_row
        )
        self.decode, self.consume = self._format.decode, self._format.consume
        self.writer = _WRITERS[by_row]

    def gather(self, calls: list[Call]) -> Feed:
        return self._format.gather([call.payload for call in calls])

    def answers(self, calls: list[Call], outputs: Tensors) -> list[Any]:
        if len(calls) == 1:
            return [self.writer(outputs)]
        is_one_each = row_count(outputs) == len(calls)
        write = json_answers.each_by_row if self._by_row else json_answers.each_columnar
        return write(outputs, None if is_one_each else spans(calls))


class _DecoderCache:
    """What ordinary requests to one version have been seen to look like."""

    def __init__(self) -> None:
        self.numeric: BatchQueue | None = None
        self._forms: list[_CompiledCodec] = []
        self._tried: set[object] = set()

    def learn(
        self, batch_queue: BatchQueue, request_shape: RequestShape, feed: Feed, *, by_row: bool
    ) -> None:
        has_named_rows = by_row and request_shape.uses_names
        endpoint = batch_queue.endpoint
        if not has_named_rows and bulk_numbers.suits(endpoint):
            self.numeric = batch_queue
        key = (
            endpoint.signature.name,
            by_row,
            request_shape,
            feed.row_form,
        )
        if len(self._tried) < _MAX_FORMS and key not in self._tried:
            self._tried.add(key)
            with contextlib.suppress(Unsupported):
                self._forms.append(_CompiledCodec(batch_queue, request_shape, feed, by_row=by_row))

    def fit(self, call: Call, body: bytes) -> _CompiledCodec | None:
        """If the body has a known form, this makes the call ready for that form's lane."""
        for form in self._forms:
            try:
                call.payload, call.rows = form.decode(body)
            except UNFIT:
                continue
            call.form, call.group, call.wanted = form, form, ()
            return form
        return None


class InferenceRoutes:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._settings = catalog, catalog.shared.settings
        self._timeout = self._settings.http_timeout_seconds
        self._max_values = self._settings.max_tensor_bytes // _BYTES_A_PARSED_VALUE
        self._small_bytes = min(bulk_numbers.MIN_BYTES, self._max_values)
        self._shortcuts: weakref.WeakKeyDictionary[Served, _DecoderCache] = (
            weakref.WeakKeyDictionary()
        )
        self._resolved: dict[Target, tuple[Served, _DecoderCache, Meter, bytes]] = {}
        catalog.on_change.append(self._resolved.clear)

    def handle(self, connection: Connection, head: Head, target: Target, body: bytes) -> None:
        call = connection.call = HttpCall()
        call.started = started = monotonic()
        call.deadline = call.start_by = started + self._timeout
        call.connection, call.request_id = connection, head.request_id
        call.bytes = size = len(body)
        try:
            served, known, call.meter, call.headers = self._resolved.get(target) or self._resolve(
                target
            )
            if (
                size <= self._small_bytes
                and not head.is_gzipped
                and (form := known.fit(call, body))
            ):
                form.batch_queue.submit(call)
                return
            decode = functools.partial(self._decode, call, served, known, target, head, body)
            effort = 1 if target.action == "predict" else EXAMPLE_EFFORT
            self._catalog.decoders.start(decode, size, _GZIP_EFFORT if head.is_gzipped else effort)
        except Exception as error:
            call.fail(as_status(error))

    def _resolve(self, target: Target) -> tuple[Served, _DecoderCache, Meter, bytes]:
        served = self._catalog.find(target.model, target.version, target.label)
        known = self._shortcuts.setdefault(served, _DecoderCache())
        if len(self._resolved) >= _MAX_TARGETS:
            self._resolved.clear()
        resolved = self._resolved[target] = (
            served,
            known if target.action == "predict" else _DecoderCache(),
            self._catalog.meter(target.model, target.action, "REST"),
            JSON + b"X-Model-Version: %d\r\n" % served.version,
        )
        return resolved

    async def _decode(
        self,
        call: HttpCall,
        served: Served,
        known: _DecoderCache,
        target: Target,
        head: Head,
        body: bytes,
        run: Run,
    ) -> None:
        try:
            if head.is_gzipped:
                body = await run(gunzip, body, self._settings.max_request_bytes)
                call.bytes = len(body)
            if len(body) > self._max_values:
                await run(self._check_values, body)
            if target.action == "predict":
                await self._predict(call, served, known, body, run)
            else:
                method: Method = "classify" if target.action == "classify" else "regress"
                await self._run_examples(call, served, await run(parse_object, body), method, run)
        except Exception as error:
            call.fail(as_status(error))

    def _check_values(self, body: bytes) -> None:
        """Two bytes of JSON can take dozens once parsed."""
        values = body.count(b",") + 2 * body.count(b"[") + 4 * body.count(b"{")
        if values > self._max_values:
            size, limit = values * _BYTES_A_PARSED_VALUE, self._settings.max_tensor_bytes
            raise too_large("The parsed body", size, limit, "--max-tensor-bytes")

    async def _predict(
        self, call: HttpCall, served: Served, known: _DecoderCache, body: bytes, run: Run
    ) -> None:
        if (batch_queue := known.numeric) and (
            found := await run(bulk_numbers.read, body, batch_queue.endpoint.signature)
        ):
            inputs, request_shape, by_row = found
        elif form := await run(known.fit, call, body):
            if (call.rows or 0) > ROWS_IN_CACHE:
                call.writer = form.writer
                form.batch_queue.submit_feed(
                    call, await run(form.consume, call.payload), form.request_shape, ()
                )
            else:
                form.batch_queue.submit(call)
            return
        else:
            request = await run(parse_object, body)
            batch_queue = served.batch_queue(json_requests.signature_name(request))
            inputs, request_shape = await run(
                json_requests.predict_inputs, request, batch_queue.endpoint
            )
            by_row = "instances" in request
        call.writer = _WRITERS[by_row]
        batch_queue.submit_tensors(call, inputs, request_shape)
        if call.rows:
            known.learn(batch_queue, request_shape, call.payload, by_row=by_row)

    async def _run_examples(
        self, call: HttpCall, served: Served, request: dict[str, Any], method: Method, run: Run
    ) -> None:
        batch_queue = served.example_queue(json_requests.signature_name(request), method)
        batch = await run(json_requests.example_batch, request, served.servable.adapter)
        inputs = await run(example_inputs, batch, self._settings.max_tensor_bytes)
        write = json_answers.classified if method == "classify" else json_answers.regressed
        call.writer = functools.partial(write, len(inputs["inputs"]))
        batch_queue.submit_tensors(call, inputs, RequestShape())
