"""One model's directory of numbered versions."""

import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nightgate_core.errors import InputError, StatusError
from nightgate_core.files import flush, flush_tree
from nightgate_core.versions.completeness import verify
from nightgate_core.versions.decisions import BLOCKING, Decision, DecisionLog, current_pin, standing
from nightgate_core.versions.manifest import Manifest, content_digest

PRIVATE_FOLDER = ".nightgate"
_VERSION_NAME = re.compile(r"[0-9]{1,19}")
_MAX_VERSION = 2**63 - 1


@dataclass(frozen=True)
class Version:
    number: int
    path: Path
    manifest: Manifest | None


def default_state_dir() -> Path | None:
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(home, "nightgate") if Path(home).is_absolute() else None


def is_version_name(name: str) -> bool:
    return bool(_VERSION_NAME.fullmatch(name)) and int(name) <= _MAX_VERSION


def numbered_folders(parent: Path) -> dict[int, Path]:
    """Highest first. `00000123` is 123, as it is to TensorFlow Serving."""
    with os.scandir(parent) as entries:
        found = sorted(
            (int(e.name), e.name) for e in entries if is_version_name(e.name) and e.is_dir()
        )
    return {number: parent / name for number, name in reversed(found)}


class Store:
    def __init__(self, base: Path, state_dir: Path | None = None) -> None:
        """`state_dir` has the decisions of a server that could not write to `base`."""
        self.base = base
        self.private = base / PRIVATE_FOLDER
        self._attempts = self.private / "attempts"
        folders = [self.private / "decisions"]
        if state_dir:
            folders.append(
                state_dir / hashlib.sha256(os.fsencode(base.absolute())).hexdigest()[:16]
            )
        self.decisions = DecisionLog(folders)

    def versions(self) -> dict[int, Path]:
        return numbered_folders(self.base) if self.base.exists() else {}

    def refused_exports(self, latest_attempts: int | None = None) -> dict[int, Path]:
        attempts = numbered_folders(self._attempts) if self._attempts.exists() else {}
        paths = {
            number: attempts[number] / "refused" for number in list(attempts)[:latest_attempts]
        }
        return {number: path for number, path in paths.items() if path.is_dir()}

    def decision_on(self, number: int, path: Path) -> Decision | None:
        about = [decision for decision in self.decisions.read() if decision.version == number]
        return standing(about, number, content_digest(path)) if about else None

    def servable(self) -> Iterator[Version]:
        """Whole versions that nothing blocks, in the order that a server would try them."""
        versions = self.versions()
        pin = current_pin(self.decisions.read())
        pinned = pin.version if pin else None
        for number in sorted(versions, key=lambda number: number != pinned):
            path = versions[number]
            with contextlib.suppress(StatusError):
                decision = self.decision_on(number, path)
                if number != pinned and decision and decision.action in BLOCKING:
                    continue
                manifest = verify(path)
                is_named = number == pinned or (decision and decision.action == "promoted")
                if is_named or not (manifest and manifest.verdict.refused):
                    yield Version(number, path, manifest)

    def record(self, decision: Decision) -> Path:
        """Never writes into a directory that is gone or empty: that may be a lost mount."""
        try:
            is_mounted = bool(self.versions())
        except OSError:
            is_mounted = False
        return self.decisions.record(decision, shared=is_mounted)

    def incumbent(self) -> Version | None:
        return next(self.servable(), None)

    def prepare(self) -> None:
        """Creates the directory for a publisher. A server never does."""
        try:
            self._attempts.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot write to {self.base}: {error.strerror}.") from error

    @contextlib.contextmanager
    def attempt(self) -> Iterator["Attempt"]:
        """Reserves the next number. Whatever is still staged at the end is removed."""
        attempt = Attempt(self, self.reserve())
        try:
            yield attempt
        finally:
            shutil.rmtree(attempt.export, ignore_errors=True)

    def reserve(self) -> Path:
        # The folder stays for good, so that a number is never used for two exports.
        self.prepare()
        while True:
            taken = [*self.versions(), *numbered_folders(self._attempts)]
            folder = self._attempts / str(max(taken, default=0) + 1)
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                return folder


class Attempt:
    """A reserved number, and a place to stage its export where no server looks."""

    def __init__(self, store: Store, folder: Path) -> None:
        self.store = store
        self.number = int(folder.name)
        self.export = folder / "export"

    def publish(self) -> Path:
        flush_tree(self.export)
        if max(self.store.versions(), default=0) >= self.number:  # Overtaken while staging.
            self.number = int(self.store.reserve().name)
        published = self.export.rename(self.store.base / str(self.number))
        flush(self.store.base)
        return published

    def set_aside(self) -> Path:
        flush_tree(self.export)
        return self.export.rename(self.export.with_name("refused"))
