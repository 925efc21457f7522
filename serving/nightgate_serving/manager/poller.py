"""Keeps an up-to-date view of one model's store. Network file systems send no change events."""

import asyncio
import contextlib
import functools
import math
import time
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field, replace
from typing import TypeVar

from nightgate_core.errors import InputError, NightgateError
from nightgate_core.versions.deadlines import Deadline
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.manifest import MANIFEST_FILE
from nightgate_core.versions.quality import Night, Outcomes
from nightgate_core.versions.records import LastRun
from nightgate_core.versions.store import DirectoryScan, Stamp, StoredVersion, VersionStore
from nightgate_serving.ipc.report import LISTED_VERSIONS
from nightgate_serving.manager.tasks import Tasks

T = TypeVar("T")

# A timeout only raises an alert and is tried again, so the server can afford a short deadline.
SERVER_DEADLINE_SECONDS = 10
_POLLS_A_CLOSER_LOOK = 5
_LISTED_ATTEMPTS = 20
_LISTED_NIGHTS = 30
_LIMITS_WAIT_SECONDS = 0.5
# A version counts as gone once two listings lack it. Retention removes one just as the next
# arrives, so the second listing comes this soon, and the new version does not wait a whole poll.
_SECOND_SIGHT_SECONDS = 2.0


async def ask(store: VersionStore, subject: Hashable, work: Callable[[], T]) -> T:
    """Runs calls to `store` under its deadline, without blocking the event loop."""
    return await wait_for_storage(store.deadline, subject, work)


async def wait_for_storage(deadline: Deadline, subject: Hashable, work: Callable[[], T]) -> T:
    call = deadline.start(subject, work)
    outcome = asyncio.wrap_future(call.outcome)
    try:
        while not outcome.done():
            await asyncio.wait([outcome], timeout=deadline.seconds_left(call))
        return outcome.result()
    finally:
        outcome.cancel()


@dataclass(frozen=True)
class StoreView:
    """What the store held when it was last read. What cannot be read stays as it was."""

    scan: DirectoryScan = field(default_factory=DirectoryScan)
    limits: Limits = field(default_factory=Limits)
    stamps: dict[int, Stamp] = field(default_factory=dict)  # Of the versions being followed.
    history: dict[int, StoredVersion] = field(default_factory=dict)  # For the report only.
    last_run: LastRun | None = None
    nights: list[Night] = field(default_factory=list)
    outcomes: Outcomes | None = None
    scan_fault: str | None = None
    read_fault: str | None = None  # The listing works, and reading a file does not.
    limits_fault: str | None = None

    @property
    def listed(self) -> tuple[int, ...]:
        return () if self.scan_fault else self.scan.versions


