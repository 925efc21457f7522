"""A stream of calls. It reads ahead so that they can be merged, and answers them in order."""

import asyncio
import math
from collections import deque
from collections.abc import Callable

from nightgate_core.errors import StatusError
from nightgate_serving.grpc.transport import Exchange
from nightgate_serving.inference.buffers import SMALL_BYTES
from nightgate_serving.inference.call import Call
from nightgate_serving.inference.context import WorkerContext

Wrap = Callable[[bytes | StatusError], bytes]

_MAX_AHEAD = 256
_LAST_ANSWER_SECONDS = 0.75  # When the server stops: first to run calls, then to send replies.


class CallStream:
    """The caller of each message's `Call`. It lives for as long as gRPC refers to it."""

    # The stream's own deadline, if it has one, says nothing about a single message.
    states_deadline, deadline = True, math.inf

    def __init__(
        self,
        exchange: Exchange,
        start_call: Callable[["CallStream", Exchange, bytes], Call],
        wrap: Wrap,
        shared: WorkerContext,
        on_stop: set[Callable[[], object]],
        stop_error: StatusError,
    ) -> None:
        self._exchange, self._start_call, self._wrap = exchange, start_call, wrap
        self._buffers, self._on_stop, self._stop_error = shared.buffers, on_stop, stop_error
        self._calls: deque[tuple[Call, int]] = deque()
        self._room = shared.settings.max_request_bytes
        self._unsent_bytes = self._sending_bytes = self._charged_bytes = 0
        self._is_reading = self._is_writing = self._has_ended = False
        self._ending: StatusError | None = None
        self.header = exchange.header
        on_stop.add(self._stop)
        exchange.watch(self._cancel)
        self._read()

    def respond(self, call: Call) -> None:
        if isinstance(call.outcome, bytes):
            self._unsent_bytes += len(call.outcome)
            self._charge(has_read=False)
        self._write()

    def drop(self) -> None:
        self._exchange.drop()
        self._cancel()

    def _read(self) -> None:
        has_room = self._room >= 0 and len(self._calls) < _MAX_AHEAD
        if has_room and not (self._is_reading or self._has_ended):
            self._is_reading = True
            self._exchange.receive(self._received)

    def _received(self, content: bytes | None) -> None:
        self._is_reading = False
        if content is None or self._has_ended:
            self._has_ended = True
        else:
            call = self._start_call(self, self._exchange, content)
            self._calls.append((call, call.bytes))
            self._room -= call.bytes
        self._write()
        self._read()

    def _write(self) -> None:
        calls = self._calls
        if self._is_writing:
            return
        if calls and (outcome := calls[0][0].outcome) is not None:
            self._is_writing = True
            self._room += calls.popleft()[1]
            self._sending_bytes = len(outcome) if isinstance(outcome, bytes) else 0
            more = bool(calls) and calls[0][0].outcome is not None
            self._exchange.send(self._wrap(outcome), self._written, more=more)
        elif self._has_ended and not calls:
            self._on_stop.discard(self._stop)
            self._unsent_bytes = 0
            self._charge(has_read=True)
            self._exchange.finish(self._ending)

    def _written(self, _: object) -> None:
        self._is_writing = False
        self._unsent_bytes -= self._sending_bytes
        self._charge(has_read=True)
        self._write()
        self._read()

    def _charge(self, *, has_read: bool) -> None:
        if self._unsent_bytes > SMALL_BYTES or self._charged_bytes:
            self._charged_bytes = self._unsent_bytes if self._unsent_bytes > SMALL_BYTES else 0
            self._buffers.hold_answer(self, self._charged_bytes, has_read=has_read)

    def _stop(self) -> None:
        """Each message that was read gets a reply. The status tells the client to send the rest."""

        def refuse_the_rest() -> None:
            for call, _ in list(self._calls):
                call.fail(self._stop_error)

        if not self._has_ended:
            self._has_ended, self._ending = True, self._stop_error
        self._write()
        asyncio.get_running_loop().call_later(_LAST_ANSWER_SECONDS, refuse_the_rest)
        asyncio.get_running_loop().call_later(2 * _LAST_ANSWER_SECONDS, self.drop)

    def _cancel(self) -> None:
        self._has_ended = True
        calls, self._calls = self._calls, deque()
        for call, _ in calls:
            call.cancel()
        self._write()
