"""Lets a coroutine answer a call, for the methods whose speed does not matter."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from google.protobuf.message import Message

from nightgate_core.errors import Code, StatusError, invalid
from nightgate_serving.grpc.transport import Exchange, Method
from nightgate_serving.inference.requests import M, parse
from nightgate_serving.statuses import as_status

_running: set[asyncio.Task[None]] = set()


class Context:
    """As much of `grpc.aio.ServicerContext` as gRPC's own health service uses, and our reading."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange

    async def read(self) -> bytes:
        if (content := await _completion(self.exchange.receive)) is None:
            raise no_message()
        return bytes(content)

    async def messages(self, kind: type[M]) -> AsyncIterator[M]:
        while (content := await _completion(self.exchange.receive)) is not None:
            yield parse(kind, content)

    async def write(self, message: Message) -> None:
        await _completion(lambda then: self.exchange.send(message.SerializeToString(), then))

    async def abort(self, code: Any, details: str = "") -> None:
        raise StatusError(Code[code.name], details)


def as_method(answer: Callable[[Context], Awaitable[Message | None]]) -> Method:
    async def run(exchange: Exchange) -> None:
        outcome: bytes | StatusError | None = StatusError(Code.CANCELLED, "The call was cancelled.")
        try:
            response = await answer(Context(exchange))
            outcome = None if response is None else response.SerializeToString()
        except Exception as error:
            outcome = as_status(error)
        finally:
            exchange.finish(outcome)

    def start(exchange: Exchange) -> None:
        _running.add(task := asyncio.create_task(run(exchange)))
        task.add_done_callback(_running.discard)
        exchange.watch(task.cancel)

    return start


def no_message() -> StatusError:
    return invalid("The call has no request message.")


def _completion(start: Callable[[Callable[[Any], object]], None]) -> "asyncio.Future[Any]":
    done: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
    start(lambda result: None if done.cancelled() else done.set_result(result))
    return done
