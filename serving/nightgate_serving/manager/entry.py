"""What the manager knows about one version."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from nightgate_core.errors import Code
from nightgate_core.gate.interface import Interface
from nightgate_core.versions.history import Word
from nightgate_core.versions.manifest import Manifest
from nightgate_core.versions.verdict import Finding
from nightgate_serving.ipc.messages import State, VersionStatus
from nightgate_serving.ipc.report import VersionReport
from nightgate_serving.manager.snapshots import Snapshot, Stamp

BLOCKED: tuple[Word, ...] = ("held", "refused", "rolled_back")


@dataclass
class Entry:
    number: int
    base: Path
    stamp: Stamp
    digest: str | None = None
    snapshot: Snapshot | None = None  # Only while it is served, or is there to fall back to.
    interfaces: dict[str, Interface] = field(default_factory=dict)
    metrics: dict[str, float | None] = field(default_factory=dict)

    state: State = "LOADING"
    verdict: Word = "waiting"
    reason: str = "It is being checked."
    findings: tuple[Finding, ...] = ()
    code: Code = Code.OK
    since: float = field(default_factory=time.time)

    was_trusted: bool = False  # It had been serving somewhere before this server met it.
    failures: int = 0
    retry_at: float = 0.0

    @property
    def manifest(self) -> Manifest | None:
        return self.snapshot.manifest if self.snapshot else None

    @property
    def path(self) -> Path:
        if self.snapshot is None:
            raise ValueError(f"Version {self.number} has no snapshot.")
        return self.snapshot.path

    @property
    def age_seconds(self) -> float:
        modified = max((file.modified for file in self.stamp.values()), default=self.since)
        return max(time.time() - (self.manifest.created if self.manifest else modified), 0.0)

    def judge(self, verdict: Word, reason: str, findings: tuple[Finding, ...] = ()) -> bool:
        """Returns whether this is news."""
        is_news = (verdict, reason) != (self.verdict, self.reason)
        if verdict != self.verdict and self.state != "AVAILABLE":
            self.since = time.time()
        self.verdict, self.reason, self.findings = verdict, reason, findings
        return is_news

    def status(self) -> VersionStatus:
        if self.state == "AVAILABLE" or self.verdict not in (*BLOCKED, "waiting", "failed"):
            return VersionStatus(self.number, self.state)
        code = Code.FAILED_PRECONDITION if self.verdict in BLOCKED else self.code
        return VersionStatus(self.number, self.state, code, self.reason if code else "")

    def report(self) -> VersionReport:
        return VersionReport(
            self.number,
            self.state,
            self.verdict,
            self.reason,
            self.findings,
            self.metrics,
            self.since,
        )
