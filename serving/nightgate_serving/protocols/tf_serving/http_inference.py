"""Takes a request to predict, explain, classify or regress from its HTTP body to its queue."""

import contextlib
import functools
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from nightgate_core.data.rows import row_count
from nightgate_core.data.saved_model import DEFAULT_SIGNATURE
from nightgate_core.data.tensors import Tensors
from nightgate_core.errors import invalid
from nightgate_core.runtime.feed import Feed
from nightgate_serving.http.heads import Head
from nightgate_serving.http.routes import JSON, Handler, Parameters
from nightgate_serving.inference.batch_queue import BatchQueue
from nightgate_serving.inference.call import BatchCodec, Call, Decoded, spans
from nightgate_serving.inference.catalog import Catalog, Served
from nightgate_serving.inference.decoding import EXAMPLE_EFFORT, Run
from nightgate_serving.inference.requests import Method, example_inputs
from nightgate_serving.ipc.messages import RequestShape
from nightgate_serving.protocols.arrow import MEDIA_TYPE as ARROW
from nightgate_serving.protocols.arrow.http_inference import ArrowInference
from nightgate_serving.protocols.json_bodies import JsonBodies
from nightgate_serving.protocols.tf_serving import bulk_numbers, json_answers, json_requests
from nightgate_serving.protocols.tf_serving.compiled_decoders import (
    ROWS_IN_CACHE,
    UNFIT,
    CompiledDecoder,
    Unsupported,
)
from nightgate_serving.protocols.tf_serving.json_values import parse_object
from nightgate_serving.protocols.tf_serving.messages import example_queue

if TYPE_CHECKING:
    from nightgate_serving.protocols.arrow.requests import ArrowRequest

_MAX_CODECS = 6  # For one version. Callers rarely have more ways of spelling a request.
_WRITERS = {True: json_answers.by_row, False: json_answers.columnar}


def chosen_version(path: Parameters) -> tuple[str, int | None, str | None]:
    """The model, version and label that a path names."""
    return path["model"], int(path["version"]) if "version" in path else None, path.get("label")


class _CompiledCodec(BatchCodec):
    """For one way of spelling a request. Values become tensors, then JSON, a batch at a time."""

    holds_objects = True

    def __init__(self, queue: BatchQueue, shape: RequestShape, first: Feed, *, by_row: bool):
        self.queue, self.shape, self.write = queue, shape, _WRITERS[by_row]
        self.decoder = CompiledDecoder(
            queue.endpoint, shape, first, by_row=by_row, id_column=queue.source.id_column
        )
        self.decode = self.decoder.decode
        self._write_each = json_answers.each_by_row if by_row else json_answers.each_columnar

    def gather(self, calls: list[Call]) -> tuple[Feed, Sequence[str]]:
        feed, calls[0].batch_ids = self.decoder.gather([call.payload for call in calls])
        return feed, ()

    def answers(self, calls: list[Call], outputs: Tensors) -> Sequence[bytes]:
        if len(calls) == 1:
            return [self.write(outputs)]
        is_one_each = row_count(outputs) == len(calls)
        return self._write_each(outputs, None if is_one_each else spans(calls))

    def request_shapes(self, calls: list[Call]) -> Iterable[tuple[RequestShape, int]]:
        return ((self.shape, len(calls)),)

    def row_ids(self, calls: list[Call]) -> Sequence[Any]:
        return calls[0].batch_ids


class _QuickReaders:
    """The quick readers that suit the requests that one version has been sent so far."""

    def __init__(self) -> None:
        self.numeric: BatchQueue | None = None  # Its requests may suit `bulk_numbers`.
        self.codecs: list[_CompiledCodec] = []
        self._tried: set[object] = set()

    def learn(self, queue: BatchQueue, shape: RequestShape, feed: Feed, *, by_row: bool) -> None:
        if not (by_row and shape.uses_names) and bulk_numbers.suits(queue.endpoint):
            self.numeric = queue
        key = (queue.source.signature, by_row, shape, feed.row_form)
        if len(self._tried) < _MAX_CODECS and key not in self._tried:
            self._tried.add(key)
            with contextlib.suppress(Unsupported):
                self.codecs.append(_CompiledCodec(queue, shape, feed, by_row=by_row))

    def decode(self, body: bytes) -> tuple[_CompiledCodec, Any, int] | None:
        """The codec that can read the body, with the payload and the number of rows."""
        for codec in self.codecs:
            try:
                payload, rows = codec.decode(body)
            except UNFIT:
                continue
            return codec, payload, rows
        return None


