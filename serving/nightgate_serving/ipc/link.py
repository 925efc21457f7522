"""Two-way calls between the server's own processes.

Messages are pickled. That is safe because the socket is in a folder that only this user can enter.
"""

import asyncio
import itertools
import pickle
import struct
from pathlib import Path
from typing import Any

from nightgate_core.errors import Code, StatusError
from nightgate_serving.statuses import as_status

_LENGTH = struct.Struct("<Q")


class Disconnected(StatusError):
    """The other process ended before it answered."""


class Link:
    """The other side may call any coroutine method of `handler`. Calls start in order."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, handler: object
    ) -> None:
        self._reader, self._writer, self.handler = reader, writer, handler
        self._numbers = itertools.count()
        self._awaited: dict[int, asyncio.Future[Any]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def call(self, method: str, *arguments: object) -> "asyncio.Future[Any]":
        answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        if self._writer.is_closing():
            answer.set_exception(_disconnected())
        else:
            self._awaited[number := next(self._numbers)] = answer
            self._send(number, method, arguments)
        return answer

    async def serve(self) -> None:
        """Returns when the other side is gone."""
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

    def _receive(self, number: int, method: str | None, content: Any) -> None:
        if method:
            task = asyncio.create_task(self._answer(number, method, content))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        elif not (answer := self._awaited.pop(number)).done():
            (answer.set_exception if isinstance(content, StatusError) else answer.set_result)(
                content
            )

    async def _answer(self, number: int, method: str, arguments: tuple[object, ...]) -> None:
        try:
            result = await getattr(self.handler, method)(*arguments)
        except Exception as error:
            failure = as_status(error)
            result = StatusError(failure.code, failure.message)
        if not self._writer.is_closing():
            self._send(number, None, result)

    def _send(self, number: int, method: str | None, content: object) -> None:
        message = pickle.dumps((number, method, content), pickle.HIGHEST_PROTOCOL)
        self._writer.writelines((_LENGTH.pack(len(message)), message))


def _disconnected() -> Disconnected:
    return Disconnected(Code.UNAVAILABLE, "One of the server's processes is restarting.")


class ManagerLink:
    """Stays joined to the manager, and to its replacement if it dies."""

    def __init__(self, socket: Path, role: str, handler: object) -> None:
        self._socket, self._role, self._handler = socket, role, handler
        self._link: Link | None = None

    async def maintain(self, pid: int) -> None:
        while True:
            try:
                streams = await asyncio.open_unix_connection(self._socket)
            except OSError:
                await asyncio.sleep(0.02)
                continue
            self._link = link = Link(*streams, self._handler)
            await asyncio.gather(
                link.call("join", self._role, pid), link.serve(), return_exceptions=True
            )

    async def call(self, method: str, *arguments: object) -> Any:
        if self._link is None:
            raise _disconnected()
        return await self._link.call(method, *arguments)
