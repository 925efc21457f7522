"""What people can decide about a model's versions. Every server on the store follows."""

import contextlib
import getpass
import os
import time

from msgspec.structs import replace

from nightgate_core.errors import InputError, StatusError
from nightgate_core.versions.current import CurrentVersions
from nightgate_core.versions.decisions import Action, Decision, Decisions
from nightgate_core.versions.store import StoredVersion, VersionStore
from nightgate_core.versions.verdict import Finding


def promote(store: VersionStore, number: int, reason: str | None) -> int:
    """Returns the version's number, which is a fresh one if the trainer never published it."""
    stored, decisions = _whole(store, number, may_be_refused=True), store.scan().decisions
    if not stored.is_published:
        reason = f"It was refused as export {number}. {reason or ''}".strip()
    decision = _decision(decisions, "promoted", stored, reason, _objections(decisions, stored))
    if stored.is_published:
        _record(store, decision)
        return number
    with store.reserve() as attempt:
        store.fetch(number, attempt.export)
        # Recorded first, so that no server meets it without its promotion.
        _record(store, decision := replace(decision, version=attempt.number))
        store.commit(attempt)
        if attempt.number != decision.version:
            _record(store, replace(decision, version=attempt.number))
    return attempt.number


def roll_back(store: VersionStore, number: int | None, reason: str | None) -> int:
    """Takes a version out of service, by default the live one, and returns its number."""
    current = CurrentVersions(store)
    live, server, situation = current.live_after(), current.server, current.situation()
    if number is None:
        if live in server.checking and server.live is not None and (live or 0) > server.live:
            raise InputError(
                f"Version {server.live} is live, and version {live} is about to replace it. "
                "Name the one to take out: nightgate rollback BASE VERSION."
            )
        number = live
    if number is not None and number == situation.pinned:
        raise InputError(f"Version {number} is pinned. Pin another, or unpin it first.")
    if number in (server.selection.specific or ()):
        raise InputError(
            f"The model config of {server.server} asks for version {number} by its number, so a "
            "rollback would change nothing. Edit that config, or pin another version."
        )
    if number is not None:
        decision = _decision(situation.decisions, "rolled_back", _whole(store, number), reason)
        if current.live_after(decision) not in (None, number):
            _record(store, decision)
            return number
    raise InputError(f"{store.location} has no earlier sound version to go back to.")


def pin(store: VersionStore, number: int, reason: str | None) -> None:
    current = CurrentVersions(store)
    decision = _decision(current.scan.decisions, "pinned", _whole(store, number), reason)
    if current.live_after(decision) != number:
        raise InputError(f"Version {number} does not load: {current.describe(number).fault}")
    _record(store, decision)


def unpin(store: VersionStore, reason: str | None) -> int | None:
    """Returns the version that was pinned, if one was."""
    decisions = store.scan().decisions
    if pinned := decisions.pin:
        _record(
            store, _decision(decisions, "unpinned", StoredVersion(number=pinned.version), reason)
        )
    return pinned.version if pinned else None


def _whole(store: VersionStore, number: int, *, may_be_refused: bool = False) -> StoredVersion:
    if number not in (versions := store.scan().versions):
        if number not in store.refused_exports():
            listed = ", ".join(map(str, versions[:10])) or "none"
            raise InputError(f"{store.location} has no version {number}. Its newest are: {listed}.")
        if not may_be_refused:
            raise InputError(f"Export {number} was refused and never published. Promote it first.")
    stored = store.describe(number, reads_weights=True)
    if stored.fault:
        raise InputError(f"Version {number} is not whole: {stored.fault}")
    return stored


def _objections(decisions: Decisions, stored: StoredVersion) -> tuple[Finding, ...]:
    """Everything that the gate has held against a version, which a promotion overrides."""
    about = (d for d in decisions.about(stored.number) if d.digest == stored.digest)
    findings = [
        *(stored.verdict.findings if stored.verdict else ()),
        *(found for decision in about for found in decision.findings),
    ]
    return tuple({found.check: found for found in findings if found.status == "refused"}.values())


def _decision(
    earlier: Decisions,
    action: Action,
    stored: StoredVersion,
    reason: str | None,
    findings: tuple[Finding, ...] = (),
) -> Decision:
    person = f"user {os.getuid()}"
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        person = getpass.getuser()
    latest = max((decision.time for decision in earlier if decision.person), default=0.0)
    return Decision(
        action=action,
        version=stored.number,
        digest=stored.digest or "",
        reason=f"{action.replace('_', ' ').capitalize()} by {person}. {reason or ''}".strip(),
        findings=findings,
        person=person,
        time=max(time.time(), latest + 0.001),  # The last word stands, even from a slow clock.
    )


def _record(store: VersionStore, decision: Decision) -> None:
    try:
        store.record(decision)
    except StatusError as error:
        raise InputError(f"The decision cannot be written. {error}") from error
