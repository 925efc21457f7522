"""Lets grpcio's own health and reflection services, which are coroutines, answer our calls."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from google.protobuf.message import Message

from nightgate_core.errors import Code, StatusError
from nightgate_serving.grpc.routes import M, no_message, parse
from nightgate_serving.grpc.transport import Exchange, Method
from nightgate_serving.statuses import as_status

_LAST_MESSAGE_SECONDS = 0.2  # For a health watch to hear NOT_SERVING before its stream ends.

_running: set[asyncio.Task[None]] = set()


class Context:
    """As much of `grpc.aio.ServicerContext` as those services use, and a way to read messages."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    async def read(self) -> bytes:
        if (content := await _completion(self._exchange.receive)) is None:
            raise no_message()
        return bytes(content)

    async def messages(self, kind: type[M]) -> AsyncIterator[M]:
        while (content := await _completion(self._exchange.receive)) is not None:
            yield parse(kind, content)

    async def write(self, message: Message) -> None:
        await _completion(lambda then: self._exchange.send(message.SerializeToString(), then))

    async def abort(self, code: Any, details: str = "") -> None:
        raise StatusError(Code[code.name], details)


def as_method(
    answer: Callable[[Context], Awaitable[Message | None]], on_stop: set[Callable[[], object]]
) -> Method:
    """When the server stops, a stream that is still open ends with the status OK."""

    async def run(exchange: Exchange) -> None:
        outcome: bytes | StatusError | None = None
        try:
            response = await answer(Context(exchange))
            outcome = None if response is None else response.SerializeToString()
        except Exception as error:
            outcome = as_status(error)
        finally:
            exchange.finish(outcome)

    def start(exchange: Exchange) -> None:
        def stop() -> None:
            asyncio.get_running_loop().call_later(_LAST_MESSAGE_SECONDS, task.cancel)

        _running.add(task := asyncio.create_task(run(exchange)))
        on_stop.add(stop)
        task.add_done_callback(_running.discard)
        task.add_done_callback(lambda _: on_stop.discard(stop))
        exchange.watch(task.cancel)

    return start


def _completion(start: Callable[[Callable[[Any], object]], None]) -> "asyncio.Future[Any]":
    done: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
    start(lambda result: None if done.cancelled() else done.set_result(result))
    return done
