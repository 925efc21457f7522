"""The server's half of the gate for one model. It gives judgements, and acts on none of them."""

import dataclasses
import time

from nightgate_core.data.saved_model import DEFAULT_SIGNATURE
from nightgate_core.gate.interface import Interface, breaking_changes
from nightgate_core.gate.pairs import ReplayContext
from nightgate_core.gate.replay import waived_by_promotion
from nightgate_core.versions.decisions import Decision
from nightgate_core.versions.history import UNCOMPARED, Judgement
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.verdict import Finding, Verdict
from nightgate_serving.ipc.messages import LiveInputs, ReplayRequest, ReplayResult
from nightgate_serving.manager.context import ManagerContext
from nightgate_serving.manager.version_state import LoadedVersion
from nightgate_serving.monitoring.traffic import Traffic

# A version this old has been serving somewhere, even if no server's record says so any more.
_ESTABLISHED_SECONDS = 7 * 24 * 3600
# The trainer's doubts that come only from having had no labels or rows. Traffic can lift these.
_LIFTABLE = ("labels", "rows")


@dataclasses.dataclass(frozen=True)
class Case:
    """A version to judge, with what is already known in its favour."""

    version: LoadedVersion
    limits: Limits
    decision: Decision | None
    is_inherited: bool  # It was the newest when a server first met the directory.

    @property
    def waived(self) -> frozenset[str]:
        if self.decision and self.decision.action == "promoted":
            return waived_by_promotion(self.decision.findings)
        # An inherited version's callers have lived with its speed and its form.
        return frozenset({"slowdown", "width", "probabilities"} if self.is_inherited else ())

    @property
    def is_established(self) -> bool:
        if self.decision and self.decision.action in ("accepted", "promoted"):
            return True
        arrived = max(file.changed for file in self.version.snapshot.stored.stamp.values())
        return time.time() - arrived > _ESTABLISHED_SECONDS


class ServerGate:
    """Judges versions on the model's live traffic, which it has the checker replay."""

    def __init__(self, context: ManagerContext) -> None:
        self.traffic, self._started = Traffic(), time.time()
        self._workers, self._checker = context.workers, context.checker

    def breaking_changes(
        self, interfaces: dict[str, Interface], incumbent: LoadedVersion
    ) -> list[str]:
        """With no traffic to go by, the default signature is taken to be in use."""
        return [
            change if name == DEFAULT_SIGNATURE else f"in signature {name!r}, {change}"
            for name in self.traffic.signatures or [DEFAULT_SIGNATURE]
            if name in incumbent.interfaces
            for change in breaking_changes(
                incumbent.interfaces[name], interfaces.get(name), self.traffic.callers(name)
            )
        ]

    async def before_switch(self, case: Case, incumbent: LoadedVersion | None) -> Judgement:
        candidate, decision = case.version, case.decision
        if candidate.manifest and (published := candidate.manifest.verdict).refused:
            return Judgement("refused", published.reason, published.findings)
        await self._workers.collect()
        # The replica that accepted it may have had other callers than this one, or none.
        has_own_evidence = incumbent and self.traffic.signatures
        if decision and decision.action == "accepted" and not has_own_evidence:
            return Judgement("passed", decision.reason, decision.findings)
        changes = self.breaking_changes(candidate.interfaces, incumbent) if incumbent else []
        if incumbent is None or (changes and case.is_inherited):  # Its callers are its own.
            return _approval(candidate, None)
        if changes:
            message = (
                f"It would break the callers of version {incumbent.number}: {'; '.join(changes)}. "
                "Update the callers, then promote it."
            )
            return Judgement("held", message, (Finding("interface", "refused", message),))
        request = self._request(case, incumbent, self.traffic.inputs)
        replayed = await self._checker.replay(request, may_use_warmup_rows=not candidate.manifest)
        if (verdict := replayed.verdict).refused:
            return Judgement("refused", verdict.reason, verdict.findings)
        return _approval(candidate, verdict)

    async def after_switch(
        self, case: Case, fallback: LoadedVersion, fresh: LiveInputs
    ) -> tuple[Judgement, ReplayResult]:
        replayed = await self._checker.watch(self._request(case, fallback, fresh))
        if (verdict := replayed.verdict).refused:
            return Judgement("rolled_back", verdict.reason, verdict.findings), replayed
        return _approval(case.version, verdict), replayed

    async def ask_witness(self, case: Case, witness: LoadedVersion) -> Judgement | None:
        """A rollback, if an older version answers the rows on which the live one is broken."""
        request = self._request(case, witness, self.traffic.inputs)
        findings = (await self._checker.replay(request, may_use_warmup_rows=False)).verdict.findings
        faults = [
            found
            for found in findings
            if found.status == "refused"
            and (
                found.check == "collapse"
                or (
                    found.check in ("finite", "failures")
                    and (found.value or 0) >= case.limits.min_rows
                )
            )
        ]
        reason = " ".join(found.message for found in faults)
        return Judgement("rolled_back", reason, tuple(faults)) if faults else None

    def _request(self, case: Case, incumbent: LoadedVersion, inputs: LiveInputs) -> ReplayRequest:
        candidate, decision = case.version, case.decision
        # The rows that it passed on went with the earlier server, so its decision stands for them.
        is_earlier = decision and decision.action == "accepted" and decision.time < self._started
        findings = decision.findings if decision and is_earlier else ()
        context = ReplayContext(
            f"version {incumbent.number}",
            case.limits,
            vouched=case.is_inherited,
            waived=case.waived,
            passed_before=frozenset(found.check for found in findings if found.status == "passed"),
        ).informed_by(candidate.manifest, incumbent.manifest, incumbent.digest)
        return ReplayRequest(candidate.path, incumbent.path, context, inputs)


def _approval(version: LoadedVersion, replayed: Verdict | None) -> Judgement:
    """Labels can vouch for a version. Traffic can too, unless labels have left a doubt."""
    published = version.manifest.verdict if version.manifest else None
    verdicts = [verdict for verdict in (published, replayed) if verdict]
    is_doubted = published is not None and any(
        found.status == "unverified" and found.check not in _LIFTABLE
        for found in published.findings
    )
    has_passed = any(verdict.status == "passed" for verdict in verdicts) and not is_doubted
    return Judgement(
        "passed" if has_passed else "unverified",
        " ".join(verdict.reason for verdict in verdicts) or UNCOMPARED,
        tuple(found for verdict in verdicts for found in verdict.findings),
    )
