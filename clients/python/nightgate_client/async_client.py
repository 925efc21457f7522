"""The asyncio client."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from nightgate_client.calls import Call, Calls
from nightgate_client.errors import CallError
from nightgate_client.http_transports import AsyncHttpTransport
from nightgate_client.messages import (
    Choice,
    Explanation,
    Prediction,
    Signature,
    Target,
    VersionStatus,
)
from nightgate_client.settings import Options, Settings

if TYPE_CHECKING:
    from nightgate_client.grpc_transports import AsyncGrpcTransport

T = TypeVar("T")


class AsyncClient:
    """Calls a nightgate server from asyncio, with the methods and options of `Client`.

    Use it only on the event loop of its first call.
    """

    def __init__(self, url: str, **options: Unpack[Options]) -> None:
        self._calls = Calls(Settings(url, **options))

    async def predict(
        self,
        model: str,
        data: object,
        *,
        timeout_seconds: float | None = None,
        **choice: Unpack[Choice],
    ) -> Prediction:
        return await self._run(self._calls.predict(Target(model, **choice), data, timeout_seconds))

    async def explain(
        self,
        model: str,
        data: object,
        *,
        timeout_seconds: float | None = None,
        **choice: Unpack[Choice],
    ) -> list[Explanation]:
        return await self._run(self._calls.explain(Target(model, **choice), data, timeout_seconds))

    async def stream(
        self,
        model: str,
        items: Iterable[object] | AsyncIterable[object],
        *,
        timeout_seconds: float | None = None,
        **choice: Unpack[Choice],
    ) -> AsyncIterator[Prediction | CallError]:
        target = Target(model, **choice)
        signature = await self._run(self._calls.signature(target))
        if isinstance(self._transport, AsyncHttpTransport):
            answer = self._calls.one_by_one(target, timeout_seconds)
            async for item in _each(items):
                yield await self._run(answer(item))
            return
        from nightgate_client.streams import Stream

        stream = Stream(self._calls, target, signature)

        async def messages() -> AsyncIterator[bytes]:
            with stream.holding_interruption():
                async for item in _each(items):
                    yield stream.message(item)

        replies = self._transport.stream(messages(), timeout_seconds)
        async with contextlib.aclosing(replies):
            async for content in replies:
                yield await self._run(stream.outcome(content))
        stream.finish()

    async def signature(self, model: str, **choice: Unpack[Choice]) -> Signature:
        return await self._run(self._calls.signature(Target(model, **choice)))

    async def status(self, model: str) -> list[VersionStatus]:
        return await self._run(self._calls.status(model))

    async def sanity(self, model: str) -> dict[str, Any]:
        return await self._run(self._calls.sanity(model))

    async def close(self) -> None:
        if transport := self.__dict__.pop("_transport", None):
            await transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @cached_property
    def _transport(self) -> "AsyncHttpTransport | AsyncGrpcTransport":
        """Made on first use, because both kinds need a running loop."""
        if not self._calls.settings.is_grpc:
            return AsyncHttpTransport(self._calls.settings)
        from nightgate_client.grpc_transports import AsyncGrpcTransport

        return AsyncGrpcTransport(self._calls.settings)

    async def _run(self, call: Call[T]) -> T:
        try:
            step = next(call)
            while True:
                if step.pause_seconds:
                    await asyncio.sleep(step.pause_seconds)
                step = call.send(await self._transport.send(step.request, step.timeout_seconds))
        except StopIteration as end:
            result: T = end.value
            return result


async def _each(items: Iterable[object] | AsyncIterable[object]) -> AsyncIterator[object]:
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item
