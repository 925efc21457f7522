"""Takes an Arrow body from its arrival to its queue, within the limits that JSON has."""

import functools
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from nightgate_core.data.tensors import Tensors
from nightgate_serving.http.heads import Head
from nightgate_serving.http.routes import Body
from nightgate_serving.inference.call import Call, Decoded
from nightgate_serving.inference.catalog import Served
from nightgate_serving.inference.context import WorkerContext
from nightgate_serving.inference.decoding import LARGE_BYTES, Run
from nightgate_serving.protocols.arrow import MEDIA_TYPE
from nightgate_serving.protocols.arrow.framing import measure
from nightgate_serving.protocols.json_bodies import BYTES_A_PARSED_VALUE, JsonBodies
from nightgate_serving.statuses import too_large

if TYPE_CHECKING:
    from nightgate_serving.protocols.arrow.requests import ArrowRequest

Submit = Callable[["ArrowRequest", Run], Coroutine[Any, Any, None]]


class ArrowInference:
    """Measures a body first, and then reads it on the loop or on a thread, by its unpacked size."""

    def __init__(self, shared: WorkerContext) -> None:
        self._settings, self._decoders = shared.settings, shared.decoders
        self._bodies = JsonBodies(shared)
        self._is_imported = False

    def predict(self, call: Call, served: Served, head: Head, body: bytes) -> None:
        async def submit(request: "ArrowRequest", run: Run) -> None:
            queue = served.batch_queue(request.signature_name)
            feed, shape, ids = await run(request.read, queue.endpoint, queue.source.id_column)
            call.bytes += request.repeated_bytes
            queue.submit(call, Decoded(feed, _writer(served.version), shape, (), ids))

        served.check_room(call)
        self.start(call, head, body, submit)

    def start(self, call: Call, head: Head, body: bytes, submit: Submit) -> None:
        """`submit` gets the table, and ends by giving the call to a queue."""
        self._bodies.start(call, head, functools.partial(self._measure, call, head, body, submit))

    async def _measure(self, call: Call, head: Head, body: bytes, submit: Submit, run: Run) -> None:
        if head.compression:
            body = await run(self._bodies.unpacked, head, body)
        size, settings = await run(measure, body), self._settings
        if size.unpacked_bytes > (limit := settings.max_request_bytes):
            raise too_large("The unpacked body", size.unpacked_bytes, limit, "--max-request-bytes")
        parsed = size.values * BYTES_A_PARSED_VALUE + size.dictionary_bytes
        if parsed > (limit := settings.max_tensor_bytes):
            raise too_large("The parsed body", parsed, limit, "--max-tensor-bytes")
        # A column of nulls or of booleans is far more work than its bytes suggest.
        call.bytes = max(len(body), size.unpacked_bytes + size.dictionary_bytes, size.values)

        async def read(run: Run) -> None:
            await submit(await run(self._open, body), run)

        # Importing pyarrow takes a tenth of a second or more, so the first call goes to a thread.
        self._decoders.start(call, read, 1 if self._is_imported else LARGE_BYTES)

    def _open(self, body: bytes) -> "ArrowRequest":
        from nightgate_serving.protocols.arrow.requests import ArrowRequest

        self._is_imported = True
        settings = self._settings
        return ArrowRequest(body, settings.max_request_bytes, settings.max_tensor_bytes)


@functools.lru_cache(maxsize=256)
def _writer(version: int) -> Callable[[Tensors], bytes]:
    from nightgate_serving.protocols.arrow.answers import table

    headers = b"Content-Type: %b\r\nX-Model-Version: %d\r\n" % (MEDIA_TYPE, version)

    def write(outputs: Tensors) -> bytes:
        answer = Body(table(outputs))
        answer.headers = headers
        return answer

    return write
