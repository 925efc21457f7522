"""The version policy: the one place that decides which versions of a model are served.

It takes values and returns values. The server calls it whenever something changes, and the commands
call it through `current`. A directory may hold thousands of versions, so the policy starts with no
facts about any, and its answer says which ones it needs to have described or loaded.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from nightgate_core.versions.decisions import Decision, Decisions
from nightgate_core.versions.limits import Mode
from nightgate_core.versions.verdict import still_answers_soundly

Load = Literal["untried", "loaded", "failed"]


class Selection(Struct, frozen=True):
    """Which versions a server's config asks for, as in TensorFlow Serving's version policies."""

    latest: int | None = 1  # How many of the newest sound versions to serve. None is all.
    specific: tuple[int, ...] | None = None  # If given, these are served instead.
    labels: dict[str, int] = {}

    @property
    def named(self) -> set[int]:
        return {*self.labels.values(), *(self.specific or ())}


class Facts(Struct, frozen=True):
    """What is known about one version, apart from the decisions about it."""

    digest: str | None = None
    load: Load = "untried"
    is_refused: bool = False  # By its own manifest.
    is_held: bool = False  # Holds depend on the callers, so each server finds them for itself.


class Situation(Struct, frozen=True):
    """Everything that the policy goes by."""

    listed: Sequence[int]  # Highest first. Empty if the storage is lost.
    facts: Mapping[int, Facts] = {}
    decisions: Decisions = Decisions()
    selection: Selection = Selection()
    sanity: Mode = "enforce"
    live: int | None = None  # The version that answers now.
    labels: Mapping[str, int] = {}  # Where the labels point now.

    @property
    def pinned(self) -> int | None:
        """A pin does not carry over to other files that are put under the same number."""
        if not (pin := self.decisions.pin):
            return None
        facts = self.facts.get(pin.version)
        return pin.version if facts is None or facts.digest in (None, pin.digest) else None

    def decision_on(self, number: int) -> Decision | None:
        """People's decisions hold in every mode, and servers' only where the gate is obeyed."""
        digest = self.facts.get(number, Facts()).digest
        return self.decisions.standing(number, digest, by_people_only=not self.obeys_gate)

    @property
    def obeys_gate(self) -> bool:
        return self.sanity not in ("warn", "off")

    def is_blocked(self, number: int) -> bool:
        """Whether the gate or a person has turned the version away."""
        decision, facts = self.decision_on(number), self.facts.get(number, Facts())
        if decision and decision.action in ("promoted", "refused", "rolled_back"):
            return decision.action != "promoted"
        return self.obeys_gate and (facts.is_refused or facts.is_held)

    def load_of(self, number: int) -> Load:
        return self.facts.get(number, Facts()).load

    @property
    def loaded(self) -> list[int]:
        return sorted((n for n in self.facts if self.load_of(n) == "loaded"), reverse=True)


class Choice(Struct, frozen=True):
    """What to serve now, and what to find out in order to do better."""

    live: int | None = None  # It answers the calls that ask for no version.
    served: tuple[int, ...] = ()
    labels: dict[str, int] = {}
    # Wanted, but not loaded yet, in order of preference. One with no facts is described first.
    pending: tuple[int, ...] = ()
    failed: tuple[int, ...] = ()  # Wanted, and worth another try later.
    overruled: frozenset[int] = frozenset()  # Blocked, and wanted all the same.


def choose(situation: Situation) -> Choice:
    """Picks the pinned version, or else those that the config asks for and nothing blocks.

    What is live stays until its successor is loaded. A version that a person named is served even
    if it is blocked, and so is the last one left.
    """
    selection, pinned, live = situation.selection, situation.pinned, situation.live
    listed = situation.listed or situation.loaded
    named = {pinned, *selection.named}
    places = selection.latest or math.inf
    # A rollback must not wait for a newer version that is slow to load.
    is_leaving = live is not None and (situation.is_blocked(live) or live not in listed)
    chosen: list[int] = []  # Those that are served, and could be the live one.
    served, pending, failed, overruled = [], [], [], set()
    reserved = 0  # Places kept for pending versions.
    for number in sorted(listed, key=lambda number: number != pinned):
        load = situation.load_of(number)
        if selection.specific is not None:
            is_wanted = number == pinned or number in selection.specific
        else:
            is_stopgap = load == "loaded" and live is not None
            is_wanted = len(chosen) + (0 if is_stopgap else reserved) < places
        if not (is_wanted or number in named):
            continue
        if situation.is_blocked(number):
            if number not in named:
                continue
            overruled.add(number)
            is_wanted &= number == pinned or selection.specific is not None
        if load == "failed":
            failed.append(number)
        elif load == "untried":
            pending.append(number)
            is_newer = live is not None and number > live and number != pinned
            reserved += is_wanted and not (is_leaving and is_newer)
        else:
            served.append(number)
            chosen += [number] * is_wanted

    if not chosen and selection.specific is None:
        is_final = not pending
        if (last := _last_resort(situation, is_final=is_final)) is not None:
            is_loaded = situation.load_of(last) == "loaded"
            (chosen if is_loaded else pending).append(last)
            served += [last] * is_loaded
            if is_final and situation.is_blocked(last):
                overruled.add(last)
    labels = _labels(situation, served)
    served += [number for number in labels.values() if situation.load_of(number) == "loaded"]
    return Choice(
        live=next(iter(chosen or served), None),
        served=tuple(dict.fromkeys(served)),
        labels=labels,
        pending=tuple(pending),
        failed=tuple(failed),
        overruled=frozenset(overruled),
    )


def fallbacks(situation: Situation, number: int) -> Iterator[int]:
    """The versions that a rollback from `number` would try, in order.

    Go no further than the first one with no facts: describing it may show that it is blocked.
    """
    for earlier in dict.fromkeys((*situation.listed, *situation.loaded)):
        is_usable = earlier < number and situation.load_of(earlier) != "failed"
        if is_usable and not situation.is_blocked(earlier):
            yield earlier


def _last_resort(situation: Situation, *, is_final: bool) -> int | None:
    """A verdict never causes an outage: a doubtful answer is of more use than none."""
    if situation.live is not None:
        sound = (number for number in situation.loaded if not situation.is_blocked(number))
        return next(sound, situation.live)
    for number in situation.listed if is_final else ():
        facts, decision = situation.facts[number], situation.decision_on(number)
        is_mild = facts.is_held
        if decision and decision.action in ("refused", "rolled_back"):
            is_mild = not decision.person and still_answers_soundly(decision.findings)
        if is_mild and facts.load != "failed" and not facts.is_refused:
            return number
    return None


def _labels(situation: Situation, served: list[int]) -> dict[str, int]:
    """A label moves only once its new version is served."""
    labels = dict(situation.selection.labels)
    for label, now in situation.labels.items():
        if label in labels and labels[label] not in served and situation.load_of(now) == "loaded":
            labels[label] = now
    return labels
