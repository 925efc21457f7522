"""A model's versions and their verdicts, as `nightgate status` and the sanity report show them."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from nightgate_core.errors import StatusError
from nightgate_core.versions.completeness import Incomplete
from nightgate_core.versions.current import CurrentVersions
from nightgate_core.versions.decisions import Action, Decision
from nightgate_core.versions.records import LastRun, ServerRecord
from nightgate_core.versions.store import StoredVersion
from nightgate_core.versions.verdict import Finding

VersionStatus = Literal[
    "passed",
    "unverified",
    "promoted",
    "warned",
    "held",
    "refused",
    "rolled_back",
    "waiting",
    "failed",
]
BLOCKED: tuple[VersionStatus, ...] = ("held", "refused", "rolled_back")
UNCOMPARED = "It has no manifest, and has not been compared with an earlier version."
BEING_CHECKED = "It is being checked."

_MAX_REASON_CHARACTERS = 600  # TensorFlow's errors can run to pages.
_STATUSES: dict[Action, VersionStatus] = {
    "accepted": "passed",
    "promoted": "promoted",
    "held": "held",
    "refused": "refused",
    "rolled_back": "rolled_back",
}
_PHRASES: dict[VersionStatus, str] = {
    "passed": "passed the gate",
    "unverified": "is unverified, for lack of evidence",
    "promoted": "was promoted by hand",
    "warned": "failed a check",
    "held": "is held",
    "refused": "was refused",
    "rolled_back": "was rolled back",
    "waiting": "is not ready yet",
    "failed": "failed to load",
}


class Judgement(Struct, frozen=True):
    """Where a version stands, and why."""

    status: VersionStatus
    reason: str
    findings: tuple[Finding, ...] = ()


class HistoryEntry(Struct, frozen=True):
    """One version, or one export that the trainer refused."""

    version: int
    published: bool
    created: float
    verdict: VersionStatus
    reason: str
    findings: tuple[Finding, ...] = ()
    metrics: dict[str, float | None] = {}
    classes: tuple[str, ...] = ()  # In the order of the model's probabilities.


class History(Struct, frozen=True):
    """The output of `nightgate status --json`."""

    live_version: int | None
    pinned_version: int | None
    versions: list[HistoryEntry]
    older_versions: int
    servers: list[ServerRecord]  # Those that are running.
    last_run: LastRun | None


def judgement_of(stored: StoredVersion, decision: Decision | None) -> Judgement:
    """What the store alone says about a version."""
    if stored.fault:
        return judgement_of_fault(stored.fault)
    if decision:
        return Judgement(_STATUSES[decision.action], decision.reason, decision.findings)
    if verdict := stored.verdict:
        return Judgement(verdict.status, verdict.reason, verdict.findings)
    return Judgement("unverified", UNCOMPARED)


def judgement_of_fault(fault: StatusError) -> Judgement:
    reason = " ".join(str(fault).split())[:_MAX_REASON_CHARACTERS]
    if isinstance(fault, Incomplete):
        return Judgement("waiting", f"It is not whole yet. {reason}")
    return Judgement("failed", reason)


def as_served(judgement: Judgement) -> Judgement:
    """A version that failed a check and is served all the same shows as `warned`."""
    return replace(judgement, status="warned") if judgement.status in BLOCKED else judgement


def read_history(current: CurrentVersions, max_versions: int | None) -> History:
    live, store = current.live_now(), current.store
    known = {*current.scan.versions, *store.refused_exports()}
    numbers = sorted(known, reverse=True)[:max_versions]
    if live in known and live not in numbers:
        numbers += [live or 0]
    return History(
        live,
        current.situation().pinned,
        [_entry(current, number, live) for number in numbers],
        len(known) - len(numbers),
        current.running,
        store.last_run(),
    )


def _entry(current: CurrentVersions, number: int, live: int | None) -> HistoryEntry:
    stored, server = current.describe(number), current.server
    found = judgement_of(stored, current.scan.decisions.standing(number, stored.digest))
    if number in server.checking and not stored.fault:
        found = Judgement("waiting", BEING_CHECKED)
    elif number in server.held and found.status not in (*BLOCKED, "promoted"):
        found = Judgement("held", server.held[number])
    if number in (live, *server.selection.named):
        found = as_served(found)
    classes = stored.schema.classes if stored.schema else ()
    details = (found.status, found.reason, found.findings, stored.metrics)
    return HistoryEntry(number, stored.is_published, stored.created, *details, classes)


def headline(live: int | None, pinned: int | None, newest: tuple[int, VersionStatus] | None) -> str:
    """Answers whether last night's model is fine."""
    serving = "Nothing can be served." if live is None else f"Version {live} is live."
    if live is not None and live == pinned:
        serving = f"Version {live} is pinned and live."
    if newest is None:
        return serving
    number, status = newest
    subject = "It" if number == live else f"The newest, version {number},"
    return f"{serving} {subject} {_PHRASES[status]}."
