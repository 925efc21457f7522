"""Runs a WSGI application (PEP 3333) on threads, for requests that the event loop received."""

import asyncio
import io
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote_to_bytes
from wsgiref.types import WSGIApplication, WSGIEnvironment

from nightgate_serving.config.settings import Settings
from nightgate_serving.http.bodies import decompress
from nightgate_serving.http.heads import Head
from nightgate_serving.http.routes import Handler, Parameters, Reply
from nightgate_serving.inference.buffers import Buffers
from nightgate_serving.inference.call import Call

# The body reaches the application whole and unpacked, so these no longer describe it.
_FRAMING = (b"content-length", b"content-encoding", b"transfer-encoding")


class WsgiBridge:
    """Use `bind` as a route's. Each bridge has threads of its own, so none holds up another."""

    def __init__(
        self, application: WSGIApplication, settings: Settings, buffers: Buffers, threads: int
    ) -> None:
        self._buffers = buffers
        self._application, self._settings = application, settings
        self._threads = ThreadPoolExecutor(threads)

    def bind(self, _: Parameters) -> Handler:
        return Handler(self._handle, is_timed=False)

    def bind_without_body(self, _: Parameters) -> Handler:
        """For a route that needs no token, where nobody should get a body unpacked."""
        return Handler(lambda call, head, _: self._handle(call, head, b""), is_timed=False)

    def _handle(self, call: Call, head: Head, body: bytes) -> None:
        def release(_: object) -> None:
            self._buffers.request_bytes -= len(body)

        self._buffers.request_bytes += len(body)
        reply = asyncio.wrap_future(self._threads.submit(self.run, head, body))
        reply.add_done_callback(release)
        call.answer_later(reply)

    def run(self, head: Head, body: bytes) -> Reply:
        content, opening = io.BytesIO(), [b"", b""]

        def start_response(
            status: str, headers: list[tuple[str, str]], *_: object
        ) -> Callable[[bytes], object]:
            # Nothing is sent until the application returns, so a later call may replace this one.
            lines = "".join(f"{k}: {v}\r\n" for k, v in headers if k.lower() != "content-length")
            opening[:] = status.encode("latin-1"), lines.encode("latin-1")
            return content.write

        parts = self._application(self._environment(head, body), start_response)
        try:
            content.writelines(parts)
        finally:
            if hasattr(parts, "close"):
                parts.close()
        return Reply(opening[0], opening[1], content.getvalue())

    def _environment(self, head: Head, body: bytes) -> WSGIEnvironment:
        settings = self._settings
        if head.compression:
            body = decompress(body, head.compression, settings.max_request_bytes)
        environment: WSGIEnvironment = {
            "HTTP_" + name.decode().upper().replace("-", "_"): value.decode("latin-1")
            for name, value in head.headers.items()
            # With an underscore, one header could pass itself off as another.
            if name not in _FRAMING and b"_" not in name
        }
        environment.pop("HTTP_CONTENT_TYPE", None)
        return environment | {
            # The connection leaves the body out of the answer to a HEAD, and needs its length.
            "REQUEST_METHOD": "GET" if head.method == b"HEAD" else head.method.decode(),
            "SCRIPT_NAME": "",
            "PATH_INFO": unquote_to_bytes(head.path).decode("latin-1"),
            "QUERY_STRING": head.query.decode("latin-1"),
            "CONTENT_TYPE": head.content_type.decode("latin-1"),
            "CONTENT_LENGTH": str(len(body)),
            "SERVER_NAME": settings.host,
            "SERVER_PORT": str(settings.http_port),
            "SERVER_PROTOCOL": "HTTP/1.1",
            "wsgi.version": (1, 0),
            "wsgi.url_scheme": "https" if settings.http_tls_files else "http",
            "wsgi.input": io.BytesIO(body),
            "wsgi.errors": sys.stderr,
            "wsgi.multithread": True,
            "wsgi.multiprocess": True,
            "wsgi.run_once": False,
        }
