"""Keeps an HTTP body within the limits while it is unpacked and parsed, for every protocol."""

from nightgate_serving.http.bodies import decompress
from nightgate_serving.http.heads import Head
from nightgate_serving.inference.call import Call
from nightgate_serving.inference.context import WorkerContext
from nightgate_serving.inference.decoding import Decode
from nightgate_serving.statuses import too_large

BYTES_A_PARSED_VALUE = 32
_COMPRESSED_EFFORT = 1000  # The most that a compressed body can expand.


class JsonBodies:
    """The checks that come before a JSON or CSV body is parsed."""

    def __init__(self, shared: WorkerContext) -> None:
        self._settings, self._decoders = shared.settings, shared.decoders
        # A body up to this size cannot hold too many values.
        self.unchecked_bytes = shared.settings.max_tensor_bytes // BYTES_A_PARSED_VALUE

    def start(self, call: Call, head: Head, decode: Decode, effort: int = 1) -> None:
        """Like `Decoders.start`, allowing for how large the body may be once it is unpacked."""
        self._decoders.start(call, decode, _COMPRESSED_EFFORT if head.compression else effort)

    def unpacked(self, head: Head, body: bytes) -> bytes:
        if not head.compression:
            return body
        return decompress(body, head.compression, self._settings.max_request_bytes)

    def check_values(self, text: bytes) -> None:
        """Refuses text whose values would take too much memory once parsed."""
        if len(text) > self.unchecked_bytes:
            values = text.count(b",") + 2 * text.count(b"[") + 4 * text.count(b"{")
            if values > self.unchecked_bytes:
                size, limit = values * BYTES_A_PARSED_VALUE, self._settings.max_tensor_bytes
                raise too_large("The parsed body", size, limit, "--max-tensor-bytes")

    def text(self, head: Head, body: bytes) -> bytes:
        """The body, unpacked and checked."""
        self.check_values(body := self.unpacked(head, body))
        return body
