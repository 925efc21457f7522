"""A worker's HTTP port."""

import asyncio
import socket
import ssl
from collections.abc import Sequence

from nightgate_core.errors import InputError, StatusError
from nightgate_serving.config.settings import BACKLOG, Settings
from nightgate_serving.http.connection import Connection, Site
from nightgate_serving.http.heads import OPEN_PATHS, Head
from nightgate_serving.http.wsgi import WsgiRoutes
from nightgate_serving.inference.catalog import Catalog
from nightgate_serving.protocols.queries import Queries
from nightgate_serving.protocols.tf_serving.http_routes import InferenceRoutes
from nightgate_serving.worker.flask_app import create_app

_LAST_CALL_SECONDS = 0.3  # For a request that is already on the wire when draining starts.


def ssl_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.http_tls_files:
        return None
    certificate, key, client_ca = settings.http_tls_files
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password="")
        if client_ca:
            context.load_verify_locations(client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except ssl.SSLError as error:
        raise InputError(
            f"Cannot use the TLS files ({error.reason or error}). They must be PEM, and the key "
            "must be the certificate's own and have no password."
        ) from error
    return context


class HttpServer:
    def __init__(self, catalog: Catalog, queries: Queries, context: ssl.SSLContext | None) -> None:
        self._catalog, self._settings, self._context = catalog, catalog.shared.settings, context
        self._infer = InferenceRoutes(catalog).handle
        self._pages = WsgiRoutes(create_app(queries, asyncio.get_running_loop()))
        self._site = Site(self._settings, self._hold, self._count_failure)
        self._held: list[tuple[Connection, Head, bytes]] = []
        self._listeners: list[asyncio.Server] = []
        catalog.on_change.append(self._release)
        self._sweep()

    async def listen(self, sockets: Sequence[socket.socket]) -> None:
        for listening in sockets:
            listener = await asyncio.get_running_loop().create_server(
                lambda: Connection(self._site), sock=listening, backlog=BACKLOG, ssl=self._context
            )
            self._listeners.append(listener)

    async def drain(self) -> None:
        self._site.is_draining = True
        for listener in self._listeners:
            listener.close()
        self._release()
        if self._site.connections:
            await asyncio.sleep(_LAST_CALL_SECONDS)
        while self._site.connections:
            for connection in list(self._site.connections):
                connection.close_if_idle()
            await asyncio.sleep(0.02)

    def _handle(self, connection: Connection, head: Head, body: bytes) -> None:
        if head.target:
            self._infer(connection, head, head.target, body)
        else:
            self._pages.handle(connection, head, is_probe=head.path in OPEN_PATHS)

    def _count_failure(self, head: Head | None, error: StatusError, request_id: str) -> None:
        target = head and head.target
        model, action = (target.model, target.action) if target else ("", "other")
        self._catalog.meter(model, action, "REST").failed(error, request_id)

    def _hold(self, connection: Connection, head: Head, body: bytes) -> None:
        """At start-up, a call waits for the models instead of being told that there are none."""
        if head.path.startswith(b"/v1/"):
            self._held.append((connection, head, body))
        else:
            self._handle(connection, head, body)

    def _release(self) -> None:
        if self._catalog.has_begun.is_set() or self._site.is_draining:
            self._site.handle = self._handle
            held, self._held = self._held, []
            for request in held:
                self._handle(*request)

    def _sweep(self) -> None:
        period = min(
            1.0, self._settings.http_timeout_seconds / 5, self._settings.read_timeout_seconds / 5
        )
        asyncio.get_running_loop().call_later(max(period, 0.01), self._sweep)
        self._site.sweep()
