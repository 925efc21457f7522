"""One HTTP/1.1 connection. It has one request in hand at a time, which keeps answers in order."""

import asyncio
import math
from http import HTTPStatus
from time import monotonic
from typing import cast

import orjson

from nightgate_core.errors import Code, StatusError
from nightgate_serving.http.bodies import ChunkedBody
from nightgate_serving.http.heads import END_OF_HEAD, Head, HeadParser
from nightgate_serving.http.routes import JSON, Body, Reply
from nightgate_serving.http.site import Site
from nightgate_serving.inference.buffers import SMALL_BYTES
from nightgate_serving.inference.call import Call
from nightgate_serving.statuses import HttpError, http_status, message_of, too_large

_EXTRA_HEADERS = {
    # Chromium reads one challenge from each header, and asks for no password if they are joined.
    401: b'WWW-Authenticate: Basic realm="nightgate"\r\nWWW-Authenticate: Bearer\r\n',
    503: b"Retry-After: 1\r\n",
}
_MAX_READ_AHEAD_BYTES = 64 << 10
# A larger answer is handed over piece by piece, which shows whether the client is reading it.
_PIECE_BYTES = 256 << 10
_SLOWEST_BYTES_A_SECOND = 8 << 10  # About what a modem manages.
_LINGER_SECONDS = 5
_SPARE_CONNECTIONS = 32  # Past the limit, for health checks only.


