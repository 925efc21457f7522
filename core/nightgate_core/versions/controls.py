"""What people can decide about a model's versions. Every server on the directory follows."""

import contextlib
import getpass
import os
import shutil
import time
from pathlib import Path

from nightgate_core.errors import InputError, StatusError
from nightgate_core.versions.completeness import verify
from nightgate_core.versions.decisions import Action, Decision, DecisionLog, current_pin
from nightgate_core.versions.manifest import Manifest, content_digest
from nightgate_core.versions.store import Store
from nightgate_core.versions.verdict import Finding


def promote(store: Store, number: int, reason: str | None) -> int:
    """Returns the version's number, which is a fresh one if the trainer never published it."""
    refused = store.refused_exports()
    if number in store.versions() or number not in refused:
        path, manifest = _whole_version(store, number)
        _record(store, "promoted", number, path, reason, _objections(store, number, path, manifest))
        return number
    objections = _objections(store, number, refused[number], _verified(refused[number], number))
    reason = f"It was refused as export {number}. {reason or ''}".strip()
    with store.attempt() as attempt:
        shutil.copytree(refused[number], attempt.export)
        # Recorded first, so that no server meets it without its promotion.
        _record(store, "promoted", reserved := attempt.number, attempt.export, reason, objections)
        path = attempt.publish()
        if attempt.number != reserved:
            _record(store, "promoted", attempt.number, path, reason, objections)
    return attempt.number


def roll_back(store: Store, reason: str | None) -> int:
    """Returns the version that was taken out of service."""
    if pinned := current_pin(store.decisions.read()):
        raise InputError(f"Version {pinned.version} is pinned. Pin another, or unpin it first.")
    servable = store.servable()
    current, fallback = next(servable, None), next(servable, None)
    if not (current and fallback):
        raise InputError(f"{store.base} has no earlier sound version to go back to.")
    _record(store, "rolled_back", current.number, current.path, reason)
    return current.number


def pin(store: Store, number: int, reason: str | None) -> None:
    _record(store, "pinned", number, _whole_version(store, number)[0], reason)


def unpin(store: Store, reason: str | None) -> int | None:
    """Returns the version that was pinned, if one was."""
    if pinned := current_pin(store.decisions.read()):
        _record(store, "unpinned", pinned.version, None, reason)
    return pinned.version if pinned else None


def _whole_version(store: Store, number: int) -> tuple[Path, Manifest | None]:
    if number not in (versions := store.versions()):
        if number in store.refused_exports():
            raise InputError(f"Export {number} was refused and never published. Promote it first.")
        listed = ", ".join(map(str, list(versions)[:10])) or "none"
        raise InputError(f"{store.base} has no version {number}. Its newest are: {listed}.")
    return versions[number], _verified(versions[number], number)


def _verified(path: Path, number: int) -> Manifest | None:
    try:
        return verify(path)
    except StatusError as error:
        raise InputError(f"Version {number} is not whole: {error}") from error


def _objections(
    store: Store, number: int, path: Path, manifest: Manifest | None
) -> tuple[Finding, ...]:
    """Everything that the gate has held against it, which a promotion overrides."""
    subject = (number, content_digest(path))
    decisions = (d for d in store.decisions.read() if (d.version, d.digest) == subject)
    findings = [
        *(manifest.verdict.findings if manifest else ()),
        *(f for d in decisions for f in d.findings),
    ]
    return tuple({found.check: found for found in findings if found.status == "refused"}.values())


def _record(
    store: Store,
    action: Action,
    number: int,
    path: Path | None,
    reason: str | None,
    findings: tuple[Finding, ...] = (),
) -> None:
    person = f"user {os.getuid()}"
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        person = getpass.getuser()
    earlier = max((d.time for d in store.decisions.read() if d.person), default=0.0)
    decision = Decision(
        action=action,
        version=number,
        digest=content_digest(path) if path else "",
        reason=f"{action.replace('_', ' ').capitalize()} by {person}. {reason or ''}".strip(),
        findings=findings,
        person=person,
        time=max(time.time(), earlier + 0.001),  # The last word stands, even from a slow clock.
    )
    try:
        DecisionLog(store.decisions.folders[:1]).record(decision)
    except OSError as error:
        raise InputError(f"Cannot write to {store.private}: {error.strerror}.") from error
