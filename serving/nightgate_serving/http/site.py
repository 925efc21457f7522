"""What the HTTP connections of one worker share, and the limit on their number."""

import heapq
from email.utils import formatdate
from time import monotonic
from typing import TYPE_CHECKING

from nightgate_serving.access import Access
from nightgate_serving.http.heads import Head, HeadReader
from nightgate_serving.http.routes import RouteTable
from nightgate_serving.inference.context import WorkerContext

if TYPE_CHECKING:
    from nightgate_serving.http.connection import Connection

_CORS = (
    b"Access-Control-Allow-Origin: *\r\nAccess-Control-Allow-Methods: POST, GET\r\n"
    b"Access-Control-Allow-Headers: Content-Type, Authorization, X-Request-Id\r\n"
    b"Access-Control-Expose-Headers: X-Model-Version, X-Request-Id\r\n"
)
_EVICTED_SHARE = 64  # One in this many goes at a time, because finding them takes a pass over all.


class Site:
    """The routes and the open connections of one worker's HTTP port."""

    def __init__(self, shared: WorkerContext, routes: RouteTable, access: Access) -> None:
        self.shared, self.settings, self.routes = shared, shared.settings, routes
        self.heads = HeadReader(self.settings, access.allows, self._needs_token)
        self.connections: set[Connection] = set()
        self.is_draining = False
        # Until the models have loaded, their requests wait here. Afterwards it is None.
        self.held: list[tuple[Connection, Head, bytes]] | None = []
        self.sweep()

    def sweep(self) -> None:
        """Call this every so often. One pass over all connections is cheaper than their timers."""
        date = formatdate(usegmt=True).encode()
        self.common_headers = b"Date: %b\r\n%b" % (date, _CORS if self.settings.cors else b"")
        now = monotonic()
        for connection in list(self.connections):
            connection.check_time(now)

    def release_held(self) -> None:
        held, self.held = self.held or [], None
        for connection, head, body in held:
            self.shared.buffers.request_bytes -= len(body)
            if connection in self.connections:
                connection.start(head, body)

    def make_room(self) -> bool:
        """Closes the connections that were idle for longest, if need be. False if none is idle."""
        limit = self.settings.max_connections
        if len(self.connections) >= limit:
            idle = [connection for connection in self.connections if connection.is_evictable]
            count = len(self.connections) - limit + 1 + limit // _EVICTED_SHARE
            for connection in heapq.nsmallest(count, idle, lambda c: c.last_activity):
                connection.drop()
        return len(self.connections) < limit

    def _needs_token(self, line: bytes) -> bool:
        return self.routes[line].route.needs_token
