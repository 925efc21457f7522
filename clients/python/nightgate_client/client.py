"""The blocking client."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from nightgate_client.calls import Call, Calls
from nightgate_client.errors import CallError
from nightgate_client.http_transports import HttpTransport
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
    from nightgate_client.grpc_transports import GrpcTransport

T = TypeVar("T")


class Client:
    """Calls a nightgate server, and waits for each answer.

    Threads may share one. Make it after any fork. Every failed call raises `CallError`.
    """

    def __init__(self, url: str, **options: Unpack[Options]) -> None:
        """`url` starts with http://, https://, grpc:// or grpcs://."""
        settings = Settings(url, **options)
        self._calls = Calls(settings)
        self._transport: HttpTransport | GrpcTransport
        if settings.is_grpc:
            from nightgate_client import grpc_transports

            self._transport = grpc_transports.GrpcTransport(settings)
        else:
            self._transport = HttpTransport(settings)

    def predict(
        self,
        model: str,
        data: object,
        *,
        timeout_seconds: float | None = None,
        **choice: Unpack[Choice],
    ) -> Prediction:
        """`data` is a row or a list of rows, a dict of columns, an array or a data frame."""
        return self._run(self._calls.predict(Target(model, **choice), data, timeout_seconds))

    def explain(
        self,
        model: str,
        data: object,
        *,
        timeout_seconds: float | None = None,
        **choice: Unpack[Choice],
    ) -> list[Explanation]:
        """Each row's prediction with the reasons for it. It takes what `predict` takes."""
        return self._run(self._calls.explain(Target(model, **choice), data, timeout_seconds))

    def stream(
        self,
        model: str,
        items: Iterable[object],
        *,
        timeout_seconds: float | None = None,
        **choice: Unpack[Choice],
    ) -> Iterator[Prediction | CallError]:
        """One answer for each item, in order. A bad item yields its error, and the rest go on.

        `timeout_seconds` is for the whole stream, which by default has no end.
        """
        target = Target(model, **choice)
        signature = self._run(self._calls.signature(target))
        if isinstance(self._transport, HttpTransport):
            answer = self._calls.one_by_one(target, timeout_seconds)
            yield from (self._run(answer(item)) for item in items)
            return
        from nightgate_client.streams import Stream

        stream = Stream(self._calls, target, signature)

        def messages() -> Iterator[bytes]:
            with stream.holding_interruption():
                yield from map(stream.message, items)

        with contextlib.closing(self._transport.stream(messages(), timeout_seconds)) as replies:
            for content in replies:
                yield self._run(stream.outcome(content))
        stream.finish()

    def signature(self, model: str, **choice: Unpack[Choice]) -> Signature:
        """The names, types and shapes that the model takes and gives."""
        return self._run(self._calls.signature(Target(model, **choice)))

    def status(self, model: str) -> list[VersionStatus]:
        """Highest version first."""
        return self._run(self._calls.status(model))

    def sanity(self, model: str) -> dict[str, Any]:
        """The gate's report: the live version, verdicts, alerts and drift."""
        return self._run(self._calls.sanity(model))

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, call: Call[T]) -> T:
        try:
            step = next(call)
            while True:
                if step.pause_seconds:
                    time.sleep(step.pause_seconds)
                step = call.send(self._transport.send(step.request, step.timeout_seconds))
        except StopIteration as end:
            result: T = end.value
            return result
