"""Decisions about versions: the servers' lasting verdicts, and what people chose.

Each decision is stored once and never changed. It names the content of its version by a digest, so
it does not apply to other files that are later put under the same number.
"""

import re
import time
from collections.abc import Iterable, Iterator
from typing import Literal, cast, get_args

import msgspec
from msgspec import Struct

from nightgate_core.versions.formats import decode_stored
from nightgate_core.versions.verdict import Finding

FORMAT = 1

Action = Literal["accepted", "held", "refused", "rolled_back", "promoted", "pinned", "unpinned"]

# Replicas may disagree, and their clocks too. Among servers the gravest decision stands.
_GRAVITY = {"held": 1, "accepted": 2, "refused": 3, "rolled_back": 3}
_PINS = ("pinned", "unpinned")
_NAME = re.compile(rf"(\d+)-([0-9a-f]*)-({'|'.join(get_args(Action))})-(\d+\.\d+)\.json")


class Decision(Struct, frozen=True, kw_only=True):
    """One thing that a server or a person decided about one version."""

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

    @property
    def name(self) -> str:
        """The name that it is stored under."""
        return f"{self.version}-{self.digest}-{self.action}-{self.time:.6f}.json"


def decode_decision(name: str, content: bytes) -> Decision | None:
    """A damaged decision still counts, because its name says what was decided.

    None means that neither the name nor the content is that of a decision.
    """
    try:
        return decode_stored(content, Decision, name, newest_format=FORMAT)
    except msgspec.DecodeError:
        if not (parts := _NAME.fullmatch(name)):
            return None
    action = cast(Action, parts[3])
    return Decision(
        action=action,
        version=int(parts[1]),
        digest=parts[2],
        reason=f"The reason is lost, because the record {name} is damaged.",
        person=None if action in ("accepted", "held", "refused") else "unknown",
        time=float(parts[4]),
    )


class Decisions:
    """All the decisions about one model, arranged to tell which are in force."""

    def __init__(self, decisions: Iterable[Decision] = ()) -> None:
        distinct = {decision.name: decision for decision in decisions}
        self._all = sorted(distinct.values(), key=lambda decision: decision.time)
        self._by_version: dict[int, list[Decision]] = {}
        for decision in self._all:
            self._by_version.setdefault(decision.version, []).append(decision)
        last = next((d for d in reversed(self._all) if d.action in _PINS), None)
        self.pin = last if last and last.action == "pinned" else None

    def __iter__(self) -> Iterator[Decision]:
        return iter(self._all)

    def about(self, version: int) -> list[Decision]:
        return self._by_version.get(version, [])

    def standing(
        self, version: int, digest: str | None, *, by_people_only: bool = False
    ) -> Decision | None:
        """A person's latest decision stands, unless a server that knew of it overruled it."""
        about = [d for d in self.about(version) if d.digest == digest and d.action not in _PINS]
        person = next((d for d in reversed(about) if d.person), None)
        if by_people_only:
            return person
        servers = (d for d in about if not d.person and (not person or d.despite == person.time))
        return max(servers, key=lambda d: (_GRAVITY[d.action], d.time), default=person)
