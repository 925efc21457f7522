"""Puts what the manager knows about a model into the forms that others read."""

import time

from nightgate_core.errors import Code
from nightgate_core.runtime.kind import is_table_export
from nightgate_core.versions.completeness import Incomplete
from nightgate_core.versions.history import BLOCKED, judgement_of_fault
from nightgate_core.versions.records import ServerRecord
from nightgate_serving.config.models import ModelConfig
from nightgate_serving.ipc.messages import ServableStatus
from nightgate_serving.ipc.report import (
    DecisionReport,
    DriftReport,
    Load,
    ModelReport,
    VersionReport,
)
from nightgate_serving.manager.announcer import Announcer
from nightgate_serving.manager.model_versions import ModelVersions
from nightgate_serving.manager.poller import StoreView
from nightgate_serving.monitoring.monitor import Monitor

_REPORTED_VERSIONS = 100
_REMEMBERED_VERSIONS = 1000
_REPORTED_DECISIONS = 30


class ServableStatuses:
    """The answer to TensorFlow Serving's status call: every version that was ever wanted."""

    def __init__(self, available: set[int]) -> None:
        self.available = available  # The versions that every worker has confirmed.
        self.by_number: dict[int, ServableStatus] = {}

    def update(self, versions: ModelVersions) -> list[ServableStatus]:
        choice = versions.choice
        wanted = {*self.available, *choice.served, *choice.pending, *choice.failed}
        unsettled = {n for n, status in self.by_number.items() if status.state != "END"}
        for number in wanted | unsettled | (self.by_number.keys() & versions.states.keys()):
            self.by_number[number] = self._status(number, versions)
        newest = sorted(self.by_number, reverse=True)
        for number in set(newest[_REMEMBERED_VERSIONS:]) - wanted:
            del self.by_number[number]
        return [self.by_number[number] for number in newest if number in self.by_number]

    def ended(self) -> list[ServableStatus]:
        return [ServableStatus(number, "END") for number in sorted(self.by_number, reverse=True)]

    def _status(self, number: int, versions: ModelVersions) -> ServableStatus:
        state, choice = versions.states.get(number), versions.choice
        if number in self.available:
            return ServableStatus(number, "AVAILABLE")
        if state and state.fault:
            reason = judgement_of_fault(state.fault).reason
            is_waiting = isinstance(state.fault, Incomplete) and number in choice.failed
            return ServableStatus(
                number, "LOADING" if is_waiting else "END", state.fault.code, reason
            )
        if number in (*choice.served, *choice.pending):
            return ServableStatus(number, "LOADING")
        if state and (found := versions.judgement(state.stored)).status in BLOCKED:
            return ServableStatus(number, "END", Code.FAILED_PRECONDITION, found.reason)
        return ServableStatus(number, "END")


def server_record(address: str, versions: ModelVersions) -> ServerRecord:
    states = versions.states.items()
    return ServerRecord(
        server=address,
        sanity=versions.mode,
        selection=versions.selection,
        live=versions.choice.live,
        loaded=tuple(number for number, state in states if state.loaded),
        checking=versions.choice.pending,
        held={
            n: state.judgement.reason for n, state in states if state.is_held and state.judgement
        },
        failed={
            number: judgement_of_fault(state.fault).reason
            for number, state in states
            if state.fault and not isinstance(state.fault, Incomplete)
        },
        inherited=versions.inherited,
    )


def model_report(
    config: ModelConfig,
    versions: ModelVersions,
    view: StoreView,
    announcer: Announcer,
    statuses: ServableStatuses,
    monitor: Monitor | None,
    load: Load,
    last_failure: str,
) -> ModelReport:
    """It changes nothing, so that looking at a model can raise no alert."""
    live, alerts = versions.live, list(announcer.alerts)
    is_degraded = view.scan_fault or view.read_fault or any(a.kind == "storage" for a in alerts)
    base = str(config.base.absolute())
    emptiness = None if view.listed else f"{base} has no versions: it is empty, or it is missing."
    return ModelReport(
        model=config.name,
        base=base,
        sanity=versions.mode,
        live_version=versions.choice.live,
        live_since=monitor.since if monitor else None,
        age_seconds=max(time.time() - live.snapshot.stored.created, 0.0) if live else None,
        pinned_version=versions.situation().pinned,
        storage="degraded" if is_degraded else "ok",
        storage_fault=view.scan_fault or view.read_fault or emptiness,
        alerts=alerts,
        load=load,
        last_failure=(last_failure or None) if load.failures_per_second else None,
        outputs=monitor.outputs() if monitor else {},
        roles=monitor.roles(view.limits) if monitor else {},
        histograms=monitor.histograms() if monitor else {},
        drift=monitor.drift if monitor else DriftReport("too_little_data", 0, {}, {}),
        importance=live.manifest.importance if live and live.manifest else {},
        versions=_version_reports(versions, view, statuses),
        decisions=_decision_reports(versions),
        last_run=view.last_run,
        nights=view.nights,
        outcomes=view.outcomes,
        example_row=(
            {column: cells[0] for column, cells in live.manifest.probes.inputs.items()}
            if live and is_table_export(live.manifest)
            else None
        ),
    )


def _version_reports(
    versions: ModelVersions, view: StoreView, statuses: ServableStatuses
) -> list[VersionReport]:
    """The versions that are in the store or are served, and the exports that were refused."""
    known = view.history | {number: state.stored for number, state in versions.states.items()}
    present = {*view.scan.versions, *versions.choice.served}
    reports = []
    for number in sorted(known, reverse=True)[:_REPORTED_VERSIONS]:
        stored = known[number]
        if number in present or not stored.is_published:
            found, status = versions.judgement(stored), statuses.by_number.get(number)
            since = decided.time if (decided := versions.decision_on(stored)) else stored.created
            details = (found.status, found.reason, found.findings, stored.metrics, since)
            reports.append(VersionReport(number, status.state if status else "END", *details))
    return reports


def _decision_reports(versions: ModelVersions) -> list[DecisionReport]:
    notable = [each for each in versions.situation().decisions if each.action != "accepted"]
    return [
        DecisionReport(each.action, each.version, each.person, each.reason, each.time)
        for each in reversed(notable[-_REPORTED_DECISIONS:])
    ]
