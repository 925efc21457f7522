"""The manager's side of its links to the workers, any of which may freeze or be replaced."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from nightgate_core.errors import StatusError
from nightgate_serving.ipc.interfaces import WorkerApi
from nightgate_serving.ipc.link import Disconnected, Link
from nightgate_serving.ipc.messages import Observation, Route, ServableStatus
from nightgate_serving.telemetry import logs

_COLLECT_SECONDS = 1
# A worker that is silent for this long answers no caller either, so it is not waited for.
_SILENCE_SECONDS = 3

WorkerLink = Link[WorkerApi]


class WorkerPool:
    """Keeps every worker on the same routes. A change is sent at once, and waited for apart."""

    def __init__(self, on_observation: Callable[[Observation], None]) -> None:
        self.routes: dict[str, Route] = {}
        self.has_begun = asyncio.Event()
        self.is_ready = False
        self._statuses: dict[str, list[ServableStatus]] = {}
        self._pids: dict[WorkerLink, int] = {}
        self._collecting: dict[WorkerLink, asyncio.Future[Any]] = {}
        self._unrouted: dict[WorkerLink, set[str]] = {}
        self._on_observation = on_observation

    async def join(self, link: WorkerLink, pid: int) -> None:
        self._pids[link], self._unrouted[link] = pid, set(self.routes)
        await self._catch_up(link)
        link.call(WorkerApi.announce, self._statuses, self.is_ready)
        await self.has_begun.wait()
        link.call(WorkerApi.begin)

    def leave(self, link: WorkerLink) -> int | None:
        """Returns the worker's process id, if the link was a worker's."""
        self._collecting.pop(link, None)
        self._unrouted.pop(link, None)
        return self._pids.pop(link, None)

    async def retry_routes(self) -> None:
        """Gives new workers another try at the models that they could not load."""
        await asyncio.gather(*map(self._catch_up, list(self._unrouted)))

    async def stage(self, name: str, path: Path, signatures_in_use: Collection[str]) -> None:
        answers = {w: w.call(WorkerApi.stage, name, path, signatures_in_use) for w in self._pids}
        for error in (await _errors(answers)).values():
            raise error

    def unstage(self, paths: Collection[Path]) -> None:
        for link in self._pids:
            link.call(WorkerApi.unstage, paths)

    def route(self, name: str, route: Route | None) -> "asyncio.Task[None]":
        """The task ends once every responsive worker has switched, or is being replaced."""
        if route:
            self.routes[name] = route
        else:
            self.routes.pop(name, None)
        answers = {link: link.call(WorkerApi.route, name, route) for link in self._pids}

        async def confirm() -> None:
            for link, error in (await _errors(answers)).items():
                if link in self._pids and name not in self._unrouted[link]:
                    # It would go on serving what the others have left.
                    logs.warning(
                        f"A worker could not load {name!r}, and is being replaced: {error}"
                    )
                    kill(self._pids[link])

        return asyncio.create_task(confirm())

    def announce(self, name: str, statuses: list[ServableStatus]) -> None:
        if self._statuses.get(name) != statuses:
            self._statuses[name] = statuses
            for link in self._pids:
                link.call(WorkerApi.announce, {name: statuses}, self.is_ready)

    def become_ready(self) -> None:
        self.is_ready = True
        for link in self._pids:
            link.call(WorkerApi.announce, {}, True)

    async def collect(self) -> None:
        """Waits briefly. A stalled worker's observations are taken in whenever they come."""
        asked = []
        for link in self._pids:
            earlier = self._collecting.get(link)
            if earlier is None or earlier.done():
                self._collecting[link] = link.call(WorkerApi.collect)
                self._collecting[link].add_done_callback(self._take_in)
            asked.append(self._collecting[link])
        if asked:
            await asyncio.wait(asked, timeout=_COLLECT_SECONDS)

    def _take_in(self, answer: "asyncio.Future[list[Observation]]") -> None:
        if not answer.cancelled() and not answer.exception():
            for observation in answer.result():
                self._on_observation(observation)

    async def _catch_up(self, link: WorkerLink) -> None:
        """One model that a new worker cannot load must not keep it from serving the others."""
        unrouted = self._unrouted.get(link, set())
        answers = {n: link.call(WorkerApi.route, n, self.routes.get(n)) for n in unrouted}
        for name, answer in answers.items():
            try:
                await answer
                unrouted.discard(name)
            except Disconnected:
                return
            except StatusError as error:
                logs.warning(f"A new worker could not load {name!r}, and will try again: {error}")


async def _errors(
    answers: dict[WorkerLink, "asyncio.Future[None]"],
) -> dict[WorkerLink, BaseException]:
    """A worker that died or froze has no error to give. It catches up when it is back."""
    await asyncio.gather(*[link.wait(answer, _SILENCE_SECONDS) for link, answer in answers.items()])
    done = {link: answer.exception() for link, answer in answers.items() if answer.done()}
    return {link: e for link, e in done.items() if e and not isinstance(e, Disconnected)}


def kill(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
