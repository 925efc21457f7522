"""Takes a version from the shared directory to the point where every worker has it loaded."""

import asyncio
import math
import time
from pathlib import Path

from nightgate_core.errors import Code, NightgateError, StatusError
from nightgate_core.versions.completeness import Incomplete
from nightgate_core.versions.manifest import content_digest
from nightgate_serving.checker.checker import Inspection
from nightgate_serving.manager.entry import BLOCKED, Entry
from nightgate_serving.manager.judge import Judge, Staff
from nightgate_serving.manager.snapshots import Stamp, stamp_of, take_snapshot
from nightgate_serving.telemetry import logs

_MAX_PREDECESSORS_TRIED = 3
_MAX_REASON_CHARACTERS = 600


class Admission:
    def __init__(self, judge: Judge, staff: Staff, folder: Path) -> None:
        self.entries: dict[int, Entry] = {}
        self.has_leftovers = False  # Snapshots, or models loaded somewhere, that may be unneeded.
        self._judge, self._staff, self._folder = judge, staff, folder

    async def look(self, number: int, path: Path) -> Entry:
        """The version's entry, which is a new one if its files have changed."""
        stamp: Stamp = {}
        fault = None
        try:
            stamp = await asyncio.to_thread(stamp_of, path)
        except OSError as error:
            fault = error
        earlier = self.entries.get(number)
        if earlier and (earlier.stamp, earlier.base) == (stamp, path.parent):
            return earlier
        entry = self.entries[number] = Entry(number, path.parent, stamp)
        if earlier and earlier.verdict == "waiting":  # So that a long copy is told only once.
            entry.code, entry.since = earlier.code, earlier.since
        if fault:
            self._set_back(entry, fault)
        return entry

    async def admit(
        self, entry: Entry, path: Path, incumbent: Entry | None, *, is_named: bool
    ) -> bool:
        """Returns whether the version is staged on the workers. If not, its entry says why."""
        if time.time() < entry.retry_at:
            return False
        try:
            if await self._is_blocked(entry, path, incumbent) and not is_named:
                entry.state = "END"
                return False
            entry.state = "LOADING"
            await self.prepare(entry, path)
            if entry.verdict in ("waiting", "failed", *BLOCKED):
                entry.was_trusted = self._judge.is_trusted(entry)
                rival = await self._rival(entry, incumbent)
                await self._judge.before_switch(entry, rival, is_named=is_named)
            if entry.verdict in BLOCKED and not is_named:
                entry.state = "END"
                return False
            await self._staff.workers.stage(
                self._judge.name, entry.path, self._judge.traffic.signatures
            )
        except (NightgateError, OSError) as error:
            self._set_back(entry, error)
            return False
        entry.failures = 0
        return True

    async def prepare(self, entry: Entry, path: Path) -> None:
        """Copies it, and has the checker load it and try it by itself."""
        self.has_leftovers = True
        if entry.snapshot:
            return
        snapshot = await asyncio.to_thread(take_snapshot, path, entry.stamp, self._folder)
        inspection: Inspection = await self._staff.checker.call("inspect", snapshot.path)
        if inspection.probes and inspection.probes.status == "refused":
            # The fault may be this machine's, so it is no verdict for other replicas to follow.
            raise StatusError(Code.FAILED_PRECONDITION, inspection.probes.message)
        entry.snapshot, entry.digest, entry.interfaces = (
            snapshot,
            snapshot.digest,
            inspection.interfaces,
        )
        entry.metrics = snapshot.manifest.metrics if snapshot.manifest else {}

    async def predecessor(self, entry: Entry) -> Entry | None:
        """The newest earlier version that nothing blocks and that loads."""
        earlier = [item for item in self._judge.survey.versions.items() if item[0] < entry.number]
        tried = 0
        for number, path in earlier:
            other = self.entries.get(number)
            try:
                if not (other and other.snapshot):
                    other = Entry(number, path.parent, await asyncio.to_thread(stamp_of, path))
                if not await self._is_blocked(other, path, None):
                    await self.prepare(other, path)
                    if not (
                        other.manifest
                        and other.manifest.verdict.refused
                        and not self._judge.is_trusted(other)
                    ):
                        return other
            except (NightgateError, OSError):
                if (tried := tried + 1) == _MAX_PREDECESSORS_TRIED:
                    break
        return None

    async def _rival(self, entry: Entry, incumbent: Entry | None) -> Entry | None:
        """What to compare with. At start-up, that is the version that a server picked last."""
        if incumbent:
            return incumbent if incumbent.number <= entry.number else None
        if (
            entry.was_trusted
            or self._judge.mode == "off"
            or not (other := await self.predecessor(entry))
        ):
            return None
        # If no server has had the earlier one either, there are no callers to break.
        decision = self._judge.decision_on(other)
        held = self._judge.decision_on(entry)
        return (
            other if decision or held or not self._judge.interface_changes(entry, other) else None
        )

    async def _is_blocked(self, entry: Entry, path: Path, incumbent: Entry | None) -> bool:
        judge = self._judge
        if entry.digest is None and any(d.version == entry.number for d in judge.survey.decisions):
            entry.digest = await asyncio.to_thread(content_digest, path)
        was_held = entry.verdict == "held"
        if judge.follow_decision(entry):
            return True
        decision = judge.decision_on(entry)
        if (
            was_held
            and incumbent
            and judge.mode == "enforce"
            and decision
            and decision.action in ("held", "accepted")
        ):
            return bool(judge.interface_changes(entry, incumbent))
        return False

    def _set_back(self, entry: Entry, error: Exception) -> None:
        """These faults may pass, and may be this machine's alone, so they are only retried."""
        settings, name = self._staff.settings, self._judge.name
        was_told = entry.code != Code.OK and (
            entry.verdict == "failed" or isinstance(error, Incomplete)
        )
        entry.code = error.code if isinstance(error, StatusError) else Code.UNAVAILABLE
        entry.snapshot, entry.failures = None, entry.failures + 1
        pause = min(2.0 ** min(entry.failures - 1, 16), settings.max_retry_seconds)
        entry.retry_at = time.time() + pause
        details = {"model": name, "version": entry.number}
        reason = " ".join(str(error).split())[:_MAX_REASON_CHARACTERS]
        if isinstance(error, Incomplete):
            entry.state = "LOADING"
            entry.judge("waiting", f"It is not whole yet. {reason}")
            if not was_told:
                logs.info(
                    f"{name}: version {entry.number} is waiting. {entry.reason}",
                    event="waiting",
                    **details,
                )
            return
        entry.state = "END"
        entry.judge("failed", reason)
        if settings.max_load_retries is not None and entry.failures > settings.max_load_retries:
            entry.retry_at = math.inf
        if not was_told:
            text = f"{name}: version {entry.number} failed to load. {reason}"
            self._staff.notifier.tell(text, is_good=False, event="failed", **details)
