"""The trainer's own files under `BASE/.nightgate`, and the lock that guards them."""

import contextlib
import fcntl
import os
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct

from nightgate_core.errors import InputError, NightgateError
from nightgate_core.files import write_atomically
from nightgate_core.publishing.publish import Outcome
from nightgate_core.versions.store import Store


class _LastRun(Struct):
    fingerprint: str
    outcome: Outcome


class Workspace:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._folder = store.private.absolute() / "training"
        self.checkpoint = self._folder / "checkpoint.npz"
        self.export = self._folder / "export"
        self.logs = store.private.absolute() / "logs"
        self._last_run = self._folder / "last_run.json"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The kernel holds the lock, so it goes when its process does, however that ends."""
        base = self.store.base
        made = [folder for folder in (base, *base.parents) if not folder.exists()]
        self.store.prepare()
        try:
            self._folder.mkdir(exist_ok=True)
            lock = (self._folder / "lock").open("a+")
        except OSError as error:
            raise InputError(f"Cannot write to {base}: {error.strerror}.") from error
        with lock:
            self._acquire(lock)
            self._remove_leftovers()
            try:
                yield
            finally:
                self._remove_leftovers()
                if made and not (self.checkpoint.exists() or self._last_run.exists()):
                    self._remove_all(made)

    def outcome_of(self, fingerprint: str) -> Outcome | None:
        """Of the last run, if that had this fingerprint and its export is still there."""
        try:
            last = msgspec.json.decode(self._last_run.read_bytes(), type=_LastRun)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        kept = self.store.versions() if last.outcome.published else self.store.refused_exports()
        if last.fingerprint != fingerprint or last.outcome.version not in kept:
            return None
        return msgspec.structs.replace(last.outcome, path=str(kept[last.outcome.version]))

    def finish(self, fingerprint: str, outcome: Outcome) -> None:
        self.checkpoint.unlink(missing_ok=True)
        write_atomically(self._last_run, msgspec.json.encode(_LastRun(fingerprint, outcome)))

    def _acquire(self, lock: IO[str]) -> None:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            lock.seek(0)
            raise NightgateError(
                f"Another run ({lock.read() or 'just started'}) is training into "
                f"{self.store.base}. Wait for it to finish."
            ) from error
        lock.truncate(0)
        os.write(lock.fileno(), f"process {os.getpid()} on {socket.gethostname()}".encode())

    def _remove_leftovers(self) -> None:
        shutil.rmtree(self.export, ignore_errors=True)
        for scratch in self._folder.glob(".*.tmp"):
            scratch.unlink(missing_ok=True)

    def _remove_all(self, made: list[Path]) -> None:
        """A first run that came to nothing leaves no directory for a server to wonder at."""
        if not (self.store.versions() or self.store.refused_exports()):
            shutil.rmtree(self.store.private, ignore_errors=True)
            with contextlib.suppress(OSError):
                for folder in made:
                    folder.rmdir()
