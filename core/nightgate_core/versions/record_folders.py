"""The small JSON files of a store: decisions, and the servers' and trainer's records.

They go under `BASE/.nightgate`. A server that cannot write there uses its own state directory,
where only commands on the same machine see them.
"""

import contextlib
import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from nightgate_core.buckets.connections import in_parallel
from nightgate_core.buckets.failures import BucketError
from nightgate_core.buckets.paths import BucketPath, Location
from nightgate_core.errors import Code, StatusError
from nightgate_core.files import write_atomically
from nightgate_core.versions.deadlines import progress_callback
from nightgate_core.versions.decisions import Decision, Decisions, decode_decision
from nightgate_core.versions.formats import decode_stored
from nightgate_core.versions.quality import Night, Outcomes
from nightgate_core.versions.records import LastRun, ServerRecord, Verified

T = TypeVar("T")


class RecordFolders:
    """Reads and writes the files. It remembers each decision, even if its folder drops out."""

    def __init__(self, base: Location, private: Location, state_dir: Path | None) -> None:
        self._private = private
        self._decision_folders = [private / "decisions"]
        self._server_folders = [private / "servers"]
        self._verified_folders = [private / "verified"]
        if state_dir:
            own = state_dir / _short_hash(os.fsencode(str(base.absolute())))
            self._verified_folders.append(own / "verified")
            self._decision_folders.append(own)
            self._server_folders.append(own / "servers")
        self._listings: list[list[str]] = []
        self._known: dict[str, Decision | None] = {}
        self.known_decisions = Decisions()  # As `decisions` last gave them.
        self._nights: dict[str, Night] = {}

    def decisions(self) -> Decisions:
        """Gives the same object until there is a new one."""
        # To pass over an unreadable shared folder would be to serve what others have rolled back.
        shared, *own = self._decision_folders
        listings = [_listed(shared), *(_listed(folder, PermissionError) for folder in own)]
        if listings != self._listings:
            known = dict(self._known)
            for folder, names in zip(self._decision_folders, listings, strict=True):
                new = list(filter(_is_record, set(names) - known.keys()))
                known |= _read_each(folder, new, lambda p: decode_decision(p.name, p.read_bytes()))
            if len(known) > len(self._known):
                self._known, self.known_decisions = known, Decisions(filter(None, known.values()))
            self._listings = listings
        return self.known_decisions

    def write_decision(self, decision: Decision, *, is_mounted: bool) -> None:
        folders = self._decision_folders
        usable = folders[:1] if decision.person else folders[0 if is_mounted else 1 :]
        _write_to_first(usable, decision.name, decision)

    def servers(self, now: float) -> list[ServerRecord]:
        """Also removes the records that have expired."""
        found: dict[str, ServerRecord] = {}
        for folder in self._server_folders:
            names = list(filter(_is_record, _listed(folder, PermissionError)))
            for name, record in _read_each(folder, names, lambda p: _read(p, ServerRecord)).items():
                if record and record.has_expired(now):
                    with contextlib.suppress(OSError, BucketError):
                        (folder / name).unlink()
                elif record and record.time >= found.get(name, record).time:
                    found[name] = record
        return sorted(found.values(), key=lambda record: record.server)

    def write_server(self, record: ServerRecord, *, is_mounted: bool) -> None:
        name = f"{_short_hash(record.server.encode())}.json"
        _write_to_first(self._server_folders[0 if is_mounted else 1 :], name, record)

    def last_run(self) -> LastRun | None:
        return _read(self._private / "last_run.json", LastRun)

    def write_run(self, run: LastRun) -> None:
        _write_to_first([self._private], "last_run.json", run)

    def nights(self, latest: int) -> list[Night]:
        """A night never changes, so each is read once."""
        folder, known = self._private / "nights", self._nights
        names = sorted(filter(_is_record, _listed(folder)), key=lambda name: (len(name), name))
        new = [name for name in names[-latest:] if name not in known]
        found = known | _read_each(folder, new, lambda path: _read(path, Night))
        self._nights = known = {name: night for name in names[-latest:] if (night := found[name])}
        return list(known.values())

    def write_night(self, night: Night) -> None:
        _write_to_first([self._private / "nights"], f"{night.version}.json", night)

    def outcomes(self) -> Outcomes | None:
        return _read(self._private / "outcomes.json", Outcomes)

    def write_outcomes(self, outcomes: Outcomes) -> None:
        _write_to_first([self._private], "outcomes.json", outcomes)

    def verified(self, number: int) -> list[Verified]:
        found = (_read(folder / f"{number}.json", Verified) for folder in self._verified_folders)
        return list(filter(None, found))

    def write_verified(self, number: int, verified: Verified) -> None:
        _write_to_first(self._verified_folders, f"{number}.json", verified)

    def remove_verified(self, number: int) -> None:
        with contextlib.suppress(FileNotFoundError):
            (self._verified_folders[0] / f"{number}.json").unlink()


def _listed(folder: Location, *tolerated: type[OSError]) -> list[str]:
    if isinstance(folder, BucketPath):
        return list(folder.listing().files)
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, *tolerated):
        return os.listdir(folder)  # noqa: PTH208
    return []


def _is_record(name: str) -> bool:
    return name.endswith(".json") and not name.startswith(".")


def _read_each(folder: Location, names: list[str], read: Callable[[Location], T]) -> dict[str, T]:
    note_progress = progress_callback()

    def read_one(name: str) -> tuple[str, T]:
        note_progress()
        return name, read(folder / name)

    return dict((in_parallel if isinstance(folder, BucketPath) else map)(read_one, names))


def _read(path: Location, kind: type[T]) -> T | None:
    """These records only inform, so a damaged one is passed over. A bucket's outage is not."""
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        with contextlib.suppress(StatusError, msgspec.DecodeError):
            return decode_stored(content, kind, path.name, newest_format=1)
    return None


def _write_to_first(folders: Sequence[Location], name: str, record: object) -> None:
    content = msgspec.json.encode(record) + b"\n"
    failure: Exception = OSError("there is no folder to write to")
    for folder in folders:
        try:
            if isinstance(folder, BucketPath):
                (folder / name).write_bytes(content)
            else:
                folder.mkdir(parents=True, exist_ok=True)
                write_atomically(folder / name, content)
            return
        except OSError as error:
            failure = OSError(error.errno, error.strerror, str(folder))
        except BucketError as error:
            if error.code != Code.PERMISSION_DENIED:  # It will be tried again, and then shared.
                raise
            failure = error
    raise failure


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
