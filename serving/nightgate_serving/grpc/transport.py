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

import grpc
from grpc._cython import cygrpc  # type: ignore[attr-defined]

from nightgate_core.errors import Code, NightgateError, StatusError
from nightgate_serving.config.settings import Tls
from nightgate_serving.inference.buffers import SMALL_BYTES, Buffers
from nightgate_serving.inference.call import Call
from nightgate_serving.statuses import message_of

Event = Any

_AWAITED_CALLS = 16
_MAX_UNCLAIMED_CALLS = 3000
_TURN_SECONDS = 0.004  # Then HTTP callers and the queues have their turn.
_LAST_CALL_SECONDS = 0.1  # For a call that is already on the wire when draining starts.
# In a flood, waking for each call costs as much as refusing it, so calls are left to gather.
_FLOOD_PAUSE_SECONDS = 0.008
_NO_DEADLINE_SECONDS = 1e8  # The core gives a call that has no deadline one in the far future.
_MAX_REQUEST_ID_LENGTH = 200
# By default the core cancels calls at random from 1,000 on, before a queue can say that it is full.
_BACKLOG = {
    "grpc.server.max_pending_requests": _MAX_UNCLAIMED_CALLS,
    "grpc.server.max_pending_requests_hard_limit": _MAX_UNCLAIMED_CALLS,
}


class Exchange:
    """One gRPC call. It may have one `receive` and one `send` under way at a time."""

    __slots__ = (
        "_call",
        "_has_begun",
        "_is_watched",
        "_metadata",
        "_sending",
        "_transport",
        "deadline",
        "states_deadline",
    )

    def __init__(self, arrival: Event, transport: "Transport") -> None:
        seconds = arrival.call_details.deadline - time.time()
        self.deadline: float = time.monotonic() + seconds
        self.states_deadline: bool = seconds < _NO_DEADLINE_SECONDS
        self._metadata: dict[str, str] = dict(arrival.invocation_metadata)
        self._call, self._transport = arrival.call, transport
        self._sending: Any = None  # The call, while a large answer to it is on its way.
        self._has_begun = self._is_watched = False

    @property
    def request_id(self) -> str:
        """The caller's own, if it gave one that can be sent back."""
        given = self._metadata.get("x-request-id")
        return (
            given[:_MAX_REQUEST_ID_LENGTH]
            if given and given.isascii() and given.isprintable()
            else ""
        )

    def header(self, name: str) -> str:
        return self._metadata.get(name, "")

    def respond(self, call: Call) -> None:
        self.finish(call.outcome, call.request_id)

    def drop(self) -> None:
        if call := self._call or self._sending:
            call.cancel(Code.UNAVAILABLE, b"The caller did not read its answers.")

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
            self._transport.has_refused |= code == Code.UNAVAILABLE
            trailers = (("x-request-id", request_id),) if request_id else None
        elif outcome is not None:
            operations.append(cygrpc.SendMessageOperation(outcome, 0))
        operations.append(cygrpc.SendStatusFromServerOperation(trailers, code, details, 0))
        if not self._is_watched:  # The core cancels a call that is dropped with this undone.
            operations.append(cygrpc.ReceiveCloseOnServerOperation(0))
        if self._call and isinstance(outcome, bytes) and len(outcome) > SMALL_BYTES:
            self._sending = self._call
            self._transport.buffers.hold_answer(self, len(outcome))
        self._start(operations, self._sent if self._sending else _ignore)
        self._call = None  # A drain waits until every call has been let go.

    def _sent(self, _: Event) -> None:
        self._sending = None
        self._transport.buffers.hold_answer(self, 0)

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
    """A gRPC server. `methods` are keyed by their paths, and are called on the event loop."""

    def __init__(
        self, methods: Mapping[str, Method], options: Mapping[str, str | int], buffers: Buffers
    ) -> None:
        self.buffers = buffers
        self.has_refused = False  # Since the loop last ran out of events.
        self._methods = {path.encode(): method for path, method in methods.items()}
        self._loop = asyncio.get_running_loop()
        self._events = cygrpc.CompletionQueue()
        self._server = cygrpc.Server(tuple({**_BACKLOG, **options}.items()), False)
        self._server.register_completion_queue(self._events)
        self._lulls: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._is_draining = False

    def listen(self, address: str, current_tls: Callable[[], Tls | None]) -> None:
        """`current_tls` is asked again for each new connection, on one of gRPC's threads."""
        credentials, used = None, current_tls()

        def renewed() -> Any:
            nonlocal used
            if (tls := current_tls()) is None or tls == used:
                return None
            return _certificates(used := tls)

        if used:
            dynamic: Any = grpc.dynamic_ssl_server_credentials(
                _certificates(used), renewed, bool(used.client_ca)
            )
            credentials = dynamic._credentials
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
            method = self._methods.get(arrival.call_details.method, _unimplemented)
            method(Exchange(arrival, self))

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
        finally:  # After the queues have run what came, whose answers bring more events.
            self._loop.call_soon(self._look_again)

    def _look_again(self) -> None:
        if (event := self._events.poll(0)).tag:
            self._dispatch(event)
        elif self.has_refused:
            self.has_refused = False
            self._loop.call_later(_FLOOD_PAUSE_SECONDS, self._look_again)
        else:
            self._lulls.put(None)


def _certificates(tls: Tls) -> Any:
    return grpc.ssl_server_certificate_configuration([(tls.key, tls.certificate)], tls.client_ca)


def _unimplemented(exchange: Exchange) -> None:
    exchange.finish(StatusError(Code.UNIMPLEMENTED, "The server has no such method."))
