"""Sends requests over gRPC."""

import functools
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from pathlib import Path
from typing import Any

import grpc

from nightgate_client.errors import CallError
from nightgate_client.messages import Reply, Request
from nightgate_client.proto_codec import STREAM_METHOD
from nightgate_client.settings import Settings, Tls

_OPTIONS = (
    ("grpc.max_receive_message_length", -1),  # The default of 4 MB would refuse large answers.
    ("grpc.enable_http_proxy", 0),  # As over HTTP.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),  # Or all of a process's clients reach one worker.
)


class _Channel:
    def __init__(self, settings: Settings, library: Any) -> None:
        address = settings.address.netloc
        if settings.is_secure:
            tls = settings.tls or Tls()
            pems = (Path(f).read_bytes() if f else None for f in (tls.ca, tls.key, tls.certificate))
            credentials = grpc.ssl_channel_credentials(*pems)
            self._channel = library.secure_channel(address, credentials, _OPTIONS)
        else:
            self._channel = library.insecure_channel(address, _OPTIONS)
        self._metadata = tuple(settings.headers.items())
        self._method = functools.cache(self._channel.unary_unary)

    def _start(self, request: Request, seconds: float) -> Any:
        return self._method(request.path)(request.body, timeout=seconds, metadata=self._metadata)

    def _start_stream(self, messages: object, seconds: float | None) -> Any:
        method = self._channel.stream_stream(STREAM_METHOD)
        return method(messages, timeout=seconds, metadata=self._metadata)


class GrpcTransport(_Channel):
    """Sends encoded requests on one gRPC channel, and waits for each reply."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, grpc)

    def send(self, request: Request, seconds: float) -> Reply | CallError:
        try:
            return Reply(self._start(request, seconds))
        except grpc.RpcError as error:
            return _failure(error)

    def stream(
        self, messages: Iterator[bytes], seconds: float | None
    ) -> Generator[bytes, None, None]:
        call = self._start_stream(messages, seconds)
        try:
            yield from call
        except grpc.RpcError as error:
            raise _failure(error) from None
        finally:
            call.cancel()

    def close(self) -> None:
        self._channel.close()


class AsyncGrpcTransport(_Channel):
    """Sends encoded requests on one gRPC channel, for asyncio."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, grpc.aio)

    async def send(self, request: Request, seconds: float) -> Reply | CallError:
        try:
            return Reply(await self._start(request, seconds))
        except grpc.RpcError as error:
            return _failure(error)

    async def stream(
        self, messages: AsyncIterator[bytes], seconds: float | None
    ) -> AsyncGenerator[bytes, None]:
        call = self._start_stream(messages, seconds)
        try:
            async for content in call:
                yield content
        except grpc.RpcError as error:
            raise _failure(error) from None
        finally:
            call.cancel()

    async def close(self) -> None:
        await self._channel.close()


def _failure(error: Any) -> CallError:
    return CallError(error.code().name, error.details() or "")
