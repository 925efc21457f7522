"""Runs the version policy outside a server, so that every command agrees with the servers.

If a server is running, its record gives the config and says what failed to load. Otherwise the
default config applies, and a version that has never been known to load is tried in a subprocess.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from nightgate_core.buckets.mirror import with_urls
from nightgate_core.errors import Code, InputError, StatusError
from nightgate_core.versions.decisions import Decision, Decisions
from nightgate_core.versions.limits import Mode
from nightgate_core.versions.manifest import Manifest, content_digest, read_manifest
from nightgate_core.versions.policy import Facts, Load, Situation, choose, fallbacks
from nightgate_core.versions.records import ServerRecord
from nightgate_core.versions.store import StoredVersion, VersionStore

_TRIAL_LOAD_SECONDS = 600  # The server's default for --load-timeout.


class LocalVersion(Struct, frozen=True):
    """A version that this process can load."""

    number: int
    path: Path
    manifest: Manifest | None
    digest: str


class CurrentVersions:
    """One look at a store. It reads only the versions that a question turns on."""

    def __init__(self, store: VersionStore) -> None:
        self.store, self.scan = store, store.scan()
        self.servers = store.servers()
        self.running = [record for record in self.servers if record.is_running(time.time())]
        # A server that enforces the gate speaks for production, where another may be staging.
        self.server = max(
            self.running,
            key=lambda record: (record.sanity == "enforce", record.live or 0),
            default=ServerRecord(server="", sanity=self._configured_mode()),
        )
        self._described: dict[int, StoredVersion] = {}
        self._examined: dict[int, StoredVersion] = {}

    def incumbent(self) -> LocalVersion | None:
        """The version that servers serve, or will once they have caught up."""
        live = self.live_after()
        return None if live is None else self.open(live)

    def open(self, number: int) -> LocalVersion:
        path = self.store.locate(number)
        return self.store.deadline.run(
            number, lambda: LocalVersion(number, path, read_manifest(path), content_digest(path))
        )

    def live_now(self) -> int | None:
        """As `incumbent`, but a version that a running server is still checking is not live yet."""
        live = self.live_after()
        return self.server.live if live in self.server.checking else live

    def live_after(self, *more: Decision) -> int | None:
        """The version that would be live if these decisions were added."""
        while pending := (choice := choose(self.situation(*more))).pending:
            self._examine(pending[0])
        return choice.live

    def sound_versions(self) -> Iterator[StoredVersion]:
        """Whole versions that nothing blocks, newest first."""
        above = max(self.scan.versions, default=0) + 1
        while (number := next(fallbacks(self.situation(), above), None)) is not None:
            if number in self._examined:
                yield self._examined[above := number]
            else:
                self._examine(number)

    def describe(self, number: int) -> StoredVersion:
        """With the fault that a running server met, if there is one."""
        if number not in self._described:
            self._described[number] = self._with_load_fault(self.store.describe(number))
        return self._described[number]

    def situation(self, *more: Decision) -> Situation:
        decisions = Decisions([*self.scan.decisions, *more]) if more else self.scan.decisions
        facts = {number: self._facts(stored, more) for number, stored in self._described.items()}
        return Situation(
            self.scan.versions, facts, decisions, self.server.selection, self.server.sanity
        )

    def _facts(self, stored: StoredVersion, more: tuple[Decision, ...]) -> Facts:
        number = stored.number
        digest = stored.digest or next((d.digest for d in more if d.version == number), None)
        load: Load = (
            "failed" if stored.fault else "loaded" if number in self._examined else "untried"
        )
        decision = self.scan.decisions.standing(number, digest)
        is_held = decision is not None and decision.action == "held"
        if number in (*self.server.held, *self.server.loaded):
            is_held = number in self.server.held
        return Facts(digest, load, bool(stored.verdict and stored.verdict.refused), is_held)

    def _examine(self, number: int) -> None:
        """Takes one more step with a version: first its manifest, and then its weights."""
        if number not in self._described:
            self.describe(number)
            return
        stored = self._described[number]
        has_loaded = number in self.server.loaded
        if stored.verdict and not has_loaded:  # It loaded when its manifest was written.
            stored = self.store.describe(number, reads_weights=True)
        elif not (has_loaded or number in self.server.checking):
            stored = replace(stored, fault=self._try_loading(number))
        self._described[number] = self._examined[number] = stored

    def _with_load_fault(self, stored: StoredVersion) -> StoredVersion:
        if stored.fault or not (reason := self.server.failed.get(stored.number)):
            return stored
        return replace(stored, fault=StatusError(Code.FAILED_PRECONDITION, reason))

    def _try_loading(self, number: int) -> StatusError | None:
        """A corrupt graph can abort the process that loads it, so that must not be this one."""
        if any(number in record.loaded for record in self.servers):
            return None  # That server may have other tags or ops than we would try.
        path = self.store.locate(number)
        command = [sys.executable, "-Pm", "nightgate_core.runtime.trial_load", str(path)]
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, timeout=_TRIAL_LOAD_SECONDS
            )
        except subprocess.TimeoutExpired:
            return StatusError(Code.DEADLINE_EXCEEDED, "Loading it did not finish.")
        reason = with_urls(done.stdout.strip()) or "Loading it crashed the process."
        return StatusError(Code.FAILED_PRECONDITION, reason) if done.returncode else None

    def _configured_mode(self) -> Mode:
        try:
            return self.store.limits().sanity or "enforce"
        except InputError:  # A typing mistake in the limits must not stand in a rollback's way.
            return "enforce"
