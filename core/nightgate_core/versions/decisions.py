"""Lasting verdicts and people's choices. Each is a file that is written once and never changed."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from nightgate_core.errors import NightgateError
from nightgate_core.files import write_atomically
from nightgate_core.versions.formats import decode_stored
from nightgate_core.versions.verdict import Finding

FORMAT = 1

Action = Literal["accepted", "held", "refused", "rolled_back", "promoted", "pinned", "unpinned"]
BLOCKING: tuple[Action, ...] = ("held", "refused", "rolled_back")

# Replicas may disagree, and their clocks too. Among servers the gravest decision stands.
_GRAVITY = {"held": 1, "accepted": 2, "refused": 3, "rolled_back": 3}


class Decision(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    action: Action
    version: int
    digest: str
    reason: str
    findings: tuple[Finding, ...] = ()
    person: str | None = None  # None if a server decided.
    # The time of the promotion that the server knew of. Clocks differ, so order cannot show this.
    despite: float | None = None
    time: float = msgspec.field(default_factory=time.time)


class DecisionLog:
    """Reads the decisions in any of `folders`, and remembers them if a folder drops out."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = folders
        self._known: dict[str, Decision] = {}

    def read(self) -> list[Decision]:
        for folder in self.folders:
            for path in _listed(folder, is_shared=folder is self.folders[0]):
                if path.name not in self._known and _is_decision(path.name):
                    self._known[path.name] = _read(path)
        return sorted(self._known.values(), key=lambda decision: decision.time)

    def record(self, decision: Decision, *, shared: bool = True) -> Path:
        """Writes to the first folder that takes it. It holds for this process even if none does.

        The first folder is the shared one, and is passed over unless `shared`.
        """
        name = f"{decision.version}-{decision.digest}-{decision.action}-{decision.time:.6f}.json"
        self._known[name] = decision
        failure = OSError("there is no folder to write to")
        for folder in self.folders if shared else self.folders[1:]:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                write_atomically(folder / name, msgspec.json.encode(decision) + b"\n")
                return folder
            except OSError as error:
                failure = error
        raise failure


def _listed(folder: Path, *, is_shared: bool) -> list[Path]:
    try:
        return list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    except PermissionError:
        if is_shared:  # To pass over it would be to serve what others have rolled back.
            raise
        return []


def _is_decision(name: str) -> bool:
    return name.endswith(".json") and not name.startswith(".")


def _read(path: Path) -> Decision:
    try:
        return decode_stored(path.read_bytes(), Decision, str(path), newest_format=FORMAT)
    except msgspec.DecodeError as error:
        raise NightgateError(f"{path} is damaged ({error}). Restore or delete it.") from error


def standing(decisions: Iterable[Decision], version: int, digest: str) -> Decision | None:
    """The decision in force for a version: a person's latest, unless a server overruled it."""
    about = [
        decision
        for decision in decisions
        if (decision.version, decision.digest) == (version, digest)
        and decision.action not in ("pinned", "unpinned")
    ]
    person = max((d for d in about if d.person), key=lambda d: d.time, default=None)
    servers = (d for d in about if not d.person and (not person or d.despite == person.time))
    return max(servers, key=lambda d: (_GRAVITY[d.action], d.time), default=person)


def current_pin(decisions: Sequence[Decision]) -> Decision | None:
    pins = [decision for decision in decisions if decision.action in ("pinned", "unpinned")]
    return pins[-1] if pins and pins[-1].action == "pinned" else None
