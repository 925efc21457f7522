"""Parses a request's line and headers with llhttp, and remembers the result.

A client sends the same head again and again, and looking it up costs a tenth of parsing it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import httptools

from nightgate_core.errors import Code, StatusError, invalid
from nightgate_serving.config.settings import Settings
from nightgate_serving.statuses import HttpError, too_large

END_OF_HEAD = b"\r\n\r\n"
_MAX_REMEMBERED_HEADS, _MAX_REMEMBERED_BYTES = 4096, 2048
# Any other Content-Encoding is a mistake, such as "UTF-8", which TensorFlow Serving ignores too.
_OTHER_COMPRESSIONS = re.compile(rb"\b(?:br|compress|deflate|gzip|lz4|snappy|zstd)\b")
_REQUEST_ID = re.compile(rb"[\x21-\x7e]{1,200}")


@dataclass(slots=True)
class Head:
    """A request's line and headers. One object serves every request with the same bytes."""

    line: bytes  # The method and the path, by which a route is found.
    method: bytes
    path: bytes
    query: bytes
    headers: dict[bytes, bytes]
    length: int | None  # None if the body is chunked.
    is_gzipped: bool
    expects_continue: bool
    keeps_alive: bool
    request_id: str
    reply_headers: bytes
    refusal: StatusError | None
    usual_length: int = -1  # The body's length, if the request needs no special handling.


class HeadParser:
    """Collects what llhttp finds. Feed it the bytes of one head and nothing after them."""

    def __init__(self) -> None:
        self.url = b""
        self.headers: dict[bytes, bytes] = {}
        self.version = ""
        self.method, self.keeps_alive = b"", False
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)

    def feed(self, data: bytes) -> None:
        try:
            cast(httptools.HttpRequestParser, self._parser).feed_data(data)
        except httptools.HttpParserUpgrade:
            pass  # Some clients offer HTTP/2 on every request. It is fine to answer in HTTP/1.1.
        except httptools.HttpParserError as error:
            raise invalid(f"This is not valid HTTP/1.1: {error}.") from error
        if self.version:
            self._parser = None  # Spares the garbage collector a cycle.

    def on_url(self, part: bytes) -> None:
        self.url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        name, value = name.lower(), value.strip()
        self.headers[name] = self.headers[name] + b", " + value if name in self.headers else value

    def on_headers_complete(self) -> None:
        parser = cast(httptools.HttpRequestParser, self._parser)
        self.method, self.version = parser.get_method(), parser.get_http_version()
        self.keeps_alive = parser.should_keep_alive()


class HeadCache(dict[bytes, Head]):
    """Parsed heads by their bytes, without the empty line at the end."""

    def __init__(self, settings: Settings, check_token: Callable[[Head], StatusError | None]):
        self._settings, self._check_token = settings, check_token

    def parse(self, raw: bytes) -> Head:
        if head := self.get(raw):
            return head
        parser = HeadParser()
        parser.feed(raw + END_OF_HEAD)
        head = self._describe(parser)
        if len(raw) <= _MAX_REMEMBERED_BYTES and not head.request_id:
            if len(self) >= _MAX_REMEMBERED_HEADS:
                self.clear()
            self[raw] = head
        return head

    def _describe(self, parsed: HeadParser) -> Head:
        headers, is_old = parsed.headers, parsed.version == "1.0"
        if parsed.version not in ("1.0", "1.1"):
            raise HttpError(505, Code.UNIMPLEMENTED, "This port speaks HTTP/1.1. gRPC has its own.")
        try:
            url = httptools.parse_url(parsed.url)
        except httptools.HttpParserInvalidURLError as error:
            raise invalid("The request's target is not a valid URL.") from error
        coding = headers.get(b"transfer-encoding")
        if coding is not None and coding.lower() != b"chunked":
            raise StatusError(Code.UNIMPLEMENTED, "The only Transfer-Encoding is chunked.")
        length = None if coding else int(headers.get(b"content-length", b"0").lstrip(b"0") or 0)
        request_id = headers.get(b"x-request-id", b"")
        request_id = request_id if _REQUEST_ID.fullmatch(request_id) else b""
        reply_headers = b"X-Request-Id: %b\r\n" % request_id if request_id else b""
        if is_old and parsed.keeps_alive:
            reply_headers += b"Connection: keep-alive\r\n"
        path = url.path or b"/"
        encoding = headers.get(b"content-encoding", b"identity").lower()
        head = Head(
            line=b"%b %b" % (parsed.method, path),
            method=parsed.method,
            path=path,
            query=url.query or b"",
            headers=headers,
            length=length,
            is_gzipped=encoding in (b"gzip", b"x-gzip"),
            expects_continue=not is_old and headers.get(b"expect", b"").lower() == b"100-continue",
            keeps_alive=parsed.keeps_alive,
            request_id=request_id.decode(),
            reply_headers=reply_headers,
            refusal=None,
        )
        head.refusal = self._refusal(head, encoding)
        if length and not head.refusal:
            head.usual_length = length
        return head

    def _refusal(self, head: Head, encoding: bytes) -> StatusError | None:
        if refusal := self._check_token(head):
            return refusal
        limit = self._settings.max_request_bytes
        if head.length and head.length > limit:
            return too_large("The body", head.length, limit, "--max-request-bytes")
        if _OTHER_COMPRESSIONS.search(encoding) and not head.is_gzipped:
            return HttpError(415, Code.INVALID_ARGUMENT, "The only Content-Encoding is gzip.")
        return None
