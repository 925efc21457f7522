"""One HTTP/1.1 connection. It has one request in hand at a time, which keeps answers in order."""

import asyncio
from collections.abc import Callable
from email.utils import formatdate
from http import HTTPStatus
from time import monotonic
from typing import cast

import orjson

from nightgate_core.errors import Code, StatusError
from nightgate_serving.config.settings import Settings
from nightgate_serving.http.bodies import ChunkedBody
from nightgate_serving.http.heads import END_OF_HEAD, Head, HeadParser, Heads
from nightgate_serving.inference.call import Call, expired
from nightgate_serving.statuses import HttpError, http_status, message_of, too_large
from nightgate_serving.telemetry.meters import new_request_id

OK = b"200 OK"
JSON = b"Content-Type: application/json\r\n"

_CORS = (
    b"Access-Control-Allow-Origin: *\r\nAccess-Control-Allow-Methods: POST, GET\r\n"
    b"Access-Control-Allow-Headers: Content-Type, Authorization, X-Request-Id\r\n"
    b"Access-Control-Expose-Headers: X-Model-Version, X-Request-Id\r\n"
)
_EXTRA_HEADERS = {
    401: b'WWW-Authenticate: Basic realm="nightgate", Bearer\r\n',
    503: b"Retry-After: 1\r\n",
}
_MAX_READ_AHEAD_BYTES = 64 << 10
_SLOWEST_BYTES_A_SECOND = 8 << 10
_LINGER_SECONDS = 5
_HALF_CLOSED_SECONDS = 0.25


class Site:
    """What the connections of one worker share."""

    def __init__(
        self,
        settings: Settings,
        handle: Callable[["Connection", Head, bytes], None],
        on_failure: Callable[[Head | None, StatusError, str], None],
    ) -> None:
        self.settings, self.handle, self.on_failure = settings, handle, on_failure
        self.heads = Heads(settings)
        self.connections: set[Connection] = set()
        self.arriving_bytes = 0
        self.is_draining = False
        self.sweep()

    def sweep(self) -> None:
        """Call this every so often. One pass over all connections is cheaper than their timers."""
        date = formatdate(usegmt=True).encode()
        self.common_headers = b"Date: %b\r\n%b" % (date, _CORS if self.settings.cors else b"")
        now = monotonic()
        for connection in list(self.connections):
            connection.check_time(now)


