"""The gate before and after a switch, for one model. It records verdicts and tells people."""

import asyncio
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from nightgate_core.data.saved_model import DEFAULT_SIGNATURE
from nightgate_core.gate.interface import breaking_changes
from nightgate_core.gate.replay import ReplayContext, waived_by_promotion
from nightgate_core.versions.decisions import BLOCKING, Action, Decision, standing
from nightgate_core.versions.history import UNCOMPARED, Word
from nightgate_core.versions.limits import Mode
from nightgate_core.versions.store import Store
from nightgate_core.versions.verdict import Finding, Verdict
from nightgate_serving.checker.checker import ReplayRequest
from nightgate_serving.config.settings import Settings
from nightgate_serving.ipc.messages import SampledRows
from nightgate_serving.manager.entry import Entry
from nightgate_serving.manager.survey import Survey
from nightgate_serving.manager.worker_pool import CheckerLink, WorkerPool
from nightgate_serving.monitoring.alerts import Notifier
from nightgate_serving.monitoring.traffic import Traffic
from nightgate_serving.telemetry import logs

# A version this old has been serving somewhere. That it differs from its predecessor is no fault.
_TRUSTED_AGE_SECONDS = 7 * 24 * 3600
_HEADLINES: dict[Word, str] = {
    "held": "is held",
    "refused": "is refused",
    "rolled_back": "is rolled back",
    "warned": "failed a check, and is served all the same",
}


@dataclass(frozen=True)
class Staff:
    """What all the models of a server share."""

    settings: Settings
    workers: WorkerPool
    checker: CheckerLink
    notifier: Notifier


