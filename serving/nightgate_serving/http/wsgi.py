"""Runs a WSGI application on threads, for requests that the event loop received."""

import asyncio
import io
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import unquote_to_bytes
from wsgiref.types import WSGIApplication

from werkzeug.test import run_wsgi_app

from nightgate_serving.http.connection import Connection
from nightgate_serving.http.heads import Head
from nightgate_serving.statuses import as_status

RAW_PATH = "nightgate.raw_path"
_THREADS = 8


class WsgiRoutes:
    def __init__(self, application: WSGIApplication) -> None:
        self._application = application
        self._threads = ThreadPoolExecutor(_THREADS)
        self._probes = ThreadPoolExecutor(1)  # Slow pages must not delay a health check.

    def handle(self, connection: Connection, head: Head, *, is_probe: bool) -> None:
        def reply(done: "asyncio.Future[tuple[bytes, bytes, bytes]]") -> None:
            if error := done.exception():
                connection.reply_error(as_status(error))
            else:
                connection.reply(*done.result())

        threads = self._probes if is_probe else self._threads
        asyncio.get_running_loop().run_in_executor(threads, self._run, head).add_done_callback(
            reply
        )

    def _run(self, head: Head) -> tuple[bytes, bytes, bytes]:
        environ: dict[str, Any] = {
            "HTTP_" + name.decode().upper().replace("-", "_"): value.decode("latin-1")
            for name, value in head.headers.items()
        }
        environ |= {
            # The connection leaves the body out of the answer to a HEAD, and needs its length.
            "REQUEST_METHOD": "GET" if head.method == b"HEAD" else head.method.decode(),
            "SCRIPT_NAME": "",
            "PATH_INFO": unquote_to_bytes(head.path).decode("latin-1"),
            "QUERY_STRING": head.query.decode("latin-1"),
            "SERVER_NAME": "localhost",
            "SERVER_PORT": "80",
            "SERVER_PROTOCOL": "HTTP/1.1",
            "wsgi.url_scheme": "http",
            "wsgi.input": io.BytesIO(),  # None of these routes takes a body.
            "wsgi.errors": sys.stderr,
            RAW_PATH: head.path,
        }
        parts, status, headers = run_wsgi_app(self._application, environ, buffered=True)
        lines = "".join(f"{k}: {v}\r\n" for k, v in headers if k.lower() != "content-length")
        return status.encode(), lines.encode("latin-1"), b"".join(parts)
