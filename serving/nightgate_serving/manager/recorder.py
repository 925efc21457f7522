"""Writes a server's verdicts and its own record to one model's store, in the background.

A verdict takes effect at once, whether or not the store can be written. What could not be written
is tried again.
"""

import asyncio
import contextlib
import functools
import time

from msgspec.structs import replace

from nightgate_core.errors import NightgateError
from nightgate_core.versions.decisions import Decision
from nightgate_core.versions.records import ServerRecord
from nightgate_core.versions.store import VersionStore
from nightgate_serving.manager.poller import ask
from nightgate_serving.manager.tasks import Tasks
from nightgate_serving.telemetry import logs


class Recorder:
    """Writes this server's decisions and its record to the store, and retries if that fails."""

    def __init__(self, model: str, store: VersionStore) -> None:
        self._model, self._store = model, store
        self._unsaved: list[Decision] = []
        self._warned: Decision | None = None
        self._record: ServerRecord | None = None
        self._saved: ServerRecord | None = None
        self._saved_at = 0.0
        self._tasks = Tasks()
        self._writing: asyncio.Task[None] | None = None

    def add(self, decision: Decision) -> None:
        self._unsaved.append(decision)
        self.write()

    def describe_server(self, record: ServerRecord) -> None:
        if record != self._record:
            self._record = record
            self.write()

    def write(self) -> None:
        """Starts on whatever is due. Call it now and then, to retry and to renew the record."""
        if time.monotonic() - self._saved_at > self._store.pace.record_seconds:
            self._saved = None
        is_due = self._unsaved or self._record != self._saved
        if is_due and (self._writing is None or self._writing.done()):
            self._writing = self._tasks.start(self._write_all())

    async def close(self) -> None:
        """Marks the server as stopped, so that commands no longer go by its record."""
        if self._record:
            self.describe_server(replace(self._record, has_stopped=True))
        if self._writing:
            await self._writing

    async def _write_all(self) -> None:
        store = self._store
        while self._unsaved or self._record != self._saved:
            if self._unsaved and not await self._write_decision(self._unsaved[0]):
                break
            if not self._unsaved and (record := self._record) and record != self._saved:
                stamped = replace(record, time=time.time())
                with contextlib.suppress(NightgateError):  # The next renewal tries again.
                    await ask(store, "server", functools.partial(store.record_server, stamped))
                self._saved, self._saved_at = record, time.monotonic()

    async def _write_decision(self, decision: Decision) -> bool:
        try:
            await ask(self._store, "decision", functools.partial(self._store.record, decision))
        except NightgateError as error:
            if decision is not self._warned:
                logs.warning(
                    f"{self._model}: the verdict on version {decision.version} will not outlast "
                    f"this server until it can be saved. {error} See --state-dir."
                )
            self._warned = decision
            return False
        self._unsaved.remove(decision)
        return True
