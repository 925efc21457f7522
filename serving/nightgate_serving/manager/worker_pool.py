"""The manager's hold on the workers and the checker, any of which may be replaced at any time."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from nightgate_core.errors import Code, StatusError
from nightgate_serving.ipc.link import Disconnected, Link
from nightgate_serving.ipc.messages import Observation, Route, VersionStatus
from nightgate_serving.telemetry import logs

_COLLECT_SECONDS = 1


class WorkerPool:
    def __init__(self, on_observation: Callable[[Observation], None]) -> None:
        self.routes: dict[str, Route] = {}
        self.has_begun = asyncio.Event()
        self.is_ready = False
        self._statuses: dict[str, list[VersionStatus]] = {}
        self._pids: dict[Link, int] = {}
        self._collecting: dict[Link, asyncio.Future[Any]] = {}
        self._on_observation = on_observation

    async def join(self, link: Link, pid: int) -> None:
        self._pids[link] = pid
        await asyncio.gather(*[self._route(link, *entry) for entry in self.routes.items()])
        await link.call("announce", self._statuses, self.is_ready)
        await self.has_begun.wait()
        await link.call("begin")

    def leave(self, link: Link) -> None:
        self._pids.pop(link, None)
        self._collecting.pop(link, None)

    async def stage(self, name: str, path: Path, signatures_in_use: Collection[str]) -> None:
        for result in await self._ask_all("stage", name, path, signatures_in_use):
            if isinstance(result, BaseException):
                raise result

    async def route(self, name: str, route: Route | None) -> None:
        """Returns once every worker has switched, or is being replaced."""
        if route:
            self.routes[name] = route
        else:
            self.routes.pop(name, None)
        await asyncio.gather(*[self._route(link, name, route) for link in self._pids])

    async def announce(self, name: str, statuses: list[VersionStatus]) -> None:
        if self._statuses.get(name) != statuses:
            self._statuses[name] = statuses
            await self._ask_all("announce", {name: statuses}, self.is_ready)

    async def become_ready(self) -> None:
        self.is_ready = True
        await self._ask_all("announce", {}, True)

    async def collect(self) -> None:
        """A stalled worker's observations are taken in whenever they come."""
        for link in self._pids:
            earlier = self._collecting.get(link)
            if earlier is None or earlier.done():
                self._collecting[link] = link.call("collect")
                self._collecting[link].add_done_callback(self._take_in)
        if self._collecting:
            await asyncio.wait(self._collecting.values(), timeout=_COLLECT_SECONDS)

    def _take_in(self, answer: "asyncio.Future[list[Observation]]") -> None:
        if not answer.cancelled() and not answer.exception():
            for observation in answer.result():
                self._on_observation(observation)

    def _route(self, link: Link, name: str, route: Route | None) -> "asyncio.Task[None]":
        async def settle(answer: "asyncio.Future[None]") -> None:
            try:
                await answer
            except Disconnected:
                return
            except StatusError as error:
                logs.warning(f"A worker could not load {name!r}, and is being replaced: {error}")
                _kill(self._pids.get(link))

        # Sent at once, so that each worker gets a model's routes in the order they were made.
        return asyncio.create_task(settle(link.call("route", name, route)))

    async def _ask_all(self, method: str, *arguments: object) -> list[Any]:
        answers = [link.call(method, *arguments) for link in self._pids]
        return await asyncio.gather(*answers, return_exceptions=True)


class CheckerLink:
    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._link: Link | None = None
        self._pid: int | None = None
        self._has_joined = asyncio.Event()
        self._turn = asyncio.Lock()  # With one call at a time, a crash is that call's doing.

    def join(self, link: Link, pid: int) -> None:
        self._link, self._pid = link, pid
        self._has_joined.set()

    def leave(self, link: Link) -> None:
        if link is self._link:
            self._link = self._pid = None
            self._has_joined.clear()

    async def call(self, method: str, *arguments: object) -> Any:
        async with self._turn:
            while not (link := self._link):
                await self._has_joined.wait()
            try:
                async with asyncio.timeout(self._timeout_seconds):
                    return await link.call(method, *arguments)
            except Disconnected as error:
                self.leave(link)
                message = "The process that was checking it crashed or was killed."
                raise StatusError(Code.ABORTED, message) from error
            except TimeoutError as error:
                _kill(self._pid)
                self.leave(link)
                message = f"Checking it took over {self._timeout_seconds:g} s. See --load-timeout."
                raise StatusError(Code.DEADLINE_EXCEEDED, message) from error


def _kill(pid: int | None) -> None:
    if pid:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
