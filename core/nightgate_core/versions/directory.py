"""The version store in a local or mounted directory.

    BASE/7/                              a version
    BASE/gate.toml                       the model's limits
    BASE/.nightgate/attempts/8/          a reserved number, with its staged or refused export
    BASE/.nightgate/decisions, servers   see `record_folders`
    BASE/.nightgate/nights/8.json        the track record
    BASE/.nightgate/answers/             see `answers`
    BASE/.nightgate/training/            the trainer's lock and its own files

It rests on three things that the file system must do: `mkdir` fails if the name is taken, a
directory is renamed in one step, and `flock` is released when its holder dies.
"""

import contextlib
import os
import shutil
import socket
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from nightgate_core.errors import InputError, NightgateError
from nightgate_core.files import flush, flush_tree, open_locked
from nightgate_core.versions import version_files
from nightgate_core.versions.answers import AnswerFolder
from nightgate_core.versions.deadlines import note_progress
from nightgate_core.versions.decisions import Decisions
from nightgate_core.versions.limits import LIMITS_FILE
from nightgate_core.versions.record_folders import RecordFolders
from nightgate_core.versions.recording import RecordingStore
from nightgate_core.versions.store import (
    PRIVATE_FOLDER,
    Attempt,
    DirectoryScan,
    Snapshot,
    Stamp,
    StoredVersion,
    is_version_name,
    with_deadline,
)


def numbered_folders(parent: Path) -> dict[int, Path]:
    """Highest first."""
    with contextlib.suppress(FileNotFoundError), os.scandir(parent) as entries:
        found = sorted(
            (int(e.name), e.name) for e in entries if is_version_name(e.name) and e.is_dir()
        )
        return {number: parent / name for number, name in reversed(found)}
    return {}


