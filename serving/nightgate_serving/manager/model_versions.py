"""Everything that one server knows about one model's versions, in the policy's terms."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from nightgate_core.versions.decisions import Action, Decision, Decisions
from nightgate_core.versions.history import (
    BEING_CHECKED,
    Judgement,
    as_served,
    judgement_of,
    judgement_of_fault,
)
from nightgate_core.versions.limits import Mode
from nightgate_core.versions.policy import Choice, Selection, Situation, fallbacks
from nightgate_core.versions.store import StoredVersion
from nightgate_serving.manager.poller import StoreView
from nightgate_serving.manager.server_gate import Case
from nightgate_serving.manager.version_state import LoadedVersion, VersionState

_ACTIONS: dict[str, Action] = {
    "passed": "accepted",
    "held": "held",
    "refused": "refused",
    "rolled_back": "rolled_back",
}


class ModelVersions:
    """The versions' states, the view of the store and the decisions. It does no I/O."""

    def __init__(self, selection: Selection, default_mode: Mode) -> None:
        self.selection, self._default_mode = selection, default_mode
        self.states: dict[int, VersionState] = {}
        self.choice = Choice()  # What the workers were last told to serve.
        self.inherited: int | None = None
        self.witness: int | None = None  # An older version that is kept for one comparison.
        self.overwritten: dict[int, str | None] = {}  # The digests now on disk, of served versions.
        self.crashed_out_at = -math.inf  # When a version was last rolled back for crashing.
        self.own_decisions: list[Decision] = []  # Those that the store has not shown back yet.
        self.view = StoreView()
        self._decisions = Decisions()

    @property
    def mode(self) -> Mode:
        return self.view.limits.sanity or self._default_mode

    @property
    def live(self) -> LoadedVersion | None:
        return self.loaded(self.choice.live)

    def loaded(self, number: int | None) -> LoadedVersion | None:
        return self.states[number].loaded if number in self.states else None

    def see(self, view: StoreView) -> None:
        is_new = view.scan.decisions is not self.view.scan.decisions
        self.view = view
        if is_new:
            self.merge_decisions()

    def merge_decisions(self) -> None:
        stored = self.view.scan.decisions
        self.own_decisions = [
            own
            for own in self.own_decisions
            if all(own.name != other.name for other in stored.about(own.version))
        ]
        self._decisions = (
            Decisions([*stored, *self.own_decisions]) if self.own_decisions else stored
        )

    def situation(self) -> Situation:
        facts = {number: state.facts() for number, state in self.states.items()}
        for number in self.overwritten.keys() & facts.keys():
            facts[number] = replace(facts[number], digest=self._digest(self.states[number].stored))
        if self.mode == "follow":  # Its own callers are no guide, so it takes others' holds.
            for number, state in self.states.items():
                decision = self.decision_on(state.stored)
                is_held = decision is not None and decision.action == "held"
                facts[number] = replace(facts[number], is_held=is_held)
        current = self.choice
        return Situation(
            self.view.listed,
            facts,
            self._decisions,
            self.selection,
            self.mode,
            current.live,
            current.labels,
        )

    def loaded_fallback(self, number: int) -> LoadedVersion | None:
        """The newest sound version before `number` that is at hand."""
        return next(filter(None, map(self.loaded, fallbacks(self.situation(), number))), None)

    def release_between(self, older: int, newer: int) -> None:
        for number, state in self.states.items():
            if older < number < newer and state.loaded and number not in self.choice.served:
                state.release()

    def decision_on(self, stored: StoredVersion) -> Decision | None:
        by_people_only = self.mode in ("warn", "off")
        return self._decisions.standing(
            stored.number, self._digest(stored), by_people_only=by_people_only
        )

    def _digest(self, stored: StoredVersion) -> str | None:
        """A command sees the files on disk. If those were overwritten, it means what is live."""
        on_disk = self.overwritten.get(stored.number)
        about = self._decisions.about(stored.number) if on_disk else ()
        return on_disk if any(d.person and d.digest == on_disk for d in about) else stored.digest

    def case(self, version: LoadedVersion) -> Case:
        decision = self.decision_on(version.snapshot.stored)
        return Case(version, self.view.limits, decision, version.number == self.inherited)

    def judge(
        self, state: VersionState, judgement: Judgement, save: Callable[[Decision], None]
    ) -> None:
        """Takes up this server's own judgement. One that other servers should follow is saved."""
        if self.mode != "enforce":
            state.judgement = as_served(judgement)
            return
        state.judgement, earlier = judgement, self.decision_on(state.stored)
        was = earlier.action if earlier else None
        action = _ACTIONS.get(judgement.status, "accepted" if was == "held" else None)
        # A hold cannot outweigh another replica's acceptance, so it stays this server's own.
        is_news = was is None or (action != was and action in ("refused", "rolled_back"))
        if action and (is_news or (was, action) == ("held", "accepted")):
            decision = Decision(
                action=action,
                version=state.number,
                digest=state.stored.digest or "",
                reason=judgement.reason,
                findings=judgement.findings,
                despite=(earlier.time if earlier.person else earlier.despite) if earlier else None,
            )
            self.own_decisions.append(decision)
            self.merge_decisions()
            save(decision)

    def judgement(self, stored: StoredVersion) -> Judgement:
        """Where a version stands now, from this server's findings and everyone's decisions."""
        state, decision = self.states.get(stored.number), self.decision_on(stored)
        found = judgement_of(stored, decision)
        is_decided = decision is not None and decision.action not in ("accepted", "held")
        own = state.judgement if state else None
        if state and state.fault:
            found = judgement_of_fault(state.fault)
        elif own and (not is_decided or (own.status, found.status) == ("warned", "promoted")):
            found = own
        elif stored.number in self.choice.pending and not is_decided:
            found = Judgement("waiting", BEING_CHECKED)
        return as_served(found) if stored.number in self.choice.overruled else found