class HttpInference:
    """Makes the handler for each path that names a model and one of the methods."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._settings = catalog, catalog.shared.settings
        self._bodies = JsonBodies(catalog.shared)
        self._arrow = ArrowInference(catalog.shared)
        self._readers: weakref.WeakKeyDictionary[Served, _QuickReaders] = (
            weakref.WeakKeyDictionary()
        )

    def bind_predict(self, path: Parameters) -> Handler:
        served = self._catalog.find(*chosen_version(path))
        readers = self._readers.setdefault(served, _QuickReaders())
        small_bytes = min(bulk_numbers.MIN_BYTES, self._bodies.unchecked_bytes)

        def handle(call: Call, head: Head, body: bytes) -> None:
            if head.content_type.lower().startswith(ARROW):
                self._arrow.predict(call, served, head, body)
                return
            if call.bytes <= small_bytes and not head.compression:
                for codec in readers.codecs:  # As `readers.decode` does, with one call less.
                    try:
                        payload, rows = codec.decode(body)
                    except UNFIT:
                        continue
                    codec.queue.submit_payload(call, codec, payload, rows, codec)
                    return
            served.check_room(call)
            decode = functools.partial(self._predict, call, served, readers, head, body)
            self._bodies.start(call, head, decode)

        return Handler(handle, _headers(served))

    def bind_examples(self, method: Method, path: Parameters) -> Handler:
        served = self._catalog.find(*chosen_version(path))

        def handle(call: Call, head: Head, body: bytes) -> None:
            served.check_room(call)
            decode = functools.partial(self._examples, call, served, method, head, body)
            self._bodies.start(call, head, decode, EXAMPLE_EFFORT)

        return Handler(handle, _headers(served))

    def bind_explain(self, path: Parameters) -> Handler:
        served = self._catalog.find(*chosen_version(path))

        def handle(call: Call, head: Head, body: bytes) -> None:
            if head.content_type.lower().startswith(ARROW):
                self._arrow.start(call, head, body, functools.partial(_explain_table, call, served))
            else:
                decode = functools.partial(self._explain, call, served, head, body)
                self._bodies.start(call, head, decode)

        return Handler(handle, _headers(served))

    async def _predict(
        self, call: Call, served: Served, readers: _QuickReaders, head: Head, body: bytes, run: Run
    ) -> None:
        if head.compression or len(body) > self._bodies.unchecked_bytes:
            body = await run(self._bodies.text, head, body)
            call.bytes = len(body)
        ids: Sequence[Any] = ()
        if (queue := readers.numeric) and (
            numbers := await run(bulk_numbers.read, body, queue.endpoint.signature)
        ):
            inputs, shape, by_row = numbers
        elif found := await run(readers.decode, body):
            codec, payload, rows = found
            if rows <= ROWS_IN_CACHE:
                codec.queue.submit_payload(call, codec, payload, rows, codec)
            else:
                feed, ids = await run(codec.decoder.consume, payload)
                codec.queue.submit(call, Decoded(feed, codec.write, codec.shape, (), ids))
            return
        else:
            request = await run(parse_object, body)
            queue = served.batch_queue(json_requests.signature_name(request))
            limit = self._settings.max_tensor_bytes
            inputs, shape = await run(json_requests.predict_inputs, request, queue.endpoint, limit)
            by_row = "instances" in request
            if id_column := queue.source.id_column:
                ids = json_requests.row_ids(request, id_column, row_count(inputs))
        feed = queue.endpoint.encode(inputs)
        queue.submit(call, Decoded(feed, _WRITERS[by_row], shape, (), ids))
        if feed.rows:
            readers.learn(queue, shape, feed, by_row=by_row)

    async def _explain(self, call: Call, served: Served, head: Head, body: bytes, run: Run) -> None:
        queue = served.explain_queue
        request = await run(parse_object, await run(self._bodies.text, head, body))
        _check_explainable(json_requests.signature_name(request))
        limit = self._settings.max_tensor_bytes
        inputs, _ = await run(json_requests.predict_inputs, request, queue.endpoint, limit)
        queue.submit(
            call, inputs, functools.partial(json_answers.explained, queue.explainer.columns)
        )

    async def _examples(
        self, call: Call, served: Served, method: Method, head: Head, body: bytes, run: Run
    ) -> None:
        body = await run(self._bodies.text, head, body)
        call.bytes = len(body)
        request = await run(parse_object, body)
        queue = example_queue(served, json_requests.signature_name(request), method, self._settings)
        batch = await run(json_requests.example_batch, request, served.servable.adapter)
        inputs = await run(example_inputs, batch, self._settings.max_tensor_bytes)
        write = json_answers.classified if method == "classify" else json_answers.regressed
        encode = functools.partial(write, len(inputs["inputs"]))
        queue.submit(call, Decoded(queue.endpoint.encode(inputs), encode, RequestShape()))


async def _explain_table(call: Call, served: Served, request: "ArrowRequest", run: Run) -> None:
    queue = served.explain_queue
    _check_explainable(request.signature_name)
    inputs = await run((await run(request.read, queue.endpoint))[0].inputs)
    queue.submit(call, inputs, functools.partial(json_answers.explained, queue.explainer.columns))


def _check_explainable(signature: str) -> None:
    if signature not in ("", DEFAULT_SIGNATURE):
        raise invalid(f"Only the signature {DEFAULT_SIGNATURE!r} can be explained.")


def _headers(served: Served) -> bytes:
    return JSON + b"X-Model-Version: %d\r\n" % served.version
