"""The trainer's own files, which last from one run to the next: its checkpoint, logs and memory."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from nightgate_core.errors import NightgateError
from nightgate_core.files import write_atomically
from nightgate_core.publishing.publish import Outcome
from nightgate_core.versions.current import CurrentVersions
from nightgate_core.versions.store import VersionStore


class _LastOutcome(Struct):
    fingerprint: str  # Of the data and the settings.
    outcome: Outcome
    standard: str = ""  # What it was judged against: the incumbent's digest and the limits.


class Workspace:
    """Use it through `open_workspace`, which keeps other trainers out meanwhile."""

    def __init__(self, store: VersionStore, folder: Path) -> None:
        self._store, self._folder = store, folder / "training"
        self.checkpoint = self._folder / "checkpoint.npz"
        self.export = self._folder / "export"
        self.logs = folder / "logs"
        self._last_outcome = self._folder / "last_run.json"

    def outcome_of(self, fingerprint: str) -> Outcome | None:
        """The last run's outcome, if training with this fingerprint would only repeat it.

        A refusal holds only while the incumbent and the limits are those that it was judged by.
        """
        try:
            last = msgspec.json.decode(self._last_outcome.read_bytes(), type=_LastOutcome)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        store, outcome = self._store, last.outcome
        kept = store.scan().versions if outcome.published else store.refused_exports()
        if last.fingerprint != fingerprint or outcome.version not in kept:
            return None
        if not outcome.published and last.standard != self._standard():
            return None
        return msgspec.structs.replace(outcome, path=str(store.place(outcome.version)))

    def finish(self, fingerprint: str, outcome: Outcome) -> None:
        self.checkpoint.unlink(missing_ok=True)
        last = _LastOutcome(fingerprint, outcome, "" if outcome.published else self._standard())
        write_atomically(self._last_outcome, msgspec.json.encode(last))

    def remove_old_logs(self, keep: int) -> None:
        for folder in sorted(self.logs.glob("*"), reverse=True)[keep:]:
            shutil.rmtree(folder, ignore_errors=True)

    def remove_leftovers(self) -> None:
        shutil.rmtree(self.export, ignore_errors=True)
        for scratch in self._folder.glob(".*.tmp"):
            scratch.unlink(missing_ok=True)

    def _standard(self) -> str:
        incumbent = CurrentVersions(self._store).incumbent()
        return msgspec.json.encode([incumbent and incumbent.digest, self._store.limits()]).decode()


@contextlib.contextmanager
def open_workspace(store: VersionStore) -> Iterator[Workspace]:
    with store.lease() as folder:
        workspace = Workspace(store, folder)
        workspace.remove_leftovers()
        try:
            yield workspace
        finally:
            with contextlib.suppress(NightgateError):
                store.deadline.run("leftovers", workspace.remove_leftovers)
