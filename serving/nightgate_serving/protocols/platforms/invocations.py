"""`POST /invocations`, from a request's body to the queue of the server's one model."""

import functools
import re
from collections.abc import Callable

from nightgate_core.data.rows import row_count
from nightgate_core.data.tensors import Tensors
from nightgate_core.errors import Code, StatusError, invalid
from nightgate_core.runtime.adapter import ModelAdapter
from nightgate_serving.http.heads import Head
from nightgate_serving.http.routes import Body, Handler, Parameters
from nightgate_serving.inference.call import Call, Decoded
from nightgate_serving.inference.catalog import Catalog, Served
from nightgate_serving.inference.decoding import Run
from nightgate_serving.protocols.arrow import MEDIA_TYPE as ARROW
from nightgate_serving.protocols.json_bodies import JsonBodies
from nightgate_serving.protocols.platforms import answers, bodies
from nightgate_serving.protocols.tf_serving import json_requests
from nightgate_serving.protocols.tf_serving.http_inference import HttpInference
from nightgate_serving.statuses import HttpError, too_large

Read = Callable[[bytes, ModelAdapter], bodies.Request]

_JSON, _CSV = b"application/json", b"text/csv"
_JSON_LINES = (b"application/jsonlines", b"application/jsonl", b"application/x-ndjson")
_READERS: dict[bytes, Read] = {
    # curl says that a body is a form unless it is told otherwise.
    **dict.fromkeys((_JSON, b"", b"application/x-www-form-urlencoded"), bodies.from_json),
    **dict.fromkeys(_JSON_LINES, bodies.from_json_lines),
    _CSV: bodies.from_csv,
}
_WRITERS: dict[bytes, Callable[[Tensors], bytes]] = {
    _JSON: answers.as_json,
    **dict.fromkeys(_JSON_LINES, answers.as_json_lines),
    _CSV: answers.as_csv,
}
_CSV_HEADER = re.compile(rb'header="?(present|absent)', re.IGNORECASE)  # As in RFC 4180.
_STARTS_WITH_INSTANCES = re.compile(rb'\s*\{\s*"instances"')
# SageMaker passes on no other header, and its own TensorFlow container reads this attribute.
_ATTRIBUTES = b"x-amzn-sagemaker-custom-attributes"
_MODEL_ATTRIBUTE = re.compile(rb"tfs-model-name=([^,;\s]+)")
_EFFORT = 4  # These forms take about this many times as long to read as those of `:predict`.
_BYTES_A_LINE = 128  # What even the shortest takes, once it is parsed.


class Invocations:
    """Makes the handler of a route that names no model."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._bodies = catalog, JsonBodies(catalog.shared)
        self._predict = HttpInference(catalog)

    def bind(self, _: Parameters) -> Handler:
        names = self._catalog.names
        if len(names) == 1:
            return self._bind_model(names[0])
        bind_model = functools.cache(self._bind_model)

        def handle(call: Call, head: Head, body: bytes) -> None:
            if not (found := _MODEL_ATTRIBUTE.search(head.header(_ATTRIBUTES))):
                raise invalid(
                    f"This route needs a server with one model, and there are: {', '.join(names)}. "
                    "Choose one with X-Amzn-SageMaker-Custom-Attributes: tfs-model-name=NAME."
                )
            bind_model(found[1].decode(errors="replace"), is_default=False).handle(call, head, body)

        return Handler(handle)

    def _bind_model(self, name: str, *, is_default: bool = True) -> Handler:
        """Only the default model's answers can use the route's headers, which name a version."""
        try:
            served = self._catalog.find(name)
        except StatusError as error:
            raise error if name not in self._catalog.names else _not_ready(error) from None
        predict = self._predict.bind_predict({"model": name})

        def handle(call: Call, head: Head, body: bytes) -> None:
            call.name_model(name)
            if head.content_type.lower().startswith(ARROW):
                predict.handle(call, head, body)
                return
            read, accepted = _reader(head.content_type), _accepted(head.header(b"accept"))
            is_json = read is bodies.from_json and accepted == _JSON
            if is_default and is_json and _STARTS_WITH_INSTANCES.match(body):
                predict.handle(call, head, body)  # It is a `:predict` request, and that is quicker.
                return
            served.check_room(call)
            write = functools.partial(_answer, accepted, served.version)
            decode = functools.partial(self._decode, call, served, head, body, write)
            self._bodies.start(call, head, decode, _EFFORT)

        return Handler(handle, predict.headers)

    async def _decode(
        self,
        call: Call,
        served: Served,
        head: Head,
        body: bytes,
        write: Callable[[Tensors], bytes],
        run: Run,
    ) -> None:
        read = _reader(head.content_type)
        body = await run(self._bodies.text, head, body)
        call.bytes = len(body)
        if read is not bodies.from_json:
            await run(self._check_lines, body)
        request = await run(read, body, served.servable.adapter)
        queue = served.batch_queue(json_requests.signature_name(request))
        limit = self._catalog.shared.settings.max_tensor_bytes
        inputs, shape = await run(json_requests.predict_inputs, request, queue.endpoint, limit)
        id_column = queue.source.id_column
        ids = json_requests.row_ids(request, id_column, row_count(inputs)) if id_column else ()
        queue.submit(call, Decoded(queue.endpoint.encode(inputs), write, shape, (), ids))

    def _check_lines(self, body: bytes) -> None:
        size = _BYTES_A_LINE * (body.count(b"\n") + body.count(b"\r") - body.count(b"\r\n"))
        if size > (limit := self._catalog.shared.settings.max_tensor_bytes):
            raise too_large("The parsed body", size, limit, "--max-tensor-bytes")


def _not_ready(error: StatusError) -> StatusError:
    """The caller named no model, so "not found" would mislead. It should try again."""
    return StatusError(Code.UNAVAILABLE, error.message)


def _reader(content_type: bytes) -> Read:
    if (kind := _media_type(content_type)) == _CSV and (said := _CSV_HEADER.search(content_type)):
        return functools.partial(bodies.from_csv, has_header=said[1].lower() == b"present")
    if kind not in _READERS:
        kinds = b", ".join((_JSON, _JSON_LINES[0], _CSV, ARROW)).decode()
        raise HttpError(415, Code.INVALID_ARGUMENT, f"Content-Type must be one of: {kinds}.")
    return _READERS[kind]


def _media_type(header: bytes) -> bytes:
    return header.partition(b";")[0].strip().lower()


def _accepted(header: bytes) -> bytes:
    """The first type in an Accept header that can be written, or else JSON."""
    if header in (b"", b"*/*", _JSON):
        return _JSON
    return next((kind for kind in map(_media_type, header.split(b",")) if kind in _WRITERS), _JSON)


def _answer(media_type: bytes, version: int, outputs: Tensors) -> bytes:
    body = Body(_WRITERS[media_type](outputs))
    body.headers = b"Content-Type: %b\r\nX-Model-Version: %d\r\n" % (media_type, version)
    return body
