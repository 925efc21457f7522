"""A model's versions and their verdicts, as its directory alone tells them."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from nightgate_core.errors import StatusError
from nightgate_core.versions.completeness import Incomplete, verify_presence
from nightgate_core.versions.decisions import Action, current_pin
from nightgate_core.versions.store import Store
from nightgate_core.versions.verdict import Finding

Word = Literal[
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
UNCOMPARED = "It has no manifest, and has not been compared with an earlier version."

_WORDS: dict[Action, Word] = {
    "accepted": "passed",
    "promoted": "promoted",
    "held": "held",
    "refused": "refused",
    "rolled_back": "rolled_back",
}
_PHRASES: dict[Word, str] = {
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


class Standing(Struct, frozen=True):
    version: int
    published: bool
    created: float
    verdict: Word
    reason: str
    findings: tuple[Finding, ...] = ()
    metrics: dict[str, float | None] = {}


class History(Struct, frozen=True):
    live_version: int | None  # The one that a server would pick.
    pinned_version: int | None
    versions: list[Standing]
    older_versions: int


def read_history(store: Store, max_versions: int | None) -> History:
    published, incumbent = store.versions(), store.incumbent()
    paths = store.refused_exports() | published
    numbers = sorted(paths, reverse=True)[:max_versions]
    if incumbent and incumbent.number not in numbers:
        numbers.append(incumbent.number)
    pin = current_pin(store.decisions.read())
    return History(
        incumbent.number if incumbent else None,
        pin.version if pin else None,
        [
            standing_of(store, number, paths[number], published=number in published)
            for number in numbers
        ],
        len(paths) - len(numbers),
    )


def standing_of(store: Store, number: int, path: Path, *, published: bool) -> Standing:
    created = path.stat().st_mtime
    try:
        manifest, decision = verify_presence(path), store.decision_on(number, path)
    except Incomplete as error:
        return Standing(number, published, created, "waiting", f"It is not whole yet. {error}")
    except (StatusError, OSError) as error:
        return Standing(number, published, created, "failed", str(error))
    created, metrics = (manifest.created, manifest.metrics) if manifest else (created, {})
    if decision:
        word = _WORDS[decision.action]
        return Standing(
            number, published, created, word, decision.reason, decision.findings, metrics
        )
    if manifest:
        verdict = manifest.verdict
        return Standing(
            number, published, created, verdict.status, verdict.reason, verdict.findings, metrics
        )
    return Standing(number, published, created, "unverified", UNCOMPARED)


def headline(live: int | None, pinned: int | None, newest: tuple[int, Word] | None) -> str:
    """Answers whether last night's model is fine."""
    serving = "Nothing can be served." if live is None else f"Version {live} is live."
    if live is not None and live == pinned:
        serving = f"Version {live} is pinned and live."
    if newest is None:
        return serving
    number, word = newest
    subject = "It" if number == live else f"The newest, version {number},"
    return f"{serving} {subject} {_PHRASES[word]}."