class Poller:
    """Lists the store often, which is cheap, and takes a closer look at its files now and then.

    The two run apart, so that one file that hangs does not hide a new decision. Where calls are
    paid for, the closer look is rare, and the listing says when one is needed sooner.
    """

    def __init__(
        self,
        store: VersionStore,
        followed: Callable[[], Collection[int]],
        on_change: Callable[[], None],
    ) -> None:
        """`followed` gives the versions whose files should be watched for changes."""
        self.view = StoreView()
        self._store, self._followed, self._on_change = store, followed, on_change
        self._tasks = Tasks()
        self._was_any_missing = False
        self._seconds: Callable[[], float] = lambda: 0
        self._looked_at = time.monotonic()  # Infinitely long ago if the last look failed.

    def start(self, seconds: Callable[[], float]) -> None:
        self._tasks.repeat(seconds, self.poll)
        self._seconds = seconds
        if self._store.pace.closer_look_seconds:
            self._tasks.repeat(seconds, self._look_closer_if_due)
            self._tasks.start(self._follow_copy())
        else:
            self._tasks.repeat(lambda: _POLLS_A_CLOSER_LOOK * seconds(), self._look_closer)

    def stop(self) -> None:
        self._tasks.cancel()

    async def poll(self) -> None:
        try:
            scan = await ask(self._store, "scan", self._store.scan)
        except NightgateError as error:
            self._change(scan_fault=str(error))
            return
        if scan is self.view.scan and not self.view.scan_fault:
            return
        # A removal counts at the second sight, or a directory being emptied would be a rollback.
        is_any_missing = not set(self.view.scan.versions) <= set(scan.versions)
        is_sudden = is_any_missing and not self._was_any_missing
        self._was_any_missing = is_sudden
        if is_sudden:
            if self._seconds() > _SECOND_SIGHT_SECONDS:
                await asyncio.sleep(_SECOND_SIGHT_SECONDS)
                await self.poll()
            return
        was = self.view.scan
        # New versions may have come with new limits.
        if (scan.versions, scan.limits_revision) != (was.versions, was.limits_revision):
            await asyncio.wait(
                [self._tasks.start(self._read_files())], timeout=_LIMITS_WAIT_SECONDS
            )
        self._change(scan=scan, scan_fault=None)
        self._tasks.start(self._read_history())
        if self._store.pace.closer_look_seconds and scan.versions[:1] != was.versions[:1]:
            self._tasks.start(self._follow_copy())

    async def _follow_copy(self) -> None:
        """A version with no manifest can load before its last files arrive, so it is watched."""
        number, before = next(iter(self.view.scan.versions), None), None
        while number is not None and self._seconds():
            await asyncio.sleep(self._seconds())
            try:
                stamp = await ask(self._store, "copy", functools.partial(self._store.stamp, number))
            except NightgateError:
                self._looked_at = -math.inf
                return
            self._change(stamps={number: stamp})
            if stamp == before or MANIFEST_FILE in stamp:
                return
            before = stamp

    async def _look_closer_if_due(self) -> None:
        is_due = time.monotonic() - self._looked_at > (self._store.pace.closer_look_seconds or 0)
        if is_due and not self.view.scan_fault:
            self._looked_at = time.monotonic()
            await self._look_closer()

    async def _look_closer(self) -> None:
        await self._read_files()
        await self._read_history()

    async def _read_files(self) -> None:
        store, followed = self._store, list(self._followed())

        def read() -> tuple[dict[int, Stamp], Limits, str | None]:
            stamps = {}
            for number in followed:
                with contextlib.suppress(NightgateError):  # The listing shows what is gone.
                    stamps[number] = store.stamp(number)
            try:
                # A lost mount has no limits file, and must not reset the limits.
                return stamps, store.limits() if store.scan().versions else self.view.limits, None
            except InputError as error:
                return stamps, self.view.limits, f"{error} The earlier limits still apply."

        try:
            stamps, limits, fault = await ask(store, "files", read)
            self._change(stamps=stamps, limits=limits, limits_fault=fault, read_fault=None)
        except NightgateError as error:
            self._looked_at = -math.inf
            self._change(read_fault=str(error))

    async def _read_history(self) -> None:
        store, scan, known = self._store, self.view.scan, self.view.history

        def describe(number: int) -> StoredVersion:
            stored = known.get(number)
            is_final = (
                stored and not stored.fault and (number in scan.versions) == stored.is_published
            )
            if stored and is_final and (stored.digest or not scan.decisions.about(number)):
                return stored
            return store.describe(number)

        def read() -> tuple[dict[int, StoredVersion], LastRun | None]:
            numbers = (*scan.versions[:LISTED_VERSIONS], *store.refused_exports(_LISTED_ATTEMPTS))
            return {number: describe(number) for number in numbers}, store.last_run()

        try:
            history, last_run = await ask(store, "history", read)
            if scan is self.view.scan:
                self.view = replace(self.view, history=history, last_run=last_run)
        except NightgateError:
            self._looked_at = -math.inf
        try:
            nights, outcomes = await ask(
                store, "quality", lambda: (store.nights(_LISTED_NIGHTS), store.outcomes())
            )
            if self.view.listed:  # A lost mount has no record, and must not empty the report.
                self._change(nights=nights, outcomes=outcomes)
        except NightgateError:
            self._looked_at = -math.inf

    def _change(self, **changes: object) -> None:
        if (view := replace(self.view, **changes)) != self.view:  # type: ignore[arg-type]
            self.view = view
            self._on_change()
