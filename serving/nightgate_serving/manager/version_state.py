"""What the manager knows about one version, and the phases that a version goes through."""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from nightgate_core.errors import StatusError
from nightgate_core.gate.interface import Interface
from nightgate_core.versions.history import Judgement
from nightgate_core.versions.manifest import Manifest
from nightgate_core.versions.policy import Facts, Load
from nightgate_core.versions.store import Snapshot, StoredVersion
from nightgate_serving.config.settings import Settings

Phase = Literal["described", "loading", "loaded", "failed"]

_MOVES: dict[Phase, tuple[Phase, ...]] = {
    "described": ("loading", "failed"),
    "loading": ("loaded", "failed"),
    "failed": ("loading",),
    "loaded": ("described",),
}


@dataclass(frozen=True)
class LoadedVersion:
    """A private copy of a version that the checker has loaded without fault."""

    snapshot: Snapshot
    interfaces: dict[str, Interface]

    @property
    def number(self) -> int:
        return self.snapshot.stored.number

    @property
    def digest(self) -> str:
        return self.snapshot.stored.digest or ""

    @property
    def path(self) -> Path:
        return self.snapshot.path

    @property
    def manifest(self) -> Manifest | None:
        return self.snapshot.manifest


@dataclass
class VersionState:
    """One version on this server. Its phase changes only through the methods here."""

    stored: StoredVersion
    phase: Phase = "described"
    loaded: LoadedVersion | None = None
    fault: StatusError | None = None  # It stays while the version is being tried again.
    failures: int = 0
    retry_at: float = 0.0
    judgement: Judgement | None = None  # This server's own.
    # Kept after the version is let go, to tell when the callers have caught up with a hold.
    interfaces: dict[str, Interface] = field(default_factory=dict)

    @property
    def number(self) -> int:
        return self.stored.number

    @property
    def is_held(self) -> bool:
        return self.judgement is not None and self.judgement.status == "held"

    def facts(self) -> Facts:
        load: Load = "loaded" if self.loaded else "failed" if self.fault else "untried"
        is_refused = self.stored.verdict is not None and self.stored.verdict.refused
        return Facts(self.stored.digest, load, is_refused, self.is_held)

    def start_loading(self) -> None:
        self._move("loading")

    def finish_loading(self, loaded: LoadedVersion) -> None:
        self._move("loaded")
        self.loaded, self.fault, self.failures = loaded, None, 0

    def fail(self, fault: StatusError, settings: Settings, *, is_counted: bool) -> None:
        """The fault may pass, or be this machine's alone, so it is retried with growing pauses."""
        self._move("failed")
        self.fault, self.failures = fault.with_traceback(None), self.failures + 1
        pause = min(2.0 ** min(self.failures - 1, 16), settings.max_retry_seconds)
        limit = settings.max_load_retries
        is_spent = is_counted and limit is not None and self.failures > limit
        self.retry_at = math.inf if is_spent else time.monotonic() + pause

    def release(self) -> None:
        self._move("described")
        self.loaded = None
        self.interfaces = self.interfaces if self.is_held else {}

    def _move(self, phase: Phase) -> None:
        if phase not in _MOVES[self.phase]:
            raise RuntimeError(f"Version {self.number} cannot go from {self.phase} to {phase}.")
        self.phase = phase