class Connection(asyncio.Protocol):
    def __init__(self, site: Site) -> None:
        self.call: Call | None = None  # The call for inference that is waiting for its answer.
        self._site, self._heads = site, site.heads
        self._answering: Head | None = None
        self._is_idle = True  # Nothing in hand, nothing buffered and nothing unsent.
        self._buffer = bytearray()
        self._arriving: Head | None = None
        self._chunks: ChunkedBody | None = None
        self._partial: HeadParser | None = None
        self._scanned = self._held_bytes = 0
        self._arriving_since = self._closing_since = self._last_arrival = 0.0
        self._quiet_since, self._has_answered = monotonic(), False
        self._can_write = self._is_reading = True
        self._at_end = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._write = self._transport.write
        site = self._site
        site.connections.add(self)
        if len(site.connections) > (limit := site.settings.max_connections):
            message = f"This worker has {limit} connections open. See --max-connections."
            self._refuse(StatusError(Code.UNAVAILABLE, message))

    def connection_lost(self, error: Exception | None) -> None:
        self._site.connections.discard(self)
        self._stop_reading()
        self._answering = None
        if self.call:
            self.call.abandon()
            self.call = None

    def data_received(self, data: bytes) -> None:
        if self._is_idle:
            self._is_idle = False
            raw, _, body = data.partition(END_OF_HEAD)
            head = self._heads.get(raw)
            if head is not None and head.usual_length == len(body):
                self._answering = head
                self._site.handle(self, head, body)
                return
        if not self._closing_since:
            self._buffer += data
            self._last_arrival = monotonic()
            self._advance()

    def eof_received(self) -> bool:
        """A client may close its half and still want the answers. More often it has given up."""
        self._at_end = True
        if self.call:
            self.call.start_by = monotonic() + _HALF_CLOSED_SECONDS
        is_owed = self._answering or (self._buffer and not self._arriving_since)
        return bool(is_owed) and not self._closing_since and self._transport.can_write_eof()

    def pause_writing(self) -> None:
        self._can_write = self._is_idle = False

    def resume_writing(self) -> None:
        self._can_write, self._has_answered = True, True
        asyncio.get_running_loop().call_soon(self._advance)

    def reply(self, status: bytes, headers: bytes, body: bytes) -> None:
        """Answers the request in hand, unless the client has gone."""
        head, site = self._answering, self._site
        if head is None:
            return
        self._answering = self.call = None
        self._has_answered = True
        goes_on = head.keeps_alive and not site.is_draining
        self._write(
            b"HTTP/1.1 %b\r\nContent-Length: %d\r\n%b%b%b\r\n%b"
            % (
                status,
                len(body),
                headers,
                site.common_headers,
                head.reply_headers if goes_on else _closing(head.reply_headers),
                b"" if head.method == b"HEAD" else body,
            )
        )
        if not goes_on:
            self._close()
        elif self._buffer or self._at_end:
            asyncio.get_running_loop().call_soon(self._advance)
        else:
            self._is_idle = self._can_write

    def reply_error(self, error: StatusError) -> None:
        self.reply(*self._failure(self._answering, error))

    def check_time(self, now: float) -> None:
        settings = self._site.settings
        if self._has_answered or self._answering:
            self._has_answered, self._quiet_since = False, now
        if self.call:
            if self.call.deadline < now:
                self.call.fail(expired())
        elif self._closing_since:
            unsent = self._transport.get_write_buffer_size()
            if now - self._closing_since > _LINGER_SECONDS + unsent / _SLOWEST_BYTES_A_SECOND:
                self._transport.abort()
        elif self._arriving_since:
            allowed = settings.read_timeout_seconds + self._held_bytes / _SLOWEST_BYTES_A_SECOND
            silence = now - max(self._last_arrival, self._arriving_since)
            if now - self._arriving_since > allowed or silence > settings.read_timeout_seconds:
                message = "The request arrived too slowly. See --read-timeout."
                self._refuse(HttpError(408, Code.DEADLINE_EXCEEDED, message))
        elif now - self._quiet_since > settings.idle_timeout_seconds:
            self._transport.abort()

    def close_if_idle(self) -> None:
        if self._is_idle or self._closing_since:
            self._transport.close()

    def _advance(self) -> None:
        if self._closing_since or self._transport.is_closing():
            return
        is_free = self._answering is None and self._can_write
        self._read_if(is_free or len(self._buffer) < _MAX_READ_AHEAD_BYTES)
        if not is_free:
            return
        try:
            head = self._arriving = self._arriving or self._take_head()
            body = self._take_body(head) if head else None
            self._hold(
                0
                if body is not None
                else len(self._chunks.content if self._chunks else self._buffer)
            )
        except StatusError as error:
            self._refuse(error)
            return
        if head and body is not None:
            self._answering, self._arriving, self._chunks = head, None, None
            self._arriving_since, self._is_idle = 0.0, False
            if head.refusal:
                self.reply_error(head.refusal)
            else:
                self._site.handle(self, head, body)
        elif self._at_end:
            self._transport.close()
        elif head or self._buffer:
            self._arriving_since = self._arriving_since or monotonic()
        else:
            self._is_idle = True

    def _take_head(self) -> Head | None:
        buffer, limit = self._buffer, self._site.settings.max_header_bytes
        if buffer.startswith((b"\r", b"\n")):  # Some clients end a body with a line break.
            buffer[:] = buffer.lstrip(b"\r\n")
        end = buffer.find(END_OF_HEAD, max(self._scanned - 3, 0), limit)
        if end < 0:
            if len(buffer) >= limit:
                error = too_large("The head", len(buffer), limit, "--max-header-bytes")
                raise HttpError(431, error.code, error.message)
            if buffer:  # What can never become a head is refused now, not when time runs out.
                self._partial = self._partial or HeadParser()
                self._partial.feed(bytes(buffer[self._scanned :]))
                self._scanned = len(buffer)
            return None
        self._partial, self._scanned = None, 0
        head = self._arriving = self._heads.parse(bytes(buffer[:end]))
        del buffer[: end + len(END_OF_HEAD)]
        if head.refusal and (head.length is None or head.length > len(buffer)):
            raise HttpError(http_status(head.refusal), head.refusal.code, head.refusal.message)
        if head.expects_continue and head.length != 0 and not buffer:
            self._write(b"HTTP/1.1 100 Continue\r\n\r\n")
        return head

    def _take_body(self, head: Head) -> bytes | None:
        buffer = self._buffer
        if head.length is None:
            chunks = self._chunks = self._chunks or ChunkedBody(
                self._site.settings.max_request_bytes
            )
            chunks.take_from(buffer)
            return bytes(chunks.content) if chunks.is_complete else None
        if len(buffer) < head.length:
            return None
        with memoryview(buffer) as view:
            body = view[: head.length].tobytes()
        del buffer[: head.length]
        return body

    def _hold(self, size: int) -> None:
        site, growth = self._site, size - self._held_bytes
        site.arriving_bytes += growth
        self._held_bytes = size
        is_large = growth > 0 and size > _MAX_READ_AHEAD_BYTES
        if is_large and site.arriving_bytes > site.settings.max_waiting_bytes:
            message = "Too many large requests are arriving at once. See --max-request-bytes."
            raise StatusError(Code.UNAVAILABLE, message)

    def _read_if(self, wanted: bool) -> None:
        if wanted != self._is_reading and not self._at_end:
            self._is_reading = wanted
            (self._transport.resume_reading if wanted else self._transport.pause_reading)()

    def _refuse(self, error: StatusError) -> None:
        """For when the next request's start cannot be known."""
        head = self._arriving
        status, headers, body = self._failure(head, error)
        headers += (head.reply_headers if head else b"") + self._site.common_headers
        headers = _closing(headers)
        self._write(
            b"HTTP/1.1 %b\r\nContent-Length: %d\r\n%b\r\n%b" % (status, len(body), headers, body)
        )
        self._close(is_sending=True)

    def _failure(self, head: Head | None, error: StatusError) -> tuple[bytes, bytes, bytes]:
        """Counts and logs it, and gives the parts of its reply."""
        status = http_status(error)
        phrase = "Cancelled" if error.code == Code.CANCELLED else HTTPStatus(status).phrase
        headers = JSON + _EXTRA_HEADERS.get(status, b"")
        if not (request_id := head and head.request_id):
            request_id = new_request_id()
            headers += b"X-Request-Id: %b\r\n" % request_id.encode()
        self._site.on_failure(head, error, request_id)
        return f"{status} {phrase}".encode(), headers, orjson.dumps({"error": message_of(error)})

    def _close(self, *, is_sending: bool = False) -> None:
        is_sending = is_sending or bool(self._buffer)
        self._stop_reading()
        if not is_sending or self._at_end:
            self._transport.close()
            return
        # Closing with input unread resets the connection, and the client would lose the answer.
        self._read_if(True)
        if self._transport.can_write_eof():
            self._transport.write_eof()

    def _stop_reading(self) -> None:
        self._closing_since, self._is_idle = monotonic(), False
        self._buffer, self._chunks = bytearray(), None
        self._hold(0)


def _closing(headers: bytes) -> bytes:
    return headers.replace(b"Connection: keep-alive\r\n", b"") + b"Connection: close\r\n"
