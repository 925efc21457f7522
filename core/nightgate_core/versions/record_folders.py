"""The small JSON files of a directory store: decisions, and the servers' and trainer's records.

They go under `BASE/.nightgate`. A server that cannot write there uses its own state directory,
where only commands on the same machine see them.
"""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import TypeVar

import msgspec

from nightgate_core.errors import StatusError
from nightgate_core.files import write_atomically
from nightgate_core.versions.deadlines import note_progress
from nightgate_core.versions.decisions import Decision, Decisions, decode_decision
from nightgate_core.versions.formats import decode_stored
from nightgate_core.versions.quality import Night, Outcomes
from nightgate_core.versions.records import LastRun, ServerRecord

T = TypeVar("T")


class RecordFolders:
    """Reads and writes the files. It remembers each decision, even if its folder drops out."""

    def __init__(self, base: Path, private: Path, state_dir: Path | None) -> None:
        self._private = private
        self._decision_folders = [private / "decisions"]
        self._server_folders = [private / "servers"]
        if state_dir:
            own = state_dir / _short_hash(os.fsencode(base.absolute()))
            self._decision_folders.append(own)
            self._server_folders.append(own / "servers")
        self._listings: list[list[str]] = []
        self._known: dict[str, Decision | None] = {}
        self._decisions = Decisions()
        self._nights: dict[str, Night] = {}

    def decisions(self) -> Decisions:
        """Gives the same object until there is a new one."""
        # To pass over an unreadable shared folder would be to serve what others have rolled back.
        shared, *own = self._decision_folders
        listings = [_listed(shared), *(_listed(folder, PermissionError) for folder in own)]
        if listings != self._listings:
            known = dict(self._known)
            for folder, names in zip(self._decision_folders, listings, strict=True):
                for name in filter(_is_record, set(names) - known.keys()):
                    note_progress()
                    known[name] = decode_decision(name, (folder / name).read_bytes())
            if len(known) > len(self._known):
                self._known, self._decisions = known, Decisions(filter(None, known.values()))
            self._listings = listings
        return self._decisions

    def write_decision(self, decision: Decision, *, is_mounted: bool) -> None:
        folders = self._decision_folders
        usable = folders[:1] if decision.person else folders[0 if is_mounted else 1 :]
        _write_to_first(usable, decision.name, decision)

    def servers(self, now: float) -> list[ServerRecord]:
        """Also removes the records that have expired."""
        found: dict[str, ServerRecord] = {}
        for folder in self._server_folders:
            for name in filter(_is_record, _listed(folder, PermissionError)):
                record = _read(folder / name, ServerRecord)
                if record and record.has_expired(now):
                    with contextlib.suppress(OSError):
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
        found = {name: known.get(name) or _read(folder / name, Night) for name in names[-latest:]}
        self._nights = known = {name: night for name, night in found.items() if night}
        return list(known.values())

    def write_night(self, night: Night) -> None:
        _write_to_first([self._private / "nights"], f"{night.version}.json", night)

    def outcomes(self) -> Outcomes | None:
        return _read(self._private / "outcomes.json", Outcomes)

    def write_outcomes(self, outcomes: Outcomes) -> None:
        _write_to_first([self._private], "outcomes.json", outcomes)


def _listed(folder: Path, *tolerated: type[OSError]) -> list[str]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, *tolerated):
        return os.listdir(folder)  # noqa: PTH208
    return []


def _is_record(name: str) -> bool:
    return name.endswith(".json") and not name.startswith(".")


def _read(path: Path, kind: type[T]) -> T | None:
    """These records only inform, so one that cannot be read is passed over."""
    with contextlib.suppress(OSError, StatusError, msgspec.DecodeError):
        return decode_stored(path.read_bytes(), kind, path.name, newest_format=1)
    return None


def _write_to_first(folders: list[Path], name: str, record: object) -> None:
    failure = OSError("there is no folder to write to")
    for folder in folders:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / name, msgspec.json.encode(record) + b"\n")
            return
        except OSError as error:
            failure = OSError(error.errno, error.strerror, str(folder))
    raise failure


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
