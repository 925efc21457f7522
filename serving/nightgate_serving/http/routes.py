"""The route table of the HTTP port. A protocol is a codec, and a few entries here."""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from nightgate_core.errors import StatusError
from nightgate_serving.http.heads import Head
from nightgate_serving.inference.call import Call
from nightgate_serving.inference.context import WorkerContext
from nightgate_serving.telemetry.meters import Meter

JSON = b"Content-Type: application/json\r\n"

_MAX_REMEMBERED_LINES, _MAX_REMEMBERED_BYTES = 1024, 1024

Parameters = dict[str, str]  # The named groups of a route's pattern, percent-decoded.
Handle = Callable[[Call, Head, bytes], None]


class Reply(NamedTuple):
    """An outcome with its own status and headers. Plain bytes are a 200 with the route's."""

    status: bytes
    headers: bytes
    body: bytes


class Body(bytes):
    """A model's answer whose `headers` take the place of the route's.

    It is still bytes, which is how the queues and the logs tell an answer and measure it.
    """

    headers: bytes


class Handler(NamedTuple):
    """Deals with the requests to one path. `handle` sees that the call ends, or else raises."""

    handle: Handle
    headers: bytes = JSON
    is_timed: bool = True  # Whether --rest_api_timeout_in_ms applies.


@dataclass(frozen=True)
class Route:
    """`pattern` is matched against the method and the raw path, as in "GET /v1/models".

    `bind` is called once for each path and not for each request, so it can look the model up
    ahead of time. It is called again whenever the served versions change.
    """

    pattern: bytes
    api: str  # Its name in metrics and logs. A group named `model` gives the model's.
    bind: Callable[[Parameters], Handler]
    needs_token: bool = True
    needs_models: bool = True  # At start-up, its requests wait until they have loaded.


@dataclass(frozen=True, slots=True)
class Binding:
    """Everything that a request to one method and path needs."""

    route: Route
    handle: Handle
    headers: bytes
    meter: Meter
    timeout_seconds: float


class RouteTable(dict[bytes, Binding]):
    """Index it by `Head.line`. The first route that matches wins, so add a catch-all last."""

    def __init__(self, shared: WorkerContext) -> None:
        self._shared = shared
        self._routes: list[tuple[re.Pattern[bytes], Route]] = []

    def add(self, route: Route) -> None:
        self._routes.append((re.compile(route.pattern, re.DOTALL), route))

    def __missing__(self, line: bytes) -> Binding:
        match, route = next((m, r) for pattern, r in self._routes if (m := pattern.fullmatch(line)))
        parameters = {
            name: unquote_to_bytes(part).decode(errors="replace")
            for name, part in match.groupdict().items()
            if part is not None
        }
        try:
            handler = route.bind(parameters)
        except StatusError as error:
            handler = failing(error)
        meter = self._shared.meters.get(parameters.get("model", ""), route.api, "REST")
        seconds = self._shared.settings.http_timeout_seconds if handler.is_timed else math.inf
        binding = Binding(route, handler.handle, handler.headers, meter, seconds)
        if len(line) <= _MAX_REMEMBERED_BYTES:
            if len(self) >= _MAX_REMEMBERED_LINES:
                self.clear()
            self[line] = binding
        return binding


def failing(error: StatusError) -> Handler:
    return Handler(lambda call, *_: call.fail(error))


def query(answer: Callable[[Parameters], Awaitable[bytes]]) -> Callable[[Parameters], Handler]:
    """Makes a route's `bind` from a coroutine that gives a JSON body."""

    def bind(parameters: Parameters) -> Handler:
        def handle(call: Call, *_: object) -> None:
            call.answer_later(asyncio.ensure_future(answer(parameters)))

        return Handler(handle, is_timed=False)

    return bind
