"""Reads the head of a request, which is its first line and its headers.

llhttp reads any head, and is the judge of what is valid. Nearly every inference request is a plain
POST of known length, which one regular expression reads in a third of the time. Nothing is cached,
because proxies make each head different.
"""

import functools
import re
from collections.abc import Callable
from typing import cast

import httptools

from nightgate_core.errors import Code, StatusError, invalid
from nightgate_serving.access import unauthenticated
from nightgate_serving.config.settings import Settings
from nightgate_serving.statuses import HttpError, too_large

END_OF_HEAD = b"\r\n\r\n"
_COMPRESSIONS = {b"gzip": "gzip", b"x-gzip": "gzip", b"deflate": "deflate"}
# Any other Content-Encoding is a mistake, such as "UTF-8", which TensorFlow Serving ignores too.
_OTHER_COMPRESSIONS = re.compile(rb"\b(?:br|compress|deflate|gzip|lz4|snappy|zstd)\b")
_REQUEST_ID = re.compile(rb"[!-~]{1,200}")
# A header that the server acts on matches only in its usual form, and only once: `(?(2)(?!))`
# fails if group 2 is already set. So a head whose framing is in any doubt is left to llhttp.
_PLAIN_POST = re.compile(
    rb"""
    (POST\ /[-\w./:%~]*+) (?:\?[-\w./:%~=&+,]*+)? \ HTTP/1\.1\r\n
    (?:
        (?: [Cc]ontent-[Ll]ength:\ (?(2)(?!)) ([0-9]{1,10})
          | [Cc]ontent-[Tt]ype:\ (?(3)(?!)) ([!-~][ -~]*+) (?<!\ )
          | [Xx]-[Rr]equest-[Ii][Dd]:\ (?(4)(?!)) ([!-~]{1,200})
          | [Aa]uthorization:\ (?(5)(?!)) ([ -~]*+)
          | [Tt]raceparent:\ (?(6)(?!)) ([!-~]*+)
          | [Cc]onnection:\ [Kk]eep-[Aa]live
          | (?!(?i: content-(?:length|type|encoding) | connection | proxy-connection | upgrade
                  | transfer-encoding | expect | x-request-id | authorization | traceparent ):)
            [-0-9A-Za-z_]++ : [ -~\x80-\xff]*+
        ) \r\n
    )*? \r\n
    """,
    re.VERBOSE,
)


class Head:
    """A request's first line and headers. The defaults are those of a plain POST."""

    method = b"POST"
    compression = ""  # Or "gzip" or "deflate".
    expects_continue = False
    keeps_alive = True
    refusal: StatusError | None = None  # Why the request will be turned away, if it will.

    def __init__(
        self,
        raw: bytes,
        line: bytes,
        length: int | None,
        content_type: bytes,
        request_id: bytes,
        traceparent: bytes,
    ) -> None:
        self.raw = raw  # As it arrived, with the empty line at its end.
        self.line = line  # The method and the path, by which a route is found.
        self.length = length  # None if the body is chunked.
        self.content_type = content_type
        self.traceparent = traceparent  # With traces on, it is read for every request.
        self.request_id = request_id.decode()
        self.reply_headers = b"X-Request-Id: %b\r\n" % request_id if request_id else b""

    @property
    def path(self) -> bytes:
        return self.line.partition(b" ")[2]

    @property
    def query(self) -> bytes:
        return httptools.parse_url(self._parsed.url).query or b""

    @property
    def headers(self) -> dict[bytes, bytes]:
        """All of them, by lower-case name. To read just one, `header` is quicker."""
        return self._parsed.headers

    def header(self, name: bytes) -> bytes:
        """A header's value by its lower-case name, or nothing. Repeated ones are joined."""
        lower, label = self.raw.lower(), b"\r\n%b:" % name
        if (start := lower.find(label)) < 0:
            return b""
        if lower.find(label, start + 1) >= 0:
            return self.headers.get(name, b"")
        start += len(label)
        return self.raw[start : lower.find(b"\r", start)].strip()

    @functools.cached_property
    def _parsed(self) -> "HeadParser":
        parser = HeadParser()
        parser.feed(self.raw)
        return parser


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


class HeadReader:
    """Turns bytes into a `Head`, and checks its token and its stated size.

    `allows` is given an Authorization header, and `needs_token` a `Head.line`.
    """

    def __init__(
        self,
        settings: Settings,
        allows: Callable[[bytes], bool],
        needs_token: Callable[[bytes], bool],
    ) -> None:
        self._allows, self._needs_token = allows, needs_token
        self._max_head, self._max_body = settings.max_header_bytes, settings.max_request_bytes

    def read_plain(self, data: bytes) -> Head | None:
        """The head that `data` starts with, if it is a plain POST with no reason to be refused."""
        if not (found := _PLAIN_POST.match(data, 0, self._max_head)):
            return None
        line, digits, content_type, request_id, authorization, parent = found.groups(b"")
        if digits and (length := int(digits)) <= self._max_body and self._allows(authorization):
            return Head(found[0], line, length, content_type, request_id, parent)
        return None

    def read(self, raw: bytes) -> Head:
        """Reads any one head. Raises if the request after it could not be found."""
        parsed = HeadParser()
        parsed.feed(raw)
        headers, is_old = parsed.headers, parsed.version == "1.0"
        if parsed.version not in ("1.0", "1.1"):
            raise HttpError(505, Code.UNIMPLEMENTED, "This port speaks HTTP/1.1. gRPC has its own.")
        try:
            line = b"%b %b" % (parsed.method, httptools.parse_url(parsed.url).path or b"/")
        except httptools.HttpParserInvalidURLError as error:
            raise invalid("The request's target is not a valid URL.") from error
        coding = headers.get(b"transfer-encoding")
        if coding is not None and coding.lower() != b"chunked":
            raise StatusError(Code.UNIMPLEMENTED, "The only Transfer-Encoding is chunked.")
        length = None if coding else int(headers.get(b"content-length", b"0").lstrip(b"0") or 0)
        request_id = headers.get(b"x-request-id", b"")
        request_id = request_id if _REQUEST_ID.fullmatch(request_id) else b""
        content_type, parent = headers.get(b"content-type", b""), headers.get(b"traceparent", b"")
        head = Head(raw, line, length, content_type, request_id, parent)
        head._parsed, head.method, head.keeps_alive = parsed, parsed.method, parsed.keeps_alive
        if is_old and parsed.keeps_alive:
            head.reply_headers += b"Connection: keep-alive\r\n"
        encoding = headers.get(b"content-encoding", b"identity").lower()
        head.compression = _COMPRESSIONS.get(encoding, "")
        head.expects_continue = (
            not is_old and headers.get(b"expect", b"").lower() == b"100-continue"
        )
        head.refusal = self._refusal(head, encoding)
        return head

    def _refusal(self, head: Head, encoding: bytes) -> StatusError | None:
        credentials = head.headers.get(b"authorization", b"")
        if not self._allows(credentials) and self._needs_token(head.line):
            return unauthenticated()
        if head.length and head.length > self._max_body:
            return too_large("The body", head.length, self._max_body, "--max-request-bytes")
        if _OTHER_COMPRESSIONS.search(encoding) and not head.compression:
            return HttpError(
                415, Code.INVALID_ARGUMENT, "Content-Encoding must be gzip or deflate."
            )
        return None
