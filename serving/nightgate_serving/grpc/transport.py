"""grpcio's core, driven from the event loop. No other module touches its completion queue.

`grpc.aio` crosses between threads three times a call, and spends three times what the core does.
`cygrpc` is the layer under `grpc.server`. It is not public, so pyproject.toml bounds its version.
"""

import asyncio
import queue
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from grpc._cython import cygrpc  # type: ignore[attr-defined]

from nightgate_core.errors import Code, NightgateError, StatusError
from nightgate_serving.config.settings import Tls
from nightgate_serving.statuses import message_of

Event = Any

_AWAITED_CALLS = 16
_MAX_UNCLAIMED_CALLS = 3000
_TURN_SECONDS = 0.004  # Then HTTP callers and the lanes have their turn.
_LAST_CALL_SECONDS = 0.1
# By default the core cancels calls at random from 1,000 on, before a lane can say that it is full.
_BACKLOG = {
    "grpc.server.max_pending_requests": _MAX_UNCLAIMED_CALLS,
    "grpc.server.max_pending_requests_hard_limit": _MAX_UNCLAIMED_CALLS,
}


class Exchange:
    """One call. It may have one `receive` and one `send` under way at a time."""

    __slots__ = ("_call", "_has_begun", "_is_watched", "deadline", "metadata")

    def __init__(self, arrival: Event) -> None:
        self.metadata: dict[str, str] = dict(arrival.invocation_metadata)
        self.deadline: float = arrival.call_details.deadline - time.time() + time.monotonic()
        self._call = arrival.call
        self._has_begun = self._is_watched = False

    def receive(self, then: Callable[[bytes | None], object]) -> None:
        """`then` gets None if no more messages will come."""
        operation = cygrpc.ReceiveMessageOperation(0)
        self._start([operation], lambda _: then(operation.message()))

    def send(self, message: bytes, then: Callable[[Event], object], *, more: bool = False) -> None:
        """With `more`, the message may wait to leave together with the next."""
        # The first goes with the headers, and would wait for ever for them to be written.
        flags = cygrpc.WriteFlag.buffer_hint if more and self._has_begun else 0
        self._start([*self._opening(), cygrpc.SendMessageOperation(message, flags)], then)

    def watch(self, on_cancel: Callable[[], object]) -> None:
        """A call is cancelled by its caller, by its deadline or by a lost connection."""
        self._is_watched, operation = True, cygrpc.ReceiveCloseOnServerOperation(0)
        self._start([operation], lambda _: operation.cancelled() and on_cancel())

    def finish(self, outcome: bytes | StatusError | None, request_id: str = "") -> None:
        operations, trailers, code, details = self._opening(), None, Code.OK, ""
        if isinstance(outcome, StatusError):
            code, details = outcome.code, message_of(outcome)
            trailers = (("x-request-id", request_id),) if request_id else None
        elif outcome is not None:
            operations.append(cygrpc.SendMessageOperation(outcome, 0))
        operations.append(cygrpc.SendStatusFromServerOperation(trailers, code, details, 0))
        if not self._is_watched:  # The core cancels a call that is dropped with this undone.
            operations.append(cygrpc.ReceiveCloseOnServerOperation(0))
        self._start(operations, _ignore)
        self._call = None  # A drain waits until every call has been let go.

    def _opening(self) -> list[Any]:
        if self._has_begun:
            return []
        self._has_begun = True
        return [cygrpc.SendInitialMetadataOperation(None, 0)]

    def _start(self, operations: list[Any], then: Callable[[Event], object]) -> None:
        if self._call and (refusal := self._call.start_server_batch(operations, then)):
            raise RuntimeError(f"gRPC refused an operation with error {refusal}.")


def _ignore(_: Event) -> None:
    pass


Method = Callable[[Exchange], None]


class Transport:
    def __init__(self, methods: Mapping[str, Method], options: Mapping[str, str | int]) -> None:
        """`methods` are keyed by their paths."""
        self._methods = {path.encode(): method for path, method in methods.items()}
        self._loop = asyncio.get_running_loop()
        self._events = cygrpc.CompletionQueue()
        self._server = cygrpc.Server(tuple({**_BACKLOG, **options}.items()), False)
        self._server.register_completion_queue(self._events)
        self._lulls: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._is_draining = False

    def listen(self, address: str, tls: Tls | None) -> None:
        credentials = None
        if tls:
            pairs = [cygrpc.SslPemKeyCertPair(tls.key, tls.certificate)]
            credentials = cygrpc.server_credentials_ssl(tls.client_ca, pairs, bool(tls.client_ca))
        if not self._server.add_http2_port(address.encode(), credentials):
            raise NightgateError(f"gRPC cannot listen on {address}.")

    def start(self) -> None:
        self._server.start()
        for _ in range(_AWAITED_CALLS):
            self._await_call()
        threading.Thread(target=self._wait_out_lulls, daemon=True).start()

    async def drain(self) -> None:
        """Takes no new calls, and returns once those in hand are over."""
        # A shutdown cancels the calls that nobody has claimed, and those on the wire. So claim
        # them all, and answer nothing while they arrive: an answer would prompt another call.
        for _ in range(_MAX_UNCLAIMED_CALLS):
            self._await_call()
        time.sleep(_LAST_CALL_SECONDS)
        self._is_draining, drained = True, asyncio.Event()
        self._server.shutdown(self._events, lambda _: drained.set())
        await drained.wait()

    def _await_call(self) -> None:
        if not self._is_draining:
            self._server.request_call(self._events, self._events, self._arrived)

    def _arrived(self, arrival: Event) -> None:
        self._await_call()
        if arrival.success:
            self._methods.get(arrival.call_details.method, _unimplemented)(Exchange(arrival))

    def _wait_out_lulls(self) -> None:
        """The queue has nothing that the loop could wait on, so a thread does, only while idle."""
        while True:
            self._loop.call_soon_threadsafe(self._dispatch, self._events.poll())
            self._lulls.get()

    def _dispatch(self, event: Event) -> None:
        end = time.monotonic() + _TURN_SECONDS
        try:
            event.tag(event)
            while time.monotonic() < end and (event := self._events.poll(0)).tag:
                event.tag(event)
        finally:  # After the lanes have run what came, whose answers bring more events.
            self._loop.call_soon(self._look_again)

    def _look_again(self) -> None:
        if (event := self._events.poll(0)).tag:
            self._dispatch(event)
        else:
            self._lulls.put(None)


def _unimplemented(exchange: Exchange) -> None:
    exchange.finish(StatusError(Code.UNIMPLEMENTED, "The server has no such method."))
