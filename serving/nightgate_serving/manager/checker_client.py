"""The manager's side of its link to the checker, which a bad model may crash or hang."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable, Collection
from pathlib import Path
from typing import TypeVar

from nightgate_core.errors import Code, StatusError
from nightgate_serving.ipc.interfaces import CheckerApi
from nightgate_serving.ipc.link import Disconnected, Link
from nightgate_serving.ipc.messages import Inspection, ReplayRequest, ReplayResult
from nightgate_serving.manager.worker_pool import kill

R = TypeVar("R")
CheckerLink = Link[CheckerApi]

_SILENCE_SECONDS = 3  # Then the checker counts as frozen, and is replaced.
_LOAD_TURN_SECONDS, _REPLAY_TURN_SECONDS = 10, 2


class Turns:
    """Has calls go one at a time, in order, to keep memory down. A slow one loses its turn."""

    def __init__(self, seconds: float) -> None:
        self._lock, self._seconds = asyncio.Lock(), seconds

    @contextlib.asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        await self._lock.acquire()
        over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        over.add_done_callback(lambda _: self._lock.release())
        timer = asyncio.get_running_loop().call_later(self._seconds, over.cancel)
        try:
            yield
        finally:
            timer.cancel()
            over.cancel()


class CheckerClient:
    """Makes calls to the checker, and replaces it when it freezes or overruns `--load-timeout`."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._joined: asyncio.Future[tuple[CheckerLink, int]] = asyncio.Future()
        self._loads, self._replays = Turns(_LOAD_TURN_SECONDS), Turns(_REPLAY_TURN_SECONDS)
        self._second_tries = Turns(_LOAD_TURN_SECONDS)

    def join(self, link: CheckerLink, pid: int) -> None:
        if self._joined.done():
            self._joined = asyncio.Future()
        self._joined.set_result((link, pid))

    def leave(self, link: object) -> None:
        if self._joined.done() and self._joined.result()[0] is link:
            self._joined = asyncio.Future()

    async def inspect(self, path: Path, *, is_urgent: bool) -> Inspection:
        """An urgent call, for a rollback, does not wait for its turn."""
        turns = None if is_urgent else self._loads
        return await self._call(turns, lambda link: link.call(CheckerApi.inspect, path))

    async def replay(self, request: ReplayRequest, *, may_use_warmup_rows: bool) -> ReplayResult:
        return await self._call(
            self._replays, lambda link: link.call(CheckerApi.replay, request, may_use_warmup_rows)
        )

    async def watch(self, request: ReplayRequest) -> ReplayResult:
        return await self._call(self._replays, lambda link: link.call(CheckerApi.watch, request))

    def forget(self, folder: Path, but: Collection[Path]) -> None:
        if self._joined.done():
            self._joined.result()[0].call(CheckerApi.forget, folder, but)

    async def _call(
        self, turns: Turns | None, send: Callable[[CheckerLink], "asyncio.Future[R]"]
    ) -> R:
        """A crash may be the doing of another model's call, so each gets a second try.

        That try is not cut short by silence: parsing a huge graph can stall the checker's loop.
        """
        with contextlib.suppress(Disconnected):
            return await self._try(turns, send, _SILENCE_SECONDS)
        try:
            return await self._try(turns and self._second_tries, send, math.inf)
        except Disconnected as error:
            message = "The process that was checking it crashed or was killed."
            raise StatusError(Code.ABORTED, message) from error

    async def _try(
        self,
        turns: Turns | None,
        send: Callable[[CheckerLink], "asyncio.Future[R]"],
        silence_seconds: float,
    ) -> R:
        async with turns.take() if turns else contextlib.nullcontext():
            link, pid = await asyncio.shield(self._joined)
            answer = send(link)
            try:
                async with asyncio.timeout(self._timeout_seconds):
                    if not await link.wait(answer, silence_seconds):
                        kill(pid)
                    return await answer
            except Disconnected:
                self.leave(link)
                raise
            except TimeoutError as error:
                kill(pid)
                self.leave(link)
                message = f"Checking it took over {self._timeout_seconds:g} s. See --load-timeout."
                raise StatusError(Code.DEADLINE_EXCEEDED, message) from error
