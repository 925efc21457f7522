"""Runs the manager's background work, so that one failure does not end the process."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from nightgate_serving.telemetry import logs

_FAILURE = "The manager hit an unexpected failure, and carries on."


class Tasks:
    """Background tasks that are kept alive, logged if they fail, and cancelled together."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        self._running.add(task := asyncio.create_task(work))
        task.add_done_callback(self._finish)
        return task

    def repeat(self, seconds: Callable[[], float], work: Callable[[], Awaitable[object]]) -> None:
        async def loop() -> None:
            while True:
                await asyncio.sleep(seconds())
                try:
                    await work()
                except Exception as error:
                    logs.bug(_FAILURE, error)

        self.start(loop())

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    def _finish(self, task: "asyncio.Task[None]") -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logs.bug(_FAILURE, error)