class Judge:
    def __init__(self, name: str, store: Store, staff: Staff) -> None:
        self.name, self.store, self._staff = name, store, staff
        self.survey = Survey()
        self.traffic = Traffic()

    @property
    def mode(self) -> Mode:
        return self.survey.limits.sanity or self._staff.settings.sanity

    def decision_on(self, entry: Entry) -> Decision | None:
        decisions = self.survey.decisions
        if self.mode != "enforce":  # People's decisions hold in every mode.
            decisions = [decision for decision in decisions if decision.person]
        return standing(decisions, entry.number, entry.digest or "")

    def follow_decision(self, entry: Entry) -> bool:
        """Takes up what a person or any server decided. Returns whether it blocks the version."""
        decision = self.decision_on(entry)
        if decision and decision.action == "promoted":
            entry.judge("promoted", decision.reason, decision.findings)
        # A hold depends on the callers, so each server weighs it for itself.
        if not decision or decision.action not in BLOCKING or decision.action == "held":
            return False
        word: Word = "refused" if decision.action == "refused" else "rolled_back"
        self._pronounce(entry, word, decision.reason, decision.findings)
        return True

    def is_trusted(self, entry: Entry) -> bool:
        decision = self.decision_on(entry)
        if decision and decision.action in ("accepted", "promoted"):
            return True
        arrived = max(file.changed for file in entry.stamp.values())
        return entry.since - arrived > _TRUSTED_AGE_SECONDS

    def interface_changes(self, entry: Entry, incumbent: Entry) -> list[str]:
        """With no traffic to go by, the default signature is taken to be in use."""
        return [
            change if name == DEFAULT_SIGNATURE else f"in signature {name!r}, {change}"
            for name in self.traffic.signatures or [DEFAULT_SIGNATURE]
            if name in incumbent.interfaces
            for change in breaking_changes(
                incumbent.interfaces[name], entry.interfaces.get(name), self.traffic.callers(name)
            )
        ]

    async def before_switch(self, entry: Entry, incumbent: Entry | None, *, is_named: bool) -> None:
        """Sets the verdict. A version that a person named is judged, and never blocked."""
        decision, manifest = self.decision_on(entry), entry.manifest
        if decision and decision.action in ("promoted", "refused", "rolled_back"):
            self.follow_decision(entry)
            return
        if self.mode == "off":
            entry.judge("unverified", "The gate is off.")
            return
        published = manifest.verdict if manifest else None
        if published and published.refused:
            await self._object(entry, "refused", published, is_named=is_named)
            return
        await self._staff.workers.collect()
        is_accepted = decision is not None and decision.action == "accepted"
        # The replica that accepted it may have had other callers than this one, or none.
        if decision and is_accepted and not (incumbent and self.traffic.signatures):
            entry.judge("passed", decision.reason, decision.findings)
            return
        replayed = None
        if incumbent:
            if changes := self.interface_changes(entry, incumbent):
                await self._object(entry, "held", _hold(changes, incumbent), is_named=is_named)
                return
            replay = self._trial(entry, incumbent, self.traffic.sample.samples, self.traffic.intact)
            replayed = await self._staff.checker.call("replay", replay, manifest is None)
            if replayed.refused:
                await self._object(entry, "refused", replayed, is_named=is_named)
                return
        self._approve(entry, replayed)
        was_held = decision is not None and decision.action == "held"
        if was_held or (entry.verdict == "passed" and not is_accepted):
            await self._record(entry, "accepted", entry.reason, entry.findings)

    async def after_switch(
        self,
        live: Entry,
        previous: Entry,
        samples: list[SampledRows],
        intact: list[SampledRows],
        *,
        is_named: bool,
    ) -> Verdict:
        verdict: Verdict = await self._staff.checker.call(
            "watch", self._trial(live, previous, samples, intact)
        )
        if verdict.refused:
            await self._object(live, "rolled_back", verdict, is_named=is_named)
        elif live.verdict in ("passed", "unverified"):
            was_unverified = live.verdict == "unverified"
            if was_unverified or verdict.status == "passed":
                self._approve(live, verdict)
            if was_unverified and live.verdict == "passed":
                logs.info(f"{self.name}: version {live.number} passed. {live.reason}")
                await self._record(live, "accepted", live.reason, live.findings)
        return verdict

    def _approve(self, entry: Entry, replayed: Verdict | None) -> None:
        verdicts = [v for v in (entry.manifest.verdict if entry.manifest else None, replayed) if v]
        has_passed = any(verdict.status == "passed" for verdict in verdicts)
        entry.judge(
            "passed" if has_passed else "unverified",
            " ".join(verdict.reason for verdict in verdicts) or UNCOMPARED,
            tuple(found for verdict in verdicts for found in verdict.findings),
        )

    async def _object(
        self, entry: Entry, action: Action, verdict: Verdict, *, is_named: bool
    ) -> None:
        if self.mode != "enforce" or (is_named and action == "rolled_back"):
            if entry.verdict != "warned":
                self._pronounce(entry, "warned", verdict.reason, verdict.findings)
            return
        self._pronounce(entry, action, verdict.reason, verdict.findings)  # type: ignore[arg-type]
        earlier = self.decision_on(entry)
        # A hold cannot outweigh another replica's acceptance, so it stays this server's own.
        outweighing = (action, "accepted") if action == "held" else (action,)
        if not (is_named or (earlier and earlier.action in outweighing)):
            await self._record(entry, action, verdict.reason, verdict.findings)

    def _pronounce(
        self, entry: Entry, word: Word, reason: str, findings: tuple[Finding, ...]
    ) -> None:
        if entry.judge(word, reason, findings):
            self._staff.notifier.tell(
                f"{self.name}: version {entry.number} {_HEADLINES[word]}. {reason}",
                event=word,
                model=self.name,
                version=entry.number,
            )

    async def _record(
        self, entry: Entry, action: Action, reason: str, findings: tuple[Finding, ...]
    ) -> None:
        if self.mode != "enforce":
            return
        earlier = self.decision_on(entry)
        decision = Decision(
            action=action,
            version=entry.number,
            digest=entry.digest or "",
            reason=reason,
            findings=findings,
            despite=(earlier.time if earlier.person else earlier.despite) if earlier else None,
        )
        self.survey.decisions = [*self.survey.decisions, decision]
        try:
            await asyncio.to_thread(self.store.record, decision)
        except OSError as error:
            logs.warning(
                f"{self.name}: the verdict on version {entry.number} will not outlast this server, "
                f"because it cannot be saved ({error}). Give --state-dir a writable folder."
            )

    def _trial(
        self,
        entry: Entry,
        incumbent: Entry,
        samples: list[SampledRows],
        intact: Sequence[SampledRows],
    ) -> ReplayRequest:
        context = ReplayContext(
            f"version {incumbent.number}", self.survey.limits, vouched=entry.was_trusted
        )
        context = context.informed_by(entry.manifest, incumbent.manifest, incumbent.digest)
        if (decision := self.decision_on(entry)) and decision.action == "promoted":
            context = dataclasses.replace(context, waived=waived_by_promotion(decision.findings))
        return ReplayRequest(entry.path, incumbent.path, context, samples, list(intact))


def _hold(changes: list[str], incumbent: Entry) -> Verdict:
    message = (
        f"It would break the callers of version {incumbent.number}: {'; '.join(changes)}. "
        "Update the callers, then promote it."
    )
    return Verdict("refused", message, (Finding("interface", "refused", message),))
