"""Two-way, typed calls between the server's own processes.

Messages are pickled. That is safe because the socket is in a folder that only this user can enter.
"""

import asyncio
import itertools
import pickle
import struct
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from nightgate_core.errors import Code, StatusError
from nightgate_serving.ipc.interfaces import CheckerApi, ManagerApi, Role, WorkerApi
from nightgate_serving.statuses import as_status

Api = TypeVar("Api")
P = ParamSpec("P")
R = TypeVar("R")

_LENGTH = struct.Struct("<Q")
_PING = "ping"
_PING_SECONDS = 0.5


class Disconnected(StatusError):
    """The other process ended before it answered."""


class Link(Generic[Api]):
    """A connection to a process that offers `Api`, and which may call the methods of `handler`.

    Calls start in the order that they were made.
    """

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, handler: object
    ) -> None:
        self._reader, self._writer, self._handler = reader, writer, handler
        self._numbers = itertools.count()
        self._awaited: dict[int, asyncio.Future[Any]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._ping: asyncio.Future[None] | None = None

    def call(
        self,
        method: Callable[Concatenate[Api, P], Awaitable[R]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> "asyncio.Future[R]":
        """Sends the call at once. Its answer may be ignored, even if that is an error."""
        return self._request(method.__name__, (args, kwargs))

    async def wait(self, answer: "asyncio.Future[Any]", silence_seconds: float) -> bool:
        """Waits for as long as the other process is responsive. Returns False if it is frozen."""
        # Counted and not timed, so that a pause of this process is not blamed on the other.
        missed = 0
        while not (await asyncio.wait([answer], timeout=_PING_SECONDS))[0]:
            if self._ping is None or self._ping.done():
                self._ping, missed = self._request(_PING, None), 0
            elif (missed := missed + 1) * _PING_SECONDS >= silence_seconds:
                return False
        return True

    async def serve(self) -> None:
        """Returns when the other process is gone."""
        try:
            while True:
                (length,) = _LENGTH.unpack(await self._reader.readexactly(_LENGTH.size))
                self._receive(*pickle.loads(await self._reader.readexactly(length)))
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            self._writer.close()
            for number in list(self._awaited):
                self._receive(number, None, _disconnected())

    def _request(self, method: str, content: object) -> "asyncio.Future[Any]":
        answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        answer.add_done_callback(lambda done: done.cancelled() or done.exception())
        if self._writer.is_closing():
            answer.set_exception(_disconnected())
        else:
            self._awaited[number := next(self._numbers)] = answer
            self._send(number, method, content)
        return answer

    def _receive(self, number: int, method: str | None, content: Any) -> None:
        if method == _PING:
            self._send(number, None, None)
        elif method:
            task = asyncio.create_task(self._answer(number, method, *content))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        elif not (answer := self._awaited.pop(number)).done():
            settle = answer.set_exception if isinstance(content, StatusError) else answer.set_result
            settle(content)

    async def _answer(
        self, number: int, method: str, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> None:
        try:
            self._send(number, None, await getattr(self._handler, method)(*args, **kwargs))
        except Exception as error:  # Also if the result cannot be sent, or the caller would wait.
            failure = as_status(error)
            self._send(number, None, StatusError(failure.code, failure.message))

    def _send(self, number: int, method: str | None, content: object) -> None:
        if not self._writer.is_closing():
            message = pickle.dumps((number, method, content), pickle.HIGHEST_PROTOCOL)
            self._writer.writelines((_LENGTH.pack(len(message)), message))


def _disconnected() -> Disconnected:
    return Disconnected(Code.UNAVAILABLE, "One of the server's processes is restarting.")


class ManagerLink:
    """Keeps a worker or the checker joined to the manager, and to its replacement if it dies."""

    def __init__(self, socket: Path, role: Role, handler: WorkerApi | CheckerApi) -> None:
        self._socket, self._role, self._handler = socket, role, handler
        self._link: Link[ManagerApi] | None = None

    async def maintain(self, pid: int) -> None:
        while True:
            try:
                streams = await asyncio.open_unix_connection(self._socket)
            except OSError:
                await asyncio.sleep(0.02)
                continue
            self._link = link = Link[ManagerApi](*streams, self._handler)
            link.call(ManagerApi.join, self._role, pid)
            await link.serve()

    async def call(
        self,
        method: Callable[Concatenate[ManagerApi, P], Awaitable[R]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        if self._link is None:
            raise _disconnected()
        return await self._link.call(method, *args, **kwargs)
