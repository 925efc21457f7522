"""Tells people what became of one model's versions, and raises the alerts about its store."""

import time

from nightgate_core.buckets.paths import Location
from nightgate_core.runtime.kind import is_table_export
from nightgate_core.versions.history import VersionStatus
from nightgate_serving.manager.model_versions import ModelVersions
from nightgate_serving.monitoring.alerts import Alerts, Notifier
from nightgate_serving.telemetry import logs

_TWO_MISSED_NIGHTS_HOURS = 50
_OUTCOMES_STAND_SECONDS = 8 * 24 * 3600  # Long enough for labels that are joined once a week.
_HEADLINES: dict[VersionStatus, str] = {
    "held": "is held",
    "refused": "is refused",
    "rolled_back": "is rolled back",
    "warned": "failed a check, and is served all the same",
    "failed": "failed to load",
}


class Announcer:
    """Compares the versions with what it last said about them, and says what is new."""

    def __init__(
        self, name: str, base: Location, versions: ModelVersions, notifier: Notifier
    ) -> None:
        self.alerts = Alerts(name, notifier)
        self._name, self._base, self._versions, self._notifier = name, base, versions, notifier
        self._told: dict[int, VersionStatus] = {}
        self._told_skipped: frozenset[str] = frozenset()

    def review(self) -> None:
        versions = self._versions
        for number in self._told.keys() - versions.states.keys():
            del self._told[number]
        for state in versions.states.values():
            if state.fault or state.number not in versions.choice.pending:
                self._tell_verdict(state.number)
        self._review_store()
        self._review_served()
        self._review_outcomes()

    def tell_available(self, number: int, *, is_live: bool, is_first: bool) -> None:
        found = self._versions.judgement(self._versions.states[number].stored)
        event = "live" if is_live else "available"
        text = f"{self._name}: version {number} is {event} ({found.status}). {found.reason}"
        details = {"event": event, "model": self._name, "version": number, "verdict": found.status}
        if is_live and not is_first:
            self._notifier.tell(text, is_good=True, **details)
        else:
            logs.info(text, **details)

    def tell_empty(self, inner_base: Location | None) -> None:
        fault = self._versions.view.scan_fault or f"{self._base} has no versions."
        advice = f" Did you mean to serve {inner_base}?" if inner_base else ""
        logs.warning(
            f"{self._name}: {fault} Waiting for a version, such as {self._base / '1'}.{advice}"
        )

    def _tell_verdict(self, number: int) -> None:
        found = self._versions.judgement(self._versions.states[number].stored)
        was, self._told[number] = self._told.get(number), found.status
        if found.status == was:
            return
        subject, details = (
            f"{self._name}: version {number}",
            {"model": self._name, "version": number},
        )
        if headline := _HEADLINES.get(found.status):
            text = f"{subject} {headline}. {found.reason}"
            self._notifier.tell(text, is_good=False, event=found.status, **details)
        elif found.status == "waiting":
            logs.info(f"{subject} is waiting. {found.reason}", event="waiting", **details)
        elif (was, found.status) == ("unverified", "passed"):
            logs.info(f"{subject} passed. {found.reason}")

    def _review_store(self) -> None:
        view, live = self._versions.view, self._versions.choice.live
        fault = view.scan_fault or view.read_fault
        if not (fault or view.listed):
            fault = f"{self._base} has no versions."
        elif not (fault or live in view.listed or self._versions.choice.pending):
            fault = f"Version {live} is gone from {self._base}, and a restart would lose it."
        if live is not None:
            self.alerts.update("storage", fault and f"{fault} What is loaded is still served.")
        self.alerts.update("limits", view.limits_fault)
        if news := sorted(view.scan.skipped - self._told_skipped):
            names = ", ".join(news[:10])
            logs.info(f"{self._name}: skipping {names}. A version's name is a whole number.")
        self._told_skipped = view.scan.skipped

    def _review_outcomes(self) -> None:
        found = self._versions.view.outcomes
        is_fresh = found and time.time() - found.time < _OUTCOMES_STAND_SECONDS
        messages = found.alerts if found and is_fresh else {}
        self.alerts.update("outcomes", messages.get("outcomes"))
        self.alerts.update("skew", messages.get("skew"))

    def _review_served(self) -> None:
        versions, choice = self._versions, self._versions.choice
        situation, message = versions.situation(), None
        if (pin := situation.decisions.pin) and situation.pinned is None:
            message = f"Version {pin.version} was pinned, and now holds other files. Pin it again."
        elif pin and pin.version not in (*choice.served, *choice.pending):
            message = f"Version {pin.version} is pinned, and cannot be served."
        self.alerts.update("pin", message)

        served = {n: versions.judgement(versions.states[n].stored) for n in choice.served}
        message = " ".join(
            f"Version {number} is being served although it failed a check: {found.reason}"
            for number, found in served.items()
            if found.status == "warned"
        )
        self.alerts.update("broken", message or None)

        if live := versions.live:
            hours = versions.view.limits.max_age_hours
            if hours is None and is_table_export(live.manifest):
                hours = _TWO_MISSED_NIGHTS_HOURS
            age = (time.time() - live.snapshot.stored.created) / 3600
            message = f"Version {live.number} is {age:.0f} hours old. Is training running?"
            self.alerts.update("stale", message if hours and age > hours else None)
