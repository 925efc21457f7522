"""The route table of the gRPC port. A protocol is a codec, and a few entries here.

Every method gets its message as bytes, so that a malformed one is an ordinary error.
"""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from nightgate_core.errors import Code, StatusError, invalid
from nightgate_serving.access import Access, unauthenticated
from nightgate_serving.grpc.streams import CallStream, Wrap
from nightgate_serving.grpc.transport import Exchange, Method
from nightgate_serving.inference.call import Call
from nightgate_serving.inference.context import WorkerContext
from nightgate_serving.statuses import too_large

M = TypeVar("M", bound=Message)
Handle = Callable[[Call, bytes], None]  # It sees that the call ends, or else raises.


def parse(kind: type[M], content: bytes) -> M:
    try:
        return kind.FromString(content)
    except DecodeError as error:
        raise invalid(f"The message is not a valid {kind.DESCRIPTOR.name}.") from error


def no_message() -> StatusError:
    return invalid("The call has no request message.")


def stopping() -> StatusError:
    return StatusError(Code.UNAVAILABLE, "The server is stopping. Call again.")


class MethodTable:
    """Methods by their paths, such as "/nightgate.Gate/GetSanity".

    Those added as unary, query or stream need the token, and each of their messages is a `Call`.
    """

    def __init__(self, shared: WorkerContext, access: Access) -> None:
        self.methods: dict[str, Method] = {}
        self.on_stop: set[Callable[[], object]] = set()  # Each ends a stream that is open.
        self._shared, self._access = shared, access
        self._max_bytes = shared.settings.max_request_bytes
        self._loop = asyncio.get_running_loop()

    @property
    def services(self) -> list[str]:
        return list(dict.fromkeys(path.split("/")[1] for path in self.methods))

    def add_unary(self, path: str, api: str, handle: Handle) -> None:
        """`api` is the method's name in metrics and logs."""
        hook, meter = self._shared.hook, self._shared.meters.get("", api, "GRPC")

        def start(exchange: Exchange) -> None:
            def received(content: bytes | None) -> None:
                size, request_id = len(content or b""), exchange.request_id
                call = Call(exchange, hook, meter, request_id, size, monotonic(), exchange.deadline)
                self._handle(handle, call, content)
                if call.outcome is None:
                    # By then most calls have been answered, and there is nothing to watch.
                    self._loop.call_soon(exchange.watch, call.cancel)

            if self._admit(exchange):
                exchange.receive(received)

        self.methods[path] = start

    def add_query(self, path: str, answer: Callable[[Call, bytes], Awaitable[Message]]) -> None:
        """Adds a unary method that a coroutine answers, for when speed does not matter."""

        async def serialized(call: Call, content: bytes) -> bytes:
            return (await answer(call, content)).SerializeToString()

        def handle(call: Call, content: bytes) -> None:
            call.answer_later(asyncio.create_task(serialized(call, content)))

        self.add_unary(path, path.rpartition("/")[2], handle)

    def add_stream(self, path: str, api: str, handle: Handle, wrap: Wrap) -> None:
        """Adds a stream with one reply to each message. `wrap` makes a reply of an outcome."""
        meter = self._shared.meters.get("", api, "GRPC")

        def start_call(stream: CallStream, exchange: Exchange, content: bytes) -> Call:
            hook, request_id = self._shared.hook, exchange.request_id
            call = Call(stream, hook, meter, request_id, len(content), monotonic(), stream.deadline)
            self._handle(handle, call, content)
            return call

        def start(exchange: Exchange) -> None:
            if self._admit(exchange):
                CallStream(exchange, start_call, wrap, self._shared, self.on_stop, stopping())

        self.methods[path] = start

    def _admit(self, exchange: Exchange) -> bool:
        if self._access.allows(exchange.header("authorization").encode()):
            return True
        hook, meter = self._shared.hook, self._shared.meters.get("", "other", "GRPC")
        call = Call(exchange, hook, meter, exchange.request_id, 0, monotonic(), exchange.deadline)
        call.fail(unauthenticated())
        return False

    def _handle(self, handle: Handle, call: Call, content: bytes | None) -> None:
        try:
            if content is None:
                raise no_message()
            if call.bytes > self._max_bytes:
                raise too_large("The message", call.bytes, self._max_bytes, "--max-request-bytes")
            handle(call, content)
        except Exception as error:
            call.fail(error)