class DirectoryStore(RecordingStore):
    """Keeps a model's versions in a folder, on a local disk or a shared mount."""

    def __init__(self, base: Path, state_dir: Path | None, deadline_seconds: float) -> None:
        """`state_dir` takes the records of a server that cannot write to `base`."""
        self._base, self._private = base, base / PRIVATE_FOLDER
        self._attempts = self._private / "attempts"
        records = RecordFolders(base, self._private, state_dir)
        super().__init__(base, records, AnswerFolder(self._private / "answers"), deadline_seconds)
        self._names: list[str] | None = None  # From the last listing, unless it has to be redone.
        self._folders: dict[int, Path] = {}
        self._scan = DirectoryScan()

    @with_deadline
    def scan(self) -> DirectoryScan:
        decisions = self._records.decisions()
        try:
            names = os.listdir(self._base)  # noqa: PTH208
        except FileNotFoundError:
            names = []
        if names != self._names or decisions is not self._scan.decisions:
            self._relist(names, decisions)
        return self._scan

    def _relist(self, names: list[str], decisions: Decisions) -> None:
        self._folders = folders = numbered_folders(self._base)
        numbered = set(filter(is_version_name, names))
        others = {name for name in names if name[0] != "." and name != LIMITS_FILE} - numbered
        scan = DirectoryScan(tuple(folders), decisions, frozenset(others))
        self._scan = self._scan if scan == self._scan else scan
        # A link may come to point at a folder without any change to the listing.
        self._names = names if len(numbered) == len(folders) else None

    @with_deadline
    def refused_exports(self, latest_attempts: int | None = None) -> tuple[int, ...]:
        attempts = list(numbered_folders(self._attempts).items())[:latest_attempts]
        return tuple(n for n, folder in attempts if os.path.isdir(f"{folder}/refused"))  # noqa: PTH112

    @with_deadline
    def stamp(self, number: int) -> Stamp:
        return version_files.stamp_of(self.locate(number))

    @with_deadline
    def describe(self, number: int, *, reads_weights: bool = False) -> StoredVersion:
        folder = self.locate(number)
        return version_files.describe(
            number,
            folder,
            is_published=folder.parent == self._base,
            verifies=reads_weights,
            needs_digest=reads_weights or bool(self._scan.decisions.about(number)),
        )

    @with_deadline
    def fetch(self, number: int, destination: Path) -> Snapshot:
        return version_files.copy_version(number, self.locate(number), destination)

    @with_deadline
    def locate(self, number: int) -> Path:
        if number not in self._folders:
            self.scan()
        refused = self._attempts / str(number) / "refused"
        if number not in self._folders and refused.is_dir():
            return refused
        return self._folders.get(number) or self._base / str(number)

    def place(self, number: int) -> Path:
        return self.locate(number)

    def _can_hold_records(self) -> bool:
        """An empty directory may be the mount point of a lost mount, and is not written to."""
        with contextlib.suppress(NightgateError):
            return self._has_exports()
        return False

    @contextlib.contextmanager
    def reserve(self) -> Iterator[Attempt]:
        folder, lock = self._begin_attempt()
        try:
            yield Attempt(self, int(folder.name), folder / "export")
        finally:
            with lock, contextlib.suppress(NightgateError):
                self._clear_attempt(folder)

    @with_deadline
    def _begin_attempt(self) -> tuple[Path, IO[str]]:
        self._check_abilities()
        self._remove_abandoned()
        folder = self._claim_number()
        return folder, open_locked(folder / "lock", wait=True)

    def _claim_number(self) -> Path:
        # The folder stays for good, so that a number is never used for two exports.
        while True:
            taken = [*numbered_folders(self._base), *numbered_folders(self._attempts)]
            folder = self._attempts / str(max(taken, default=0) + 1)
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                return folder

    @with_deadline
    def _clear_attempt(self, folder: Path) -> None:
        shutil.rmtree(folder / "export", ignore_errors=True)
        (folder / "lock").unlink(missing_ok=True)

    def _remove_abandoned(self) -> None:
        """An export whose lock is free was staged by a process that has died."""
        for staged in self._attempts.glob("*/export"):
            with contextlib.suppress(OSError), open_locked(staged.with_name("lock")):
                self._clear_attempt(staged.parent)

    @with_deadline
    def commit(self, attempt: Attempt) -> Path:
        flush_tree(attempt.export, note_progress)
        if max(numbered_folders(self._base), default=0) >= attempt.number:
            attempt.number = int(self._claim_number().name)
        published = attempt.export.rename(self._base / str(attempt.number))
        flush(self._base)
        return published

    @with_deadline
    def set_aside(self, attempt: Attempt) -> Path:
        flush_tree(attempt.export, note_progress)
        return attempt.export.rename(attempt.export.with_name("refused"))

    @with_deadline
    def remove(self, numbers: Collection[int]) -> None:
        (trash := self._private / "trash").mkdir(parents=True, exist_ok=True)
        for number in numbers:
            self.locate(number).rename(trash / uuid.uuid4().hex)
        for folder in list(trash.iterdir()):
            note_progress()
            folder.unlink() if folder.is_symlink() else shutil.rmtree(folder, ignore_errors=True)

    @contextlib.contextmanager
    def lease(self) -> Iterator[Path]:
        lock, created = self._begin_lease()
        with lock:
            try:
                yield self._private.absolute()
            finally:
                with contextlib.suppress(NightgateError):
                    self._remove_if_unused(created)

    @with_deadline
    def _begin_lease(self) -> tuple[IO[str], list[Path]]:
        created = [folder for folder in (self._base, *self._base.parents) if not folder.exists()]
        self._check_abilities()
        (path := self._private / "training/lock").parent.mkdir(exist_ok=True)
        try:
            lock = open_locked(path)
        except BlockingIOError as error:
            raise NightgateError(
                f"Another run ({path.read_text() or 'just started'}) is training into "
                f"{self._base}. Wait for it to finish."
            ) from error
        lock.truncate(0)
        os.write(lock.fileno(), f"process {os.getpid()} on {socket.gethostname()}".encode())
        self._remove_abandoned()
        return lock, created

    @with_deadline
    def _remove_if_unused(self, created: list[Path]) -> None:
        """A first run that came to nothing leaves no directory for a server to wonder at."""
        left = {path.name for path in (self._private / "training").iterdir()}
        if created and left == {"lock"} and not self._can_hold_records():
            shutil.rmtree(self._private, ignore_errors=True)
            for folder in created:
                folder.rmdir()

    def _check_abilities(self) -> None:
        """Tries each step of publishing on a scratch folder, and names the one that fails."""
        scratch, step = self._attempts / f".{uuid.uuid4().hex}", "write to"
        renamed = scratch.with_name(f"{scratch.name}-renamed")
        try:
            scratch.mkdir(parents=True)
            (scratch / "file").touch()
            step = "flush a file in"
            flush(scratch / "file")
            step = "lock a file in"
            open_locked(scratch / "file").close()
            step = "rename a folder in"
            scratch.rename(renamed)
        except OSError as error:
            message = f"Cannot {step} {self._base}: {error.strerror}."
            if step != "write to":
                message += " Publishing needs that, so use a local disk or a mount such as NFS."
            raise InputError(message) from error
        finally:
            for folder in (scratch, renamed):
                shutil.rmtree(folder, ignore_errors=True)
