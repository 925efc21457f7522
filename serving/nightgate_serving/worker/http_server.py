"""A worker's HTTP port."""

import asyncio
import contextlib
import re
import socket
from collections.abc import Sequence
from typing import Any

from nightgate_serving.access import Access
from nightgate_serving.config.settings import BACKLOG
from nightgate_serving.http.connection import Connection
from nightgate_serving.http.routes import Route, RouteTable
from nightgate_serving.http.site import Site
from nightgate_serving.http.wsgi import WsgiBridge
from nightgate_serving.inference.buffers import give_back_memory
from nightgate_serving.protocols.open_inference import http_routes as open_inference
from nightgate_serving.protocols.platforms import http_routes as platforms
from nightgate_serving.protocols.queries import Queries
from nightgate_serving.protocols.tf_serving import http_routes as tf_serving
from nightgate_serving.worker.flask_app import create_app

_PROTOCOLS = (platforms.add_routes, tf_serving.add_routes, open_inference.add_routes)
_PAGE_THREADS = 8
_ACCEPT_SECONDS = 0.01  # An idle worker takes some hundreds of connections in this time.
_MAX_ACCEPTED_AT_ONCE = 256
_LAST_CALL_SECONDS = 0.3  # For a request that is already on the wire when draining starts.


class HttpServer:
    """Gathers the routes of every protocol, leaves the rest to Flask, and serves them."""

    def __init__(self, queries: Queries, access: Access) -> None:
        self._catalog, self._access = queries.catalog, access
        self._settings = queries.catalog.shared.settings
        self._site = Site(self._catalog.shared, _route_table(queries), access)
        self._sockets: Sequence[socket.socket] = ()
        self._listeners: list[asyncio.Server] = []
        self._context = access.ssl_context
        self._will_accept_rest = False
        self._opening: set[asyncio.Task[Any]] = set()
        self._renewing: asyncio.Task[None] | None = None
        self._catalog.on_change.append(self._follow_catalog)
        access.on_change.append(self._follow_certificate)
        self._sweep()

    async def listen(self, sockets: Sequence[socket.socket]) -> None:
        """Replaces the earlier listeners, if any. Open connections are not affected."""
        self._sockets, self._context = sockets, self._access.ssl_context
        earlier, self._listeners = self._listeners, []
        for listening in sockets:
            listening.setblocking(False)
            listener = await asyncio.get_running_loop().create_server(
                self._connection, sock=listening.dup(), backlog=BACKLOG, **self._tls_options()
            )
            self._listeners.append(listener)
        for listener in earlier:
            listener.close()

    async def drain(self) -> None:
        self._site.is_draining = True
        if self._renewing:
            await self._renewing
        for listener in self._listeners:
            listener.close()
        for listening in self._sockets:
            listening.close()
        self._site.release_held()
        if self._site.connections:
            await asyncio.sleep(_LAST_CALL_SECONDS)
        while self._site.connections:
            for connection in list(self._site.connections):
                connection.close_if_idle()
            await asyncio.sleep(0.02)

    def _tls_options(self) -> dict[str, Any]:
        seconds = self._settings.read_timeout_seconds
        return {"ssl": self._context, "ssl_handshake_timeout": seconds} if self._context else {}

    def _connection(self) -> Connection:
        if not self._will_accept_rest:
            self._will_accept_rest = True
            asyncio.get_running_loop().call_later(_ACCEPT_SECONDS, self._accept_rest)
        return Connection(self._site)

    def _accept_rest(self) -> None:
        """The loop accepts one connection a turn, which spreads them over the workers.

        When all workers are busy that is too few, and callers would time out before being seen.
        """
        self._will_accept_rest, loop = False, asyncio.get_running_loop()
        for listening in self._sockets:
            with contextlib.suppress(OSError):  # None is left, or the port has been closed.
                for _ in range(_MAX_ACCEPTED_AT_ONCE):
                    opening = loop.connect_accepted_socket(
                        self._connection, listening.accept()[0], **self._tls_options()
                    )
                    self._opening.add(task := loop.create_task(opening))
                    task.add_done_callback(self._opened)

    def _opened(self, task: "asyncio.Task[Any]") -> None:
        self._opening.discard(task)
        if not task.cancelled():
            task.exception()  # A failed handshake is the client's affair.

    def _follow_catalog(self) -> None:
        self._site.routes.clear()
        if self._catalog.has_begun.is_set():
            self._site.release_held()

    def _follow_certificate(self) -> None:
        if self._access.ssl_context is not self._context and not self._site.is_draining:
            self._renewing = asyncio.create_task(self.listen(self._sockets))

    def _sweep(self) -> None:
        """Looks often enough that neither timeout is overrun by more than a fifth."""
        shortest = min(self._settings.http_timeout_seconds, self._settings.read_timeout_seconds)
        asyncio.get_running_loop().call_later(max(min(shortest / 5, 1.0), 0.01), self._sweep)
        self._site.sweep()
        if (shared := self._catalog.shared).buffers.has_emptied():
            shared.threads.submit(give_back_memory)


def _route_table(queries: Queries) -> RouteTable:
    shared, application = queries.catalog.shared, create_app(queries, asyncio.get_running_loop())
    # The probes have a thread of their own, so that slow pages cannot delay them.
    probes = WsgiBridge(application, shared.settings, shared.buffers, 1)
    pages = WsgiBridge(application, shared.settings, shared.buffers, _PAGE_THREADS)
    routes = RouteTable(shared)

    def add_open(pattern: bytes, bridge: WsgiBridge) -> None:
        bind = bridge.bind_without_body
        routes.add(Route(pattern, "other", bind, needs_token=False, needs_models=False))

    # A browser sends no credentials with the OPTIONS request that comes before a call.
    for pattern in (rb"\S+ /(?:healthz|readyz)", rb"OPTIONS .*"):
        add_open(pattern, probes)
    if shared.settings.public_metrics:
        for path in filter(None, ("/metrics", shared.settings.metrics_path)):
            add_open(b"GET " + re.escape(path.encode()), pages)
    for add_routes in _PROTOCOLS:
        add_routes(routes, queries)
    routes.add(Route(rb".*", "other", pages.bind, needs_models=False))
    return routes