class Connection(asyncio.Protocol):
    """Reads requests, starts a `Call` for each by the route table, and writes its outcome."""

    states_deadline = False

    def __init__(self, site: Site) -> None:
        self._site, self._heads, self._routes = site, site.heads, site.routes
        self._hook, self._buffers = site.shared.hook, site.shared.buffers
        self._call: Call | None = None
        self._last_head: Head | None = None
        self._headers = b""  # Of the answer to the call in hand, if it succeeds.
        self._unsent: memoryview | None = None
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
        self._at_end = self._is_surplus = self._is_last_answer = False

    @property
    def is_evictable(self) -> bool:
        """Whether it has no whole request in hand, and no answer to send."""
        return not (self._answering or self._arriving or self._unsent) and self._can_write

    @property
    def last_activity(self) -> float:
        return math.inf if self._has_answered else self._quiet_since

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._write = self._transport.write
        site = self._site
        self._is_surplus = not site.make_room()
        self._is_idle = not self._is_surplus
        site.connections.add(self)
        if len(site.connections) > site.settings.max_connections + _SPARE_CONNECTIONS:
            self._refuse(self._too_many())

    def connection_lost(self, error: Exception | None) -> None:
        self._site.connections.discard(self)
        self._stop_reading()
        self._buffers.hold_answer(self, 0)
        call, self._call, self._answering, self._unsent = self._call, None, None, None
        if call:
            call.cancel()

    def data_received(self, data: bytes) -> None:
        if self._is_idle:
            self._is_idle = False
            if head := self._heads.read_plain(data):
                data = data[len(head.raw) :]
                if head.length == len(data):
                    self.start(head, data)
                    return
                self._arriving = head
        if not self._closing_since:
            self._buffer += data
            self._last_arrival = monotonic()
            self._advance()

    def eof_received(self) -> bool:
        """A client may close its half and still want the answers. More often it has given up."""
        self._at_end = True
        if self._call and self._call.queue:
            self._call.queue.may_leave(self._call)
        is_owed = self._answering or self._unsent or (self._buffer and not self._arriving_since)
        return bool(is_owed) and not self._closing_since and self._transport.can_write_eof()

    def pause_writing(self) -> None:
        self._can_write = self._is_idle = False
        if not self._unsent:
            self._buffers.hold_answer(self, self._transport.get_write_buffer_size())

    def resume_writing(self) -> None:
        self._can_write, self._has_answered = True, True
        self._buffers.hold_answer(self, 0)
        asyncio.get_running_loop().call_soon(self._send_pieces if self._unsent else self._advance)

    def start(self, head: Head, body: bytes, refusal: StatusError | None = None) -> None:
        self._answering = self._last_head = head
        binding = self._routes[head.line]
        if (held := self._site.held) is not None and binding.route.needs_models and not refusal:
            held.append((self, head, body))
            self._buffers.request_bytes += len(body)
            return
        self._headers = binding.headers
        now = monotonic()
        deadline = now + binding.timeout_seconds
        call = Call(self, self._hook, binding.meter, head.request_id, len(body), now, deadline)
        self._call = call
        try:
            if refusal:
                call.fail(refusal)
            else:
                binding.handle(call, head, body)
        except Exception as error:
            call.fail(error)

    def header(self, name: str) -> str:
        if (head := self._last_head) is None:
            return ""
        value = head.traceparent if name == "traceparent" else head.header(name.encode())
        return value.decode("latin-1")

    def respond(self, call: Call) -> None:
        head, site, body = self._answering, self._site, call.outcome
        if call is not self._call or head is None:
            return
        self._answering = self._call = None
        self._has_answered = True
        status, headers = b"200 OK", self._headers
        if type(body) is not bytes:
            if isinstance(body, Body):
                headers = body.headers
            else:
                status, headers, body = body if isinstance(body, Reply) else _failure(call, head)
        goes_on = head.keeps_alive and not site.is_draining
        size = len(body)
        if size > _PIECE_BYTES and head.method != b"HEAD":
            self._unsent, self._is_last_answer, body = memoryview(body), not goes_on, b""
        self._write(
            b"HTTP/1.1 %b\r\nContent-Length: %d\r\n%b%b%b\r\n%b"
            % (
                status,
                size,
                headers,
                site.common_headers,
                head.reply_headers if goes_on else _closing(head.reply_headers),
                b"" if head.method == b"HEAD" else body,
            )
        )
        if self._unsent:
            self._send_pieces()
        elif not goes_on:
            self._close()
        elif self._buffer or self._at_end:
            asyncio.get_running_loop().call_soon(self._advance)
        else:
            self._is_idle = self._can_write

    def drop(self) -> None:
        self._site.connections.discard(self)
        self._transport.abort()

    def check_time(self, now: float) -> None:
        settings = self._site.settings
        if self._has_answered or self._answering:
            self._has_answered, self._quiet_since = False, now
        if self._call:
            if self._call.deadline < now:
                self._call.cancel()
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
        if self._is_idle or self._closing_since or (self._is_surplus and self.is_evictable):
            self._transport.close()

    def _send_pieces(self) -> None:
        unsent = self._unsent
        if not unsent or self._transport.is_closing():
            return
        while unsent and self._can_write:
            self._write(unsent[:_PIECE_BYTES])
            unsent = unsent[_PIECE_BYTES:]
        self._unsent = unsent or None
        if not self._can_write:  # All of the answer stays in memory until its last piece has gone.
            self._buffers.hold_answer(self, len(cast(bytes, unsent.obj)))
        if not unsent and self._is_last_answer:
            self._close()
        elif not unsent:
            asyncio.get_running_loop().call_soon(self._advance)

    def _advance(self) -> None:
        if self._closing_since or self._transport.is_closing():
            return
        is_free = self._answering is None and self._can_write and not self._unsent
        self._read_if(is_free or len(self._buffer) < _MAX_READ_AHEAD_BYTES)
        if not is_free:
            return
        try:
            head = self._arriving = self._arriving or self._take_head()
            body = self._take_body(head) if head else None
            arrived = self._chunks.content if self._chunks else self._buffer
            self._hold(len(arrived) if body is None else 0)
        except StatusError as error:
            self._refuse(error)
            return
        if head and body is not None:
            self._arriving = self._chunks = None
            self._arriving_since, self._is_idle = 0.0, False
            self.start(head, body, head.refusal)
        elif self._at_end:
            self._transport.close()
        elif head or self._buffer:
            self._arriving_since = self._arriving_since or monotonic()
        else:
            self._is_idle = not self._is_surplus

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
        raw = bytes(buffer[: end + len(END_OF_HEAD)])
        head = self._arriving = self._heads.read_plain(raw) or self._heads.read(raw)
        del buffer[: len(raw)]
        if self._is_surplus and self._routes[head.line].route.needs_token:
            self._is_surplus = len(self._site.connections) > self._site.settings.max_connections
            if self._is_surplus:
                raise self._too_many()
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
        growth, self._held_bytes = size - self._held_bytes, size
        self._buffers.request_bytes += growth
        if growth > 0 and size > SMALL_BYTES:
            self._buffers.check_requests()

    def _too_many(self) -> StatusError:
        limit = self._site.settings.max_connections
        message = f"This worker has {limit} busy connections. See --max-connections."
        return StatusError(Code.UNAVAILABLE, message)

    def _read_if(self, wanted: bool) -> None:
        if wanted != self._is_reading and not self._at_end:
            self._is_reading = wanted
            (self._transport.resume_reading if wanted else self._transport.pause_reading)()

    def _refuse(self, error: StatusError) -> None:
        """Fails the request that is arriving, and closes, since the next one cannot be found."""
        head = self._last_head = self._arriving
        meters, now = self._site.shared.meters, monotonic()
        meter = self._routes[head.line].meter if head else meters.get("", "other", "REST")
        call = Call(self, self._hook, meter, head.request_id if head else "", 0, now, now)
        call.fail(error)
        status, headers, body = _failure(call, head)
        headers += (head.reply_headers if head else b"") + self._site.common_headers
        opening = b"HTTP/1.1 %b\r\nContent-Length: %d\r\n" % (status, len(body))
        self._write(b"%b%b\r\n%b" % (opening, _closing(headers), body))
        self._close(is_sending=True)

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
        self._buffer, self._chunks, self._arriving = bytearray(), None, None
        self._hold(0)


def _failure(call: Call, head: Head | None) -> Reply:
    error, status = call.outcome, http_status(call.outcome)
    phrase = "Cancelled" if error.code == Code.CANCELLED else HTTPStatus(status).phrase
    headers = JSON + _EXTRA_HEADERS.get(status, b"")
    if not (head and head.request_id):
        headers += b"X-Request-Id: %b\r\n" % call.request_id.encode()
    return Reply(f"{status} {phrase}".encode(), headers, orjson.dumps({"error": message_of(error)}))


def _closing(headers: bytes) -> bytes:
    return headers.replace(b"Connection: keep-alive\r\n", b"") + b"Connection: close\r\n"
